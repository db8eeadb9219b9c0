#include "content/toml.h"

static bool next_is(struct slice rest, const char *bytes)
{
    return rest.length && rest.data[0] && strchr(bytes, rest.data[0]);
}

static void skip_blanks(struct slice *rest, bool across_lines)
{
    for (;;) {
        if (next_is(*rest, across_lines ? " \t\r\n" : " \t\r")) {
            *rest = slice_skip(*rest, 1);
        } else if (next_is(*rest, "#")) {
            struct slice line = *rest;
            *rest = slice_skip(*rest, slice_split(&line, '\n').length);
        } else {
            return;
        }
    }
}

static bool skip_string(struct slice *rest, struct diag *diag)
{
    bool escapes = rest->data[0] == '"';
    struct slice triple = escapes ? SLICE("\"\"\"") : SLICE("'''");
    struct slice quote = slice_take(triple, slice_starts_with(*rest, triple) ? 3 : 1);
    struct slice at = slice_skip(*rest, quote.length);

    while (!slice_take_prefix(&at, quote)) {
        if (!at.length || (quote.length == 1 && at.data[0] == '\n'))
            return diag_set(diag, "a string is not closed");
        at = slice_skip(at, escapes && at.data[0] == '\\' ? 2 : 1);
    }
    /* A long string may end in one or two quotes of its own. */
    for (int i = 0; i < 2 && quote.length == 3; i++)
        slice_take_prefix(&at, slice_take(quote, 1));
    *rest = at;
    return true;
}

static bool skip_word(struct slice *rest, const char *others)
{
    size_t before = rest->length;

    while (rest->length && (ascii_is_alnum(rest->data[0]) || next_is(*rest, others)))
        *rest = slice_skip(*rest, 1);
    return rest->length < before;
}

static struct slice between(struct slice start, struct slice rest)
{
    return slice_trim(slice_take(start, start.length - rest.length));
}

static bool take_key(struct slice *rest, struct slice *key, struct diag *diag)
{
    struct slice start = *rest;

    do {
        skip_blanks(rest, false);
        if (next_is(*rest, "\"'") ? !skip_string(rest, diag)
                                  : !skip_word(rest, "_-") && !diag_set(diag, "expected a key"))
            return false;
        skip_blanks(rest, false);
    } while (slice_take_prefix(rest, SLICE(".")));
    *key = between(start, *rest);
    return true;
}

static bool take_assignment(struct slice *rest, struct slice *key, struct diag *diag)
{
    if (!take_key(rest, key, diag))
        return false;
    if (!slice_take_prefix(rest, SLICE("=")))
        return diag_set(diag, "expected = after a key");
    skip_blanks(rest, false);
    return true;
}

static bool skip_value(struct slice *rest, unsigned depth, struct diag *diag)
{
    if (next_is(*rest, "\"'"))
        return skip_string(rest, diag);
    if (!next_is(*rest, "[{")) /* a date may have a space before its time */
        return skip_word(rest, "_-+.: ") || diag_set(diag, "expected a value");
    if (depth == TOML_NESTING_MAX)
        return diag_set(diag, "values are nested more than %d deep", TOML_NESTING_MAX);

    bool is_table = rest->data[0] == '{';
    struct slice closer = is_table ? SLICE("}") : SLICE("]"), key;

    *rest = slice_skip(*rest, 1);
    for (bool may_follow = true;; may_follow = slice_take_prefix(rest, SLICE(","))) {
        skip_blanks(rest, true);
        if (slice_take_prefix(rest, closer))
            return true;
        if (!may_follow || !rest->length)
            return diag_set(diag, "expected a comma or %s", closer.data);
        if ((is_table && !take_assignment(rest, &key, diag)) || !skip_value(rest, depth + 1, diag))
            return false;
        skip_blanks(rest, true);
    }
}

static bool take_statement(struct slice *rest, struct toml_statement *statement, struct diag *diag)
{
    statement->value = SLICE("");
    statement->is_list = slice_take_prefix(rest, SLICE("[["));
    if (statement->is_list || slice_take_prefix(rest, SLICE("["))) {
        if (!take_key(rest, &statement->key, diag))
            return false;
        if (!slice_take_prefix(rest, statement->is_list ? SLICE("]]") : SLICE("]")))
            return diag_set(diag, "a table's name is not closed");
    } else {
        if (!take_assignment(rest, &statement->key, diag))
            return false;

        struct slice start = *rest;

        if (!skip_value(rest, 0, diag))
            return false;
        statement->value = between(start, *rest);
    }
    skip_blanks(rest, false);
    return !rest->length || next_is(*rest, "\n") || diag_set(diag, "expected the end of the line");
}

static void count_lines(struct slice *counted, struct slice rest, size_t *line)
{
    for (size_t i = 0; i < counted->length - rest.length; i++)
        *line += counted->data[i] == '\n';
    *counted = rest;
}

bool toml_each(struct slice text,
               bool (*visit)(const struct toml_statement *statement, void *context,
                             struct diag *diag),
               void *context, struct diag *diag)
{
    struct toml_statement statement = {.line = 1};
    struct slice rest = text;

    for (skip_blanks(&rest, true); rest.length; skip_blanks(&rest, true)) {
        count_lines(&text, rest, &statement.line);

        bool taken = take_statement(&rest, &statement, diag);

        if (!taken)
            count_lines(&text, rest, &statement.line);
        if (!taken || !visit(&statement, context, diag))
            return diag_prefix(diag, "line %zu", statement.line);
    }
    return true;
}

struct slice toml_string(struct slice value)
{
    return value.length >= 2 && next_is(value, "\"'")
               ? slice_skip(slice_take(value, value.length - 1), 1)
               : SLICE("");
}
