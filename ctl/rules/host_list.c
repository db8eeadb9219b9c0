/* A list is read line by line. A line is entries, a line of a hosts file, or a row of a table. */
#include "ctl/rules/host_list.h"

#include <stdlib.h>

#include "common/net/address.h"
#include "common/text_decode.h"

struct list_reader {
    list_taker *take;
    void *context;
    size_t number;      /* of the line in hand */
    bool is_hosts_file; /* some line has shown it */

    /* From the header of a table, if there was one. */
    char delimiter;
    size_t columns, host_column, header_line;
    bool header_is_comment;
};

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

/* Empty at the end of the line, or where // starts a comment. */
static struct slice next_in_line(struct slice *line)
{
    struct slice entry = next_entry(line, file_separator);

    if (!slice_starts_with(entry, SLICE("//")))
        return entry;
    *line = SLICE("");
    return *line;
}

static bool has_any(struct slice text, const char *characters)
{
    for (size_t i = 0; i < text.length; i++)
        if (strchr(characters, text.data[i]))
            return true;
    return false;
}

static bool is_among(struct slice word, const char *words)
{
    for (struct slice rest = slice_of(words); rest.length;)
        if (slice_equals_nocase(slice_split(&rest, ','), word))
            return true;
    return false;
}

static bool is_plain_word(struct slice entry)
{
    return !has_any(entry, ".:*~/") && !slice_equals_nocase(entry, SLICE("localhost"));
}

/* The length of the prefix that a netmask, or a router's inverted one, stands for; else -1. No
 * host has an address that looks like either. */
static int mask_length(struct slice text)
{
    struct address address;
    uint32_t mask = 0;

    if (has_any(text, ":") || !address_parse(text, &address))
        return -1;
    for (size_t i = 0; i < 4; i++)
        mask = mask << 8 | address.bytes[i];
    if (mask && mask >> 24 == 0)
        mask = ~mask;
    return mask >> 24 == 255 && (~mask & (~mask + 1)) == 0 ? __builtin_popcount(mask) : -1;
}

/* An address takes the mask that follows it, after a slash or as the next entry of `rest`. */
static bool take_entry(const struct list_reader *reader, struct slice entry, struct slice *rest,
                       struct diag *diag)
{
    struct slice after = *rest, mask = entry, base = slice_split(&mask, '/');
    struct address address;

    if (!mask.length)
        mask = next_in_line(&after);
    if (mask_length(mask) < 0 || has_any(base, ":") || !address_parse(base, &address))
        return reader->take(entry, reader->context, diag);

    char *range = xasprintf("%.*s/%d", SLICE_ARGS(base), mask_length(mask));
    bool taken = reader->take(slice_of(range), reader->context, diag);

    *rest = after;
    free(range);
    return taken;
}

/* The words of a heading are legal host names, and a bullet is the widest pattern of all. */
static bool take_entries(const struct list_reader *reader, struct slice line, struct diag *diag)
{
    bool star = false;
    size_t count = 0;

    for (struct slice entry; (entry = next_in_line(&line)).length;) {
        if (is_plain_word(entry))
            return diag_quote(diag, entry,
                              "has no dot, so it looks like a heading or a remark; put # before "
                              "it, or a dot after it if it is a host. In a table, name the column "
                              "`host` in a first row");
        star |= is_among(entry, "*,**");
        if (count++ && star)
            return diag_set(diag, "* means every host, so it must stand alone on its line; if it "
                                  "is a bullet, remove it");
        if (!take_entry(reader, entry, &line, diag))
            return false;
    }
    return true;
}

/* What a hosts file maps names to in order to block them, or has in its preamble. */
static bool leads_nowhere(const struct address *address, struct slice text)
{
    return address_is_loopback(address) || address_is_unspecified(address) ||
           is_among(text, "255.255.255.255,fe00::0,fe00::,fe80::1") ||
           slice_starts_with(text, SLICE("ff0"));
}

/* If the line is an address and then names, as in /etc/hosts, moves it past the address. */
static bool skip_hosts_address(struct list_reader *reader, struct slice *line)
{
    struct slice rest = *line, scoped = next_in_line(&rest), first = slice_split(&scoped, '%');
    struct slice after = rest, second = next_in_line(&after);
    struct address address, other;

    if (!second.length || has_any(*line, ",;") || !address_parse(first, &address) ||
        (has_any(second, "/:") && !reader->is_hosts_file) ||
        (address_parse(second, &other) && !address_is_unspecified(&other)))
        return false;
    reader->is_hosts_file |= leads_nowhere(&address, first);
    if (reader->is_hosts_file)
        *line = rest;
    return reader->is_hosts_file;
}

/* The machine's names for itself are left out. */
static bool take_hosts_names(const struct list_reader *reader, struct slice line, struct diag *diag)
{
    for (struct slice name; (name = next_in_line(&line)).length;)
        if (!is_plain_word(name) &&
            !is_among(name, "localhost,0.0.0.0,localhost.localdomain,localhost4.localdomain4,"
                            "localhost6.localdomain6") &&
            !reader->take(name, reader->context, diag))
            return false;
    return true;
}

/* Takes the next cell of a row, without the quotes round it (RFC 4180). */
static struct slice next_cell(struct slice *row, char delimiter)
{
    size_t length = 0;

