/* The page's views of the log. */
#include "ctl/ui/endpoints.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/store/sandbox.h"
#include "common/text.h"
#include "ctl/log/filter.h"
#include "ctl/log/summary.h"

enum {
    BUCKET_COUNT = 60,
    HOSTS_SHOWN = 200,
    RECORDS_SHOWN = 200,
    RECORDS_SEARCHED = 500000,
};

struct bucket {
    uint64_t allowed, blocked, up, down;
};

struct overview {
    struct summary summary;
    int64_t start_ms, bucket_ms;
    struct bucket buckets[BUCKET_COUNT];
};

static bool read_filter(const struct ui_call *call, struct filter *filter, struct diag *diag)
{
    const char *since = ui_parameter(call, "since");

    *filter = (struct filter){.sandbox = ui_parameter(call, "sandbox"),
                              .blocked = ui_parameter(call, "blocked") != NULL};
    return filter_parse_moment(since ? since : "1h", &filter->since_ms, diag);
}

static void add_record(struct overview *overview, const struct log_entry *entry)
{
    const struct record *record = &entry->record;
    int64_t index = (record->time_ms - overview->start_ms) / overview->bucket_ms;

    summary_add(&overview->summary, entry);
    if (index < 0 || index >= BUCKET_COUNT || !record_owns_bytes(record))
        return;

    struct bucket *bucket = &overview->buckets[index];

    *(record->verdict == OUTCOME_BLOCK ? &bucket->blocked : &bucket->allowed) +=
        record_weight(record);
    bucket->up += record->bytes_up;
    bucket->down += record->bytes_down;
}

static void write_sandboxes(const struct state *state, struct buffer *out)
{
    struct sandbox_list sandboxes = {0};

    sandbox_list(state, &sandboxes, NULL);
    for (size_t i = 0; i < sandboxes.count; i++) {
        buffer_append(out, i ? SLICE(",") : SLICE(""));
        text_json(out, slice_of(sandboxes.names[i]));
    }
    sandbox_list_free(&sandboxes);
}

static void write_overview(const struct state *state, const struct overview *overview,
                           struct buffer *out)
{
    const struct summary *summary = &overview->summary;

    buffer_append(out, SLICE("{\"sandboxes\":["));
    write_sandboxes(state, out);
    buffer_printf(out, "],\"start_ms\":%" PRId64 ",\"bucket_ms\":%" PRId64 ",\"buckets\":[",
                  overview->start_ms, overview->bucket_ms);
    for (size_t i = 0; i < BUCKET_COUNT; i++) {
        const struct bucket *bucket = &overview->buckets[i];

        buffer_printf(out,
                      "%s{\"allowed\":%" PRIu64 ",\"blocked\":%" PRIu64 ",\"up\":%" PRIu64
                      ",\"down\":%" PRIu64 "}",
                      i ? "," : "", bucket->allowed, bucket->blocked, bucket->up, bucket->down);
    }
    buffer_printf(out, "],\"host_count\":%zu,\"total\":", summary->row_count);
    summary_row_json(&summary->total, out);
    buffer_append(out, SLICE(",\"hosts\":["));
    for (size_t i = 0; i < summary->row_count && i < HOSTS_SHOWN; i++) {
        buffer_append(out, i ? SLICE(",") : SLICE(""));
        summary_row_json(summary->rows[i], out);
    }
    buffer_append(out, SLICE("]}"));
}

bool ui_overview(struct ui *ui, struct ui_call *call)
{
    int64_t now_ms = clock_wall_ms();
    struct overview overview = {0};
    struct log_entry entry;
    struct filter filter;
    struct reader *reader;

    if (!read_filter(call, &filter, &call->diag) || !(reader = reader_open(ui->state, &call->diag)))
        return false;
    /* Buckets lie on round times, so that the bars hold still from one look to the next. */
    overview.bucket_ms = filter.since_ms < now_ms
                             ? (now_ms - filter.since_ms + 500) / BUCKET_COUNT / 1000 * 1000
                             : 0;
    if (overview.bucket_ms < 1000)
        overview.bucket_ms = 1000;
    overview.start_ms = (now_ms / overview.bucket_ms + 1 - BUCKET_COUNT) * overview.bucket_ms;
    reader_skip_older(reader, filter.since_ms);
    while (reader_next(reader, &entry))
        if (filter_accepts(&filter, &entry))
            add_record(&overview, &entry);
    summary_finish(&overview.summary);
    write_overview(ui->state, &overview, &call->answer);
    summary_free(&overview.summary);
    return reader_close(reader, &call->diag);
}

static bool contains_nocase(struct slice text, struct slice word)
{
    for (; text.length >= word.length && word.length; text = slice_skip(text, 1))
        if (slice_equals_nocase(slice_take(text, word.length), word))
            return true;
    return word.length == 0;
}

static bool has_every_word(const struct log_entry *entry, struct slice words)
{
    const struct record *record = &entry->record;
    const struct slice texts[] = {record->host,   record->path,   record->method,
                                  entry->reason,  entry->verdict, entry->event,
                                  record->detail, entry->address, record->sandbox};

    while (words.length) {
        struct slice word = slice_split(&words, ' ');
        size_t i = 0;

        while (i < COUNT_OF(texts) && !contains_nocase(texts[i], word))
            i++;
        if (i == COUNT_OF(texts))
            return false;
    }
    return true;
}

/* The others only repeat what a `request` record says. */
static bool tells_something(const struct log_entry *entry)
{
    const struct record *record = &entry->record;

    if (record->event == EVENT_CONNECT)
        return record->mode != MODE_INTERCEPT && record->mode != MODE_PLAIN;
    if (record->event == EVENT_CLOSE)
        return record_owns_bytes(record) || (record->detail.length && record->mode != MODE_NONE) ||
               (record->detail.length && record->host.length == 0);
    return record->event != EVENT_SEND;
}

bool ui_log(struct ui *ui, struct ui_call *call)
{
    struct slice search = slice_of(ui_parameter(call, "search"));
    struct log_entry entry;
    struct filter filter;
    struct reader *reader;
    size_t shown = 0;

    if (!read_filter(call, &filter, &call->diag) || !(reader = reader_open(ui->state, &call->diag)))
        return false;
    reader_to_end(reader);
    buffer_append_byte(&call->answer, '[');
    for (size_t seen = 0;
         seen < RECORDS_SEARCHED && shown < RECORDS_SHOWN && reader_previous(reader, &entry) &&
         entry.record.time_ms >= filter.since_ms;
         seen++) {
        if (filter_accepts(&filter, &entry) && tells_something(&entry) &&
            has_every_word(&entry, search)) {
            buffer_append(&call->answer, shown++ ? SLICE(",") : SLICE(""));
            buffer_append(&call->answer, reader_line(reader));
        }
    }
    buffer_append_byte(&call->answer, ']');
    return reader_close(reader, &call->diag);
}
