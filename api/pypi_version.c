#include "api/pypi.h"

/* A way to write a part of a version, and its normal form. Of two that start alike, the longer
 * comes first. */
struct label {
    const char *written, *normal;
};

static void append_number(struct slice digits, struct buffer *out)
{
    while (slice_take_prefix(&digits, SLICE("0")))
        continue;
    buffer_append(out, digits.length ? digits : SLICE("0"));
}

static void skip_separator(struct slice *rest)
{
    if (rest->length && strchr("._-", rest->data[0]))
        *rest = slice_skip(*rest, 1);
}

/* The digits after `mark`. Nothing is taken unless there are both. */
static struct slice take_marked_number(struct slice *rest, struct slice mark)
{
    struct slice after = *rest;
    struct slice digits = slice_take_prefix(&after, mark) ? slice_take_digits(&after) : SLICE("");

    if (digits.length)
        *rest = after;
    return digits;
}

static void take_labelled(struct slice *rest, const struct label *labels, struct buffer *out)
{
    struct slice after = *rest;

    skip_separator(&after);
    while (labels->written && !slice_take_prefix(&after, slice_of(labels->written)))
        labels++;
    if (!labels->written)
        return;
    *rest = after;
    skip_separator(&after);

    struct slice digits = slice_take_digits(&after);

    if (digits.length)
        *rest = after;
    buffer_append(out, slice_of(labels->normal));
    append_number(digits, out);
}

static bool take_release(struct slice *rest, struct buffer *out)
{
    struct slice digits = slice_take_digits(rest);
    size_t start = buffer_length(out);

    if (digits.length && slice_take_prefix(rest, SLICE("!"))) {
        append_number(digits, out);
        buffer_append_byte(out, '!');
        if (slice_equals(slice_skip(buffer_slice(out), start), SLICE("0!")))
            out->end -= 2;
        digits = slice_take_digits(rest);
    }
    if (!digits.length)
        return false;
    append_number(digits, out);
    while ((digits = take_marked_number(rest, SLICE("."))).length) {
        buffer_append_byte(out, '.');
        append_number(digits, out);
    }
    for (struct slice spelt = slice_skip(buffer_slice(out), start);
         slice_take_suffix(&spelt, SLICE(".0"));)
        out->end -= 2;
    return true;
}

static bool spell_lower(struct slice rest, struct buffer *out)
{
    static const struct label pre[] = {{"alpha", "a"},    {"a", "a"},    {"beta", "b"},
                                       {"b", "b"},        {"rc", "rc"},  {"c", "rc"},
                                       {"preview", "rc"}, {"pre", "rc"}, {0}};
    static const struct label post[] = {{"post", ".post"}, {"rev", ".post"}, {"r", ".post"}, {0}};
    static const struct label dev[] = {{"dev", ".dev"}, {0}};

    slice_take_prefix(&rest, SLICE("v"));
    if (!take_release(&rest, out))
        return false;
    take_labelled(&rest, pre, out);

    struct slice bare_post = take_marked_number(&rest, SLICE("-"));

    if (bare_post.length) {
        buffer_append(out, SLICE(".post"));
        append_number(bare_post, out);
    } else {
        take_labelled(&rest, post, out);
    }
    take_labelled(&rest, dev, out);
    if (rest.length &&
        (rest.data[0] != '+' || !package_is_word(slice_skip(rest, 1), "._-", PACKAGE_VERSION_MAX)))
        return false;
    for (size_t i = 0; i < rest.length; i++)
        buffer_append_byte(out, (char)(strchr("_-", rest.data[i]) ? '.' : rest.data[i]));
    return true;
}

bool pypi_spell_version(struct slice version, struct buffer *out)
{
    char lower[PACKAGE_VERSION_MAX];

    if (!package_is_word(version, "._-+!", sizeof(lower)))
        return false;
    for (size_t i = 0; i < version.length; i++)
        lower[i] = ascii_lower(version.data[i]);
    return spell_lower((struct slice){lower, version.length}, out);
}
