#include "ctl/ui/destinations.h"

#include <stdlib.h>

#include "common/text.h"
#include "ctl/ui/record_row.h"

enum { ROWS_SHOWN = 200 };

struct destination_row {
    struct summary_row counts; /* its `host` is NULL */
    char *key;                 /* the members of a JSON object, which start with the destination */
    struct buffer fix;         /* of the last refusal, from record_row_fix(); or empty */
    bool tcp;
    bool has_other_ports; /* so its lookups were followed by connections */
};

/* It is JSON because its parts are a sandbox's text, and may hold any separator. */
static struct slice make_key(struct destinations *destinations, const struct record *record)
{
    struct buffer *key = &destinations->key, name = {0};

    record_row_destination(record, &name);
    buffer_clear(key);
    buffer_append(key, SLICE("\"destination\":"));
    text_json(key, buffer_length(&name) ? buffer_slice(&name) : SLICE("(none)"));
    buffer_append(key, SLICE(",\"sandbox\":"));
    text_json(key, record->run_of.length ? record->run_of : record->sandbox);
    if (destinations->by_program) {
        buffer_append(key, SLICE(",\"program\":"));
        text_json(key, record->program);
        buffer_append(key, SLICE(",\"cwd\":"));
        text_json(key, record->cwd);
    }
    buffer_free(&name);
    return buffer_slice(key);
}

/* Refused names get half of the room, so that a flood of them hides no host that was sent data. */
static struct destination_row *find_row(struct destinations *destinations,
                                        const struct record *record)
{
    struct slice key = make_key(destinations, record);
    struct destination_row *row = table_get(&destinations->rows, key);
    size_t most = record->bytes_up ? SUMMARY_HOSTS_MAX : SUMMARY_HOSTS_MAX / 2;

    if (!row && destinations->rows.count >= most) {
        key = make_key(destinations, &(struct record){.host = SLICE("(others)")});
        row = table_get(&destinations->rows, key);
    }
    if (row)
        return row;
    row = xcalloc(1, sizeof(*row));
    row->key = slice_dup(key);
    table_put(&destinations->rows, slice_of(row->key), row);
    return row;
}

static void note_connection(struct destinations *destinations, const struct record *record)
{
    struct record lookup = {
        .host = record->host, .sandbox = record->sandbox, .run_of = record->run_of};
    struct destination_row *row = table_get(&destinations->rows, make_key(destinations, &lookup));

    if (row)
        row->has_other_ports = true;
}

void destinations_add(struct destinations *destinations, const struct log_entry *entry)
{
    const struct record *record = &entry->record;

    if (!summary_wants(&destinations->pairing, record))
        return;

    struct destination_row *row = find_row(destinations, record);

    summary_row_add(&row->counts, &destinations->pairing, record);
    row->tcp = row->tcp || record->mode == MODE_TCP;
    if (record->verdict >= OUTCOME_BLOCK && record->fix.length) {
        buffer_clear(&row->fix);
        record_row_fix(record, &row->fix);
    }
    if (record->event == EVENT_CONNECT && record->verdict == OUTCOME_BLOCK)
        note_connection(destinations, record);
}

static void row_free(void *value)
{
    struct destination_row *row = value;

    free(row->key);
    buffer_free(&row->fix);
    free(row);
}

void destinations_free(struct destinations *destinations)
{
    table_free(&destinations->rows, row_free);
    attempt_count_free(&destinations->pairing);
    buffer_free(&destinations->key);
}

enum order { BY_SENT, BY_RECEIVED, BY_ALLOWED, BY_BLOCKED, BY_LAST_SEEN, BY_HOST, ORDERS };

struct ranked {
    uint64_t rank, attempts;
    struct summary_row counts;
    const struct destination_row *row;
};

static uint64_t rank_of(const struct summary_row *row, enum order order)
{
    const uint64_t ranks[ORDERS] = {row->bytes_up, row->bytes_down,
                                    row->attempts[OUTCOME_ALLOW] +
                                        row->attempts[OUTCOME_WOULD_BLOCK],
                                    row->attempts[OUTCOME_BLOCK], (uint64_t)row->last_ms};

    return ranks[order];
}

static int highest_first(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;

    if (a->rank != b->rank)
        return a->rank > b->rank ? -1 : 1;
    if (a->attempts != b->attempts)
        return a->attempts > b->attempts ? -1 : 1;
    return strcmp(a->row->key, b->row->key);
}

/* Returns how many rows have anything to show. */
static size_t rank_rows(const struct destinations *destinations, enum order order,
                        struct ranked *list)
{
    size_t count = 0, cursor = 0;

    for (struct destination_row *row; (row = table_next(&destinations->rows, &cursor));) {
        struct summary_row counts = row->counts;

        if (row->has_other_ports)
            counts.refused_lookups = 0;
        summary_row_finish(&counts);

        uint64_t attempts = rank_of(&counts, BY_ALLOWED) + rank_of(&counts, BY_BLOCKED);

        if (attempts || counts.bytes_up || counts.bytes_down)
            list[count++] = (struct ranked){rank_of(&counts, order),
                                            order == BY_HOST ? 0 : attempts, counts, row};
    }
    qsort(list, count, sizeof(*list), highest_first);
    return count;
}

static void write_row(const struct ranked *ranked, struct buffer *out)
{
    const struct destination_row *row = ranked->row;

    buffer_printf(out, "{%s,\"tcp\":%s,\"fix_args\":", row->key, row->tcp ? "true" : "false");
    buffer_append(out, buffer_length(&row->fix) ? buffer_slice(&row->fix) : SLICE("[]"));
    buffer_append(out, SLICE(",\"counts\":"));
    summary_row_json(&ranked->counts, out);
    buffer_append_byte(out, '}');
}

bool destinations_write(const struct destinations *destinations, const char *sort,
                        struct buffer *out, struct diag *diag)
{
    static const char *const names[ORDERS] = {"sent",    "received",  "allowed",
                                              "blocked", "last_seen", "host"};
    enum order order = 0;

    while (sort && order < ORDERS && strcmp(sort, names[order]) != 0)
        order++;
    if (order == ORDERS)
        return diag_set(diag, "\"sort\" names no column");

    struct ranked *list = xcalloc(destinations->rows.count + 1, sizeof(*list));
    size_t count = rank_rows(destinations, order, list);
    struct summary_row total = {0}, rest = {0};

    buffer_append(out, SLICE("\"destinations\":["));
    for (size_t i = 0; i < count; i++) {
        summary_row_merge(&total, &list[i].counts);
        if (i < ROWS_SHOWN) {
            buffer_append(out, slice_of(i ? "," : ""));
            write_row(&list[i], out);
        } else {
            summary_row_merge(&rest, &list[i].counts);
        }
    }
    buffer_printf(out, "],\"destination_count\":%zu,\"total\":", count);
    summary_row_json(&total, out);
    buffer_append(out, SLICE(",\"rest\":"));
    summary_row_json(&rest, out);
    free(list);
    return true;
}
