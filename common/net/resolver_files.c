#include "common/net/resolver_files.h"

/* The next line, without its comment. */
static struct slice next_line(struct slice *text)
{
    struct slice line = slice_split(text, '\n');

    line = slice_split(&line, '#');
    return slice_split(&line, ';');
}

static struct slice next_word(struct slice *line)
{
    struct slice rest = slice_trim(*line);
    size_t length = 0;

    while (length < rest.length && rest.data[length] != ' ' && rest.data[length] != '\t')
        length++;
    *line = slice_skip(rest, length);
    return slice_take(rest, length);
}

size_t resolver_files_servers(struct slice resolv_conf, struct endpoint *servers, size_t limit)
{
    size_t count = 0;

    while (resolv_conf.length && count < limit) {
        struct slice line = next_line(&resolv_conf);

        if (slice_equals(next_word(&line), SLICE("nameserver")) &&
            address_parse(next_word(&line), &servers[count].address))
            servers[count++].port = DNS_PORT;
    }
    return count;
}

struct slice resolver_files_search_list(struct slice resolv_conf)
{
    struct slice list = {0};

    while (resolv_conf.length) {
        struct slice line = next_line(&resolv_conf), keyword = next_word(&line);

        if (slice_equals(keyword, SLICE("search")) || slice_equals(keyword, SLICE("domain")))
            list = line;
    }
    return list;
}

struct slice resolver_files_next_domain(struct slice *list)
{
    return next_word(list);
}

static bool lists_name(struct slice names, struct slice name)
{
    for (struct slice word = next_word(&names); word.length; word = next_word(&names)) {
        if (word.data[word.length - 1] == '.')
            word.length--;
        if (slice_equals_nocase(word, name))
            return true;
    }
    return false;
}

size_t resolver_files_addresses(struct slice hosts, struct slice name, struct address *addresses,
                                size_t limit)
{
    size_t count = 0;

    while (hosts.length && count < limit) {
        struct slice line = next_line(&hosts);
        struct slice address = next_word(&line);

        if (lists_name(line, name) && address_parse(address, &addresses[count]))
            count++;
    }
    return count;
}
