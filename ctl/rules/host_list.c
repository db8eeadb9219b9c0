#include "ctl/rules/host_list.h"

#include "rules/source_text.h"

/* No pattern holds a quotation mark, so those of any shape count as separators. */
static size_t file_separator(struct slice text)
{
    static const char *const wide[] = {"\u00a0", "\u2018", "\u2019", "\u201c", "\u201d", "\ufeff"};

    if (!(text.data[0] & 0x80))
        return strchr(" \t\f,;\"'`", text.data[0]) != NULL;
    for (size_t i = 0; i < COUNT_OF(wide); i++)
        if (slice_starts_with(text, slice_of(wide[i])))
            return strlen(wide[i]);
    return 0;
}

static size_t word_separator(struct slice text)
{
    return text.data[0] == ',';
}

/* Takes the next entry from `rest`. A separator within a regular expression's brackets, as in
 * {1,3}, is part of it. */
static struct slice next_entry(struct slice *rest, size_t (*separator)(struct slice))
{
    size_t length = 0, depth = 0;

    while (rest->length && separator(*rest))
        *rest = slice_skip(*rest, separator(*rest));
    bool regex = slice_starts_with(*rest, SLICE("~"));
    for (; length < rest->length && (depth || !separator(slice_skip(*rest, length))); length++) {
        char c = rest->data[length];
        if (regex && (c == '{' || c == '['))
            depth++;
        else if (depth && (c == '}' || c == ']'))
            depth--;
    }
    struct slice entry = slice_take(*rest, length);
    *rest = slice_skip(*rest, length);
    return entry;
}

bool list_each_in_word(struct slice word, list_taker *take, void *context, struct diag *diag)
{
    for (struct slice entry; (entry = next_entry(&word, word_separator)).length;)
        if (!take(entry, context, diag))
            return false;
    return true;
}

static bool is_plain_word(struct slice entry)
{
    for (size_t i = 0; i < entry.length; i++)
        if (strchr(".:*~/", entry.data[i]))
            return false;
    return !slice_equals_nocase(entry, SLICE("localhost"));
}

static bool is_star(struct slice entry)
{
    return slice_equals(entry, SLICE("*")) || slice_equals(entry, SLICE("**"));
}

/* The words of a heading are legal host names, and a bullet is the widest pattern of all. */
static bool take_line(struct slice line, list_taker *take, void *context, struct diag *diag)
{
    bool star = false;
    size_t count = 0;

    line = slice_split(&line, '#');
    for (struct slice entry; (entry = next_entry(&line, file_separator)).length;) {
        if (slice_starts_with(entry, SLICE("//")))
            break;
        if (is_plain_word(entry))
            return diag_quote(diag, entry,
                              "has no dot, so it looks like a heading or a remark; put # before "
                              "it, or a dot after it if it is a host");
        star |= is_star(entry);
        if (count++ && star)
            return diag_set(diag, "* means every host, so it must stand alone on its line; if it "
                                  "is a bullet, remove it");
        if (!take(entry, context, diag))
            return false;
    }
    return true;
}

static struct slice next_line(struct slice *rest)
{
    size_t length = 0;

    while (length < rest->length && rest->data[length] != '\n' && rest->data[length] != '\r')
        length++;
    struct slice line = slice_take(*rest, length);
    *rest = slice_skip(*rest, length);
    *rest = slice_skip(*rest, slice_starts_with(*rest, SLICE("\r\n")) ? 2 : 1);
    return line;
}

bool list_each_in_file(struct slice bytes, list_taker *take, void *context, struct diag *diag)
{
    struct buffer decoded = {0};
    struct slice text;
    bool ok = source_decode(bytes, &decoded, &text, diag);

    for (size_t number = 1; ok && text.length; number++)
        ok = take_line(next_line(&text), take, context, diag) ||
             diag_prefix(diag, "line %zu", number);
    buffer_free(&decoded);
    return ok;
}
