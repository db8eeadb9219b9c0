/* pip's requirements files, in which every package must be pinned. */
#include "ctl/rules/lockfile.h"

#include "common/text_decode.h"

/* A comment starts at a # that begins the line or follows a space. */
static struct slice without_comment(struct slice line)
{
    for (size_t i = 0; i < line.length; i++)
        if (line.data[i] == '#' && (i == 0 || line.data[i - 1] == ' ' || line.data[i - 1] == '\t'))
            return slice_take(line, i);
    return line;
}

/* Joins the lines that end in a backslash. */
static struct slice take_line(struct slice *text, size_t *number, struct buffer *room)
{
    bool goes_on = true;

    buffer_clear(room);
    for (; goes_on && text->length; ++*number) {
        struct slice line = without_comment(text_next_line(text));

        goes_on = slice_take_suffix(&line, SLICE("\\"));
        buffer_append(room, line);
    }
    return slice_trim(buffer_slice(room));
}

static struct slice take_word(struct slice *rest, const char *others)
{
    struct slice word = {rest->data, 0};

    while (word.length < rest->length &&
           package_is_word((struct slice){rest->data + word.length, 1}, others, 1))
        word.length++;
    *rest = slice_trim(slice_skip(*rest, word.length));
    return word;
}

static bool read_option(struct lockfile *lock, struct slice line, struct diag *diag)
{
    if (!slice_take_prefix(&line, SLICE("--requirement")) && !slice_take_prefix(&line, SLICE("-r")))
        return true;
    slice_take_prefix(&line, SLICE("="));
    return lock->include ? lock->include(lock, slice_trim(line), diag)
                         : diag_set(diag, "it includes another file");
}

static bool is_location(struct slice name, struct slice rest)
{
    return slice_starts_with(name, SLICE(".")) || slice_take_suffix(&name, SLICE(".whl")) ||
           slice_take_suffix(&name, SLICE(".tar.gz")) ||
           (rest.length && rest.data[0] && strchr("@/:+", rest.data[0]));
}

/* NAME[EXTRAS]==VERSION, and then perhaps a marker or options. */
static bool read_requirement(struct lockfile *lock, struct slice line, struct diag *diag)
{
    struct slice rest = line, name = take_word(&rest, "._-");

    if (slice_take_prefix(&rest, SLICE("[")))
        slice_split(&rest, ']');
    rest = slice_trim(rest);
    if (is_location(name, rest))
        return true;
    slice_take_prefix(&rest, SLICE("("));
    if (!slice_take_prefix(&rest, SLICE("==")))
        return diag_quote(diag, line, "is not pinned, as in NAME==1.2.3");
    slice_take_prefix(&rest, SLICE("="));
    rest = slice_trim(rest);

    struct slice version = take_word(&rest, "._-+!*");

    if (rest.length && !(rest.data[0] && strchr(");,-", rest.data[0])))
        return diag_quote(diag, rest, "cannot follow a version");
    return lockfile_add(lock, name, version, diag);
}

bool lockfile_read_requirements(struct lockfile *lock, struct slice text, struct diag *diag)
{
    struct buffer room = {0};
    bool ok = true;

    for (size_t next = 1; ok && text.length;) {
        size_t number = next;
        struct slice line = take_line(&text, &next, &room);

        if (line.length)
            ok = (line.data[0] == '-' ? read_option : read_requirement)(lock, line, diag) ||
                 (lock->included <= LOCKFILE_INCLUDED_MAX && diag_prefix(diag, "line %zu", number));
    }
    buffer_free(&room);
    return ok;
}
