#include "ctl/log/columns.h"

#include <stdio.h>

#include "common/text.h"

void cell_destination(struct buffer *out, struct slice host, uint16_t port)
{
    bool shown = port != 0 && port != 443 && host.length;
    bool brackets = shown && memchr(host.data, ':', host.length);

    if (brackets)
        buffer_append_byte(out, '[');
    text_printable(out, host);
    if (shown)
        buffer_printf(out, "%s:%u", brackets ? "]" : "", port);
}

static bool is_one_of(char c, const char *set)
{
    return c && strchr(set, c);
}

void cell_csv(struct buffer *out, struct slice text)
{
    struct slice trimmed = slice_trim(text);
    bool quoted = false;

    for (size_t i = 0; i < text.length; i++)
        quoted |= is_one_of(text.data[i], ",;\"");
    if (quoted)
        buffer_append_byte(out, '"');
    if (trimmed.length && is_one_of(trimmed.data[0], "=+-@"))
        buffer_append_byte(out, '\'');
    for (size_t i = 0; i < text.length; i++) {
        if (text.data[i] == '"')
            buffer_append_byte(out, '"');
        /* Where lists are written with semicolons, a spreadsheet starts a cell after each. */
        if (i > 0 && text.data[i - 1] == ';' && is_one_of(text.data[i], "=+-@"))
            buffer_append_byte(out, '\'');
        text_printable(out, (struct slice){text.data + i, 1});
    }
    buffer_append(out, quoted ? SLICE("\",") : SLICE(","));
}

void cell_csv_print_row(struct buffer *row)
{
    printf("%.*s\n", (int)buffer_length(row) - 1, buffer_text(row));
    buffer_clear(row);
}

void cell_markdown(struct buffer *out, struct slice text)
{
    if (text.length == 0)
        return;
    buffer_append_byte(out, '`');
    for (size_t i = 0; i < text.length; i++) {
        if (is_one_of(text.data[i], "`|<>&"))
            buffer_printf(out, "\\x%02x", (unsigned char)text.data[i]);
        else
            text_printable(out, (struct slice){text.data + i, 1});
    }
    buffer_append_byte(out, '`');
}

bool cell_read_options(const struct invocation *invocation, uint64_t *limit, struct diag *diag)
{
    const char *text = flag_value(invocation, "limit");

    *limit = UINT64_MAX;
    if (text && !slice_to_number(slice_of(text), limit)) {
        diag_quote(diag, slice_of(text), "is not a whole number");
        return diag_prefix(diag, "--limit");
    }
    if (invocation->json + flag_given(invocation, "csv") + flag_given(invocation, "markdown") > 1)
        return diag_set(diag, "two formats are asked for; choose one");
    return true;
}