    for (bool quoted = false; length < row->length && (quoted || row->data[length] != delimiter);)
        quoted ^= row->data[length++] == '"';
    struct slice cell = slice_trim(slice_take(*row, length));
    *row = slice_skip(*row, length + 1);
    if (cell.length >= 2 && cell.data[0] == '"' && cell.data[cell.length - 1] == '"')
        cell = slice_trim(slice_take(slice_skip(cell, 1), cell.length - 2));
    return cell;
}

/* Notes the line if it is the header of a table: titles, of which one says "host" or the like.
 * `*decisive` is a column that cannot just be passed over. */
static bool read_header(struct list_reader *reader, struct slice line, struct slice *decisive)
{
    struct list_reader found = *reader;
    size_t hosts = 0;

    found.delimiter = (char)(has_any(line, "\t") ? '\t' : has_any(line, ";") ? ';' : ',');
    found.header_line = reader->number;
    for (found.columns = 0; line.length; found.columns++) {
        struct slice title = next_cell(&line, found.delimiter);
        bool names_hosts = is_among(title, "host,hosts,hostname,host name,domain,domains,fqdn,site,"
                                           "server,pattern,destination,url,address,ip,ip address,"
                                           "cidr,network,range");

        if (has_any(title, ".:*~"))
            return false;
        if (names_hosts && !hosts++)
            found.host_column = found.columns;
        else if (names_hosts || is_among(title, "action,port,ports,method,methods,path,paths,mask,"
                                                "netmask,prefix,allow,allowed,block,blocked"))
            *decisive = title;
    }
    if (hosts && found.columns > 1)
        *reader = found;
    return hosts && found.columns > 1;
}

static bool take_row(const struct list_reader *reader, struct slice row, struct diag *diag)
{
    struct slice host = {0};
    size_t filled = 0;
    bool quoted = false;

    for (size_t i = 0; i < row.length; i++)
        quoted ^= row.data[i] == '"';
    /* What follows would pass for a row of its own. */
    if (quoted)
        return diag_set(diag,
                        "a quoted cell does not end on its line; remove the line break in it");
    for (size_t column = 0; row.length; column++) {
        struct slice cell = next_cell(&row, reader->delimiter);

        if (column == reader->host_column)
            host = cell;
        if (cell.length)
            filled = column + 1;
    }
    if (filled > reader->columns)
        return diag_set(diag, "it has more columns than the header in line %zu",
                        reader->header_line);
    return take_entries(reader, slice_split(&host, '#'), diag);
}

/* A semicolon after a space starts a remark, as in Spamhaus's lists, unless entries follow it. */
static bool drop_remark(struct slice *line, struct diag *diag)
{
    for (size_t i = 1; i < line->length; i++) {
        if (line->data[i] != ';' || !strchr(" \t", line->data[i - 1]))
            continue;
        struct slice rest = slice_skip(*line, i), next = next_in_line(&rest);
        *line = slice_take(*line, i);
        return !next.length || is_plain_word(next) ||
               diag_quote(diag, next,
                          "could be an entry or a comment; put a comma or # before it, not ;");
    }
    return true;
}

static bool take_comment(struct list_reader *reader, struct slice comment)
{
    struct slice unused;

    if (!reader->columns && read_header(reader, slice_trim(comment), &unused))
        reader->header_is_comment = true;
    return true;
}

static bool take_line(struct list_reader *reader, struct slice line, struct diag *diag)
{
    bool in_table = reader->columns && !reader->header_is_comment;
    struct slice text = slice_trim(line), decisive = {0};

    /* Excel's way to name the delimiter, which the header shows too. */
    if (reader->number == 1 && slice_starts_with(text, SLICE("sep=")))
        return true;
    if (slice_starts_with(text, SLICE("//")))
        return take_comment(reader, slice_skip(text, 2));
    if (slice_starts_with(text, SLICE("#")) ||
        (slice_starts_with(text, SLICE(";")) && !(in_table && reader->delimiter == ';')))
        return take_comment(reader, slice_skip(text, 1));
    if (read_header(reader, line, &decisive)) {
        reader->header_is_comment = false;
        return !decisive.length ||
               diag_quote(diag, decisive,
                          "is a column that would change the rules, and a list has only hosts; "
                          "remove it, or write a policy file");
    }
    if (in_table)
        return take_row(reader, line, diag);
    text = slice_trim(slice_split(&text, '#'));
    if (!drop_remark(&text, diag))
        return false;
    if (skip_hosts_address(reader, &text))
        return take_hosts_names(reader, text, diag);
    if (reader->columns && text.length && memchr(text.data, reader->delimiter, text.length))
        return diag_set(diag,
                        "line %zu looks like the header of a table; remove its comment sign to "
                        "read the column of hosts, or the whole line to read every column",
                        reader->header_line);
    return take_entries(reader, text, diag);
}

bool list_each_in_file(struct slice bytes, list_taker *take, void *context, struct diag *diag)
{
    struct list_reader reader = {.take = take, .context = context};
    struct buffer decoded = {0};
    struct slice text;
    bool ok = text_decode(bytes, &decoded, &text, diag);

    for (reader.number = 1; ok && text.length; reader.number++)
        ok = take_line(&reader, text_next_line(&text), diag) ||
             diag_prefix(diag, "line %zu", reader.number);
    buffer_free(&decoded);
    return ok;
}
