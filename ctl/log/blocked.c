#include "ctl/log/blocked.h"

#include <stdlib.h>

#include "common/table.h"
#include "common/text.h"
#include "ctl/log/columns.h"
#include "ctl/log/reader.h"

/* One attempt can be refused as a lookup, a connection and a request, and once more as it closes.
 * So each kind of record is counted apart, and the largest count is that of the attempts. */
struct blocked_host {
    char *key, *host;
    struct blocked item;
    uint64_t counts[EVENT_COUNT];
};

struct blocked_hosts {
    struct table table;
    struct table connected; /* the hosts that have a sighting other than a lookup */
    struct blocked_host unlisted;
    struct buffer key;
};

uint64_t blocked_mark(const struct state *state)
{
    struct reader *reader = reader_open(state, NULL);
    struct log_entry entry;

    if (!reader)
        return 0;
    reader_to_end(reader);

    uint64_t mark = reader_previous(reader, &entry) ? entry.seq : 0;

    reader_close(reader, NULL);
    return mark;
}

static struct blocked_host *find_row(struct blocked_hosts *all, const struct record *record)
{
    if (record->host.length == 0)
        return &all->unlisted;
    buffer_clear(&all->key);
    cell_destination(&all->key, record->host, record->port == 80 ? 0 : record->port);
    if (record->event == EVENT_PACKET && !record->count) {
        buffer_append(&all->key, SLICE(" ("));
        text_printable(&all->key, record->kind);
        buffer_append_byte(&all->key, ')');
    }

    size_t length = buffer_length(&all->key);

    buffer_printf(&all->key, "\n%d %d", record->reason, record->verdict);

    struct blocked_host *host_row = table_get(&all->table, buffer_slice(&all->key));

    if (host_row || all->table.count == BLOCKED_MAX)
        return host_row ? host_row : &all->unlisted;
    host_row = xmalloc(sizeof(*host_row));
    *host_row = (struct blocked_host){
        .key = slice_dup(buffer_slice(&all->key)),
        .host = slice_dup(record->host),
        .item = {.destination = slice_dup(slice_take(buffer_slice(&all->key), length)),
                 .reason = record->reason,
                 .would_block = record->verdict == OUTCOME_WOULD_BLOCK},
    };
    table_put(&all->table, slice_of(host_row->key), host_row);
    return host_row;
}

static void add_record(struct blocked_hosts *all, const struct record *record)
{
    struct blocked_host *host_row = find_row(all, record);

    host_row->counts[record->event] += record_weight(record);
    if (host_row == &all->unlisted)
        return;
    if (record->event != EVENT_DNS)
        table_put(&all->connected, slice_of(host_row->host), host_row);
    /* Going backwards, a request comes before its connection and its lookup, and knows more. */
    if (!fix_exists(&host_row->item.fix))
        fix_unpack(&host_row->item.fix, record->fix);
}

static uint64_t count_attempts(const struct blocked_hosts *all, const struct blocked_host *host_row)
{
    uint64_t most = 0;

    for (int event = 0; event <= EVENT_PACKET; event++)
        if (event != EVENT_DNS && host_row->counts[event] > most)
            most = host_row->counts[event];
    if (most == 0 && !table_get(&all->connected, slice_of(host_row->host)))
        return host_row->counts[EVENT_DNS];
    return most;
}

static int most_frequent_first(const void *left, const void *right)
{
    const struct blocked *a = left, *b = right;

    if (a->count != b->count)
        return a->count > b->count ? -1 : 1;
    return strcmp(a->destination, b->destination);
}

static void row_free(void *value)
{
    struct blocked_host *host_row = value;

    free(host_row->item.destination);
    free(host_row->key);
    free(host_row->host);
    free(host_row);
}

static void make_list(struct blocked_hosts *all, struct blocked_list *list)
{
    size_t cursor = 0;

    list->items = xcalloc(all->table.count + 1, sizeof(*list->items));
    list->unlisted = count_attempts(all, &all->unlisted);
    for (struct blocked_host *host_row; (host_row = table_next(&all->table, &cursor));) {
        host_row->item.count = count_attempts(all, host_row);
        if (host_row->item.count) {
            list->items[list->count++] = host_row->item;
            host_row->item = (struct blocked){0};
        }
    }
    qsort(list->items, list->count, sizeof(*list->items), most_frequent_first);
}

bool blocked_since(const struct state *state, const char *sandbox, uint64_t mark,
                   struct blocked_list *list, struct diag *diag)
{
    struct reader *reader = reader_open(state, diag);
    struct blocked_hosts all = {0};
    struct log_entry entry;

    *list = (struct blocked_list){0};
    if (!reader)
        return false;
    if (reader_diverted_to(reader)) {
        diag_set(diag, "egressd sends its records to %s", reader_diverted_to(reader));
        reader_close(reader, NULL);
        return false;
    }
    reader_to_end(reader);
    while (reader_previous(reader, &entry) && entry.seq > mark)
        if (entry.record.verdict >= OUTCOME_BLOCK && entry.record.event <= EVENT_PACKET &&
            slice_equals(entry.record.sandbox, slice_of(sandbox)))
            add_record(&all, &entry.record);

    bool complete = reader_close(reader, diag);

    if (complete)
        make_list(&all, list);
    table_free(&all.connected, NULL);
    table_free(&all.table, row_free);
    buffer_free(&all.key);
    return complete;
}

void blocked_list_free(struct blocked_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i].destination);
    free(list->items);
    *list = (struct blocked_list){0};
}
