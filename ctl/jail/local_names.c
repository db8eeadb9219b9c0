#include "ctl/jail/local_names.h"

#include <ctype.h>
#include <limits.h>
#include <unistd.h>

#include "common/net/host.h"
#include "ctl/jail/network.h"

enum { MACHINE_NAMES_MAX = 8, LOOPBACK_ROOM = 8192 };

struct hosts_reader {
    struct slice rest, line;
    struct slice address; /* of the line */
};

static struct slice next_word(struct slice *line)
{
    size_t length = 0;

    *line = slice_trim(*line);
    while (length < line->length && !isspace((unsigned char)line->data[length]))
        length++;

    struct slice word = slice_take(*line, length);

    *line = slice_skip(*line, length);
    return word;
}

/* Empty after the last. */
static struct slice next_name(struct hosts_reader *reader)
{
    struct slice name;

    while (!(name = next_word(&reader->line)).length && reader->rest.length) {
        struct slice line = slice_split(&reader->rest, '\n');

        reader->line = slice_split(&line, '#');
        reader->address = next_word(&reader->line);
    }
    return name;
}

static void add_name(struct paths *names, struct slice text)
{
    struct host host;

    if (host_parse(text, &host, NULL))
        paths_take(names, xstrdup(host.text));
}

void local_names_of_loopback(struct slice hosts, struct paths *names)
{
    size_t room = LOOPBACK_ROOM;
    struct hosts_reader reader = {.rest = hosts};
    struct address address;

    for (struct slice name; (name = next_name(&reader)).length && name.length < room;) {
        if (!address_parse(reader.address, &address) ||
            (!address_is_loopback(&address) && !address_is_unspecified(&address)))
            continue;
        add_name(names, reader.address);
        add_name(names, name);
        room -= name.length + 1;
    }
}

bool local_names_find(struct slice hosts, struct slice name, struct address *address)
{
    struct hosts_reader reader = {.rest = hosts};

    for (struct slice listed; (listed = next_name(&reader)).length;)
        if (slice_equals_nocase(listed, name) && address_parse(reader.address, address))
            return true;
    return false;
}

/* box, and box.example.com */
static bool is_longer_form(struct slice longer, struct slice name)
{
    return longer.length > name.length && longer.data[name.length] == '.' &&
           slice_equals_nocase(slice_take(longer, name.length), name);
}

void local_names_of_machine(struct slice hosts, struct paths *names)
{
    struct hosts_reader reader = {.rest = hosts}, search = reader;
    char text[HOST_NAME_MAX + 1] = "";
    struct slice own = slice_of(gethostname(text, sizeof text - 1) == 0 ? text : ""), name;

    while ((name = next_name(&search)).length && !slice_equals_nocase(name, own))
        continue;
    /* On another line, a name that starts alike is another machine's. The order is kept, since the
     * first name of a line is the canonical one. */
    for (size_t left = name.length ? MACHINE_NAMES_MAX : 0;
         left && (name = next_name(&reader)).length;)
        if (reader.address.data == search.address.data &&
            (is_longer_form(name, own) || is_longer_form(own, name) ||
             slice_equals_nocase(name, own))) {
            add_name(names, name);
            left--;
        }
    add_name(names, own);
}

void local_names_append_line(struct slice hosts, struct buffer *out)
{
    struct paths machine = {0}, loopback = {0};
    struct buffer line = {0};

    local_names_of_machine(hosts, &machine);
    local_names_of_loopback(hosts, &loopback);
    for (size_t i = 0; i < machine.count; i++)
        if (!paths_have(&loopback, machine.at[i]))
            buffer_printf(&line, " %s", machine.at[i]);
    if (buffer_length(&line))
        buffer_printf(out, JAIL_ADDRESS_V4 "%s\n", buffer_text(&line));
    buffer_free(&line);
    paths_free(&machine);
    paths_free(&loopback);
}
