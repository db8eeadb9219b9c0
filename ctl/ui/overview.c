/* The totals of a span of time, or of one run: over time, by destination and by model. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/clock.h"
#include "ctl/ui/destinations.h"
#include "ctl/ui/selection.h"
#include "ctl/ui/view.h"
#include "log/model_totals.h"

enum {
    BUCKET_COUNT = 60,
    SHORTFALLS_MAX = 256,
    /* A count cannot be taken back, so the log is read again when the first record leaves the span;
     * but only after this long for each slice that the last reading took. */
    REST_MS = 1000,
};

struct bucket {
    int64_t number; /* its start, in lengths of a bucket since 1970 */
    uint64_t allowed, blocked, up, down;
};

struct overview {
    struct view view;
    struct selection selection;
    struct destinations destinations;
    json_t *models;
    json_t *shortfalls; /* for each limit, the last record of what did not fit under it */
    int64_t start_ms, oldest_ms, keep_until_ms, bucket_ms;
    struct bucket buckets[BUCKET_COUNT]; /* a ring */
};

static void add_to_bucket(struct overview *overview, const struct record *record)
{
    int64_t number = record->time_ms / overview->bucket_ms;
    struct bucket *bucket = &overview->buckets[(uint64_t)number % BUCKET_COUNT];

    if (bucket->number != number)
        *bucket = (struct bucket){.number = number};
    *(record->verdict == OUTCOME_BLOCK ? &bucket->blocked : &bucket->allowed) +=
        record_weight(record);
    bucket->up += record->bytes_up;
    bucket->down += record->bytes_down;
}

/* The detail is "the upload limit of 1MB per day leaves 12 bytes, and ...". */
static void add_shortfall(struct overview *overview, const struct record *record)
{
    char *key = xasprintf("%.*s %.*s", SLICE_ARGS(record->sandbox), SLICE_ARGS(record->detail));
    char *amounts = strstr(key, " leaves ");
    struct slice line = reader_line(overview->view.reader);

    if (amounts) {
        *amounts = '\0';
        if (json_object_size(overview->shortfalls) < SHORTFALLS_MAX ||
            json_object_get(overview->shortfalls, key))
            json_object_set_new(overview->shortfalls, key,
                                json_loadb(line.data, line.length, 0, NULL));
    }
    free(key);
}

static bool add_record(struct view *view, const struct log_entry *entry)
{
    struct overview *overview = (struct overview *)view;
    const struct record *record = &entry->record;

    if (record->time_ms < overview->start_ms || !selection_accepts(&overview->selection, entry))
        return entry->seq < overview->selection.last;
    if (!overview->oldest_ms)
        overview->oldest_ms = record->time_ms;
    destinations_add(&overview->destinations, entry);
    model_totals_add(overview->models, record);
    if (record_owns_bytes(record))
        add_to_bucket(overview, record);
    if (record->reason == REASON_BUDGET_EXHAUSTED)
        add_shortfall(overview, record);
    return true;
}

/* Buckets lie on round times, so that the bars hold still from one look to the next. */
static int64_t first_bucket(const struct overview *overview)
{
    return clock_wall_ms() / overview->bucket_ms + 1 - BUCKET_COUNT;
}

static int64_t start_of(const struct overview *overview)
{
    return overview->selection.first ? 0 : (first_bucket(overview) - 1) * overview->bucket_ms;
}

static bool open_overview(struct view *view, const struct state *state, struct ui_call *call)
{
    struct overview *overview = (struct overview *)view;

    if (!selection_read(&overview->selection, call) ||
        !(view->reader = reader_open(state, &call->diag)))
        return false;
    overview->destinations.by_program = overview->selection.first != 0;
    overview->models = must(json_object());
    overview->shortfalls = must(json_object());
    overview->bucket_ms = overview->selection.span_ms / BUCKET_COUNT;
    if (overview->bucket_ms < 1000)
        overview->bucket_ms = 1000;
    overview->start_ms = start_of(overview);
    overview->keep_until_ms = clock_steady_ms() + REST_MS;
    if (overview->selection.first)
        reader_seek(view->reader, overview->selection.first);
    else
        reader_skip_older(view->reader, overview->start_ms);
    return true;
}

static void clear_overview(struct view *view)
{
    struct overview *overview = (struct overview *)view;

    selection_free(&overview->selection);
    destinations_free(&overview->destinations);
    json_decref(overview->models);
    json_decref(overview->shortfalls);
}

static void write_buckets(const struct overview *overview, struct buffer *out)
{
    int64_t first = first_bucket(overview);

    buffer_printf(out, "\"start_ms\":%" PRId64 ",\"bucket_ms\":%" PRId64 ",\"buckets\":[",
                  first * overview->bucket_ms, overview->bucket_ms);
    for (int64_t number = first; number < first + BUCKET_COUNT; number++) {
        struct bucket bucket = overview->buckets[(uint64_t)number % BUCKET_COUNT];

        if (bucket.number != number)
            bucket = (struct bucket){0};
        buffer_printf(out,
                      "%s{\"allowed\":%" PRIu64 ",\"blocked\":%" PRIu64 ",\"up\":%" PRIu64
                      ",\"down\":%" PRIu64 "}",
                      number > first ? "," : "", bucket.allowed, bucket.blocked, bucket.up,
                      bucket.down);
    }
    buffer_append(out, SLICE("],"));
}

bool ui_overview(struct ui *ui, struct ui_call *call)
{
    static const char *const parameters[] = {SELECTION_PARAMETERS, NULL};
    static const struct view_type type = {parameters, sizeof(struct overview), open_overview,
                                          clear_overview};
    struct overview *overview = (struct overview *)view_get(ui, &type, call);
    enum view_progress progress =
        overview ? view_follow(ui, &overview->view, add_record, &call->diag) : VIEW_FAILED;

    if (progress == VIEW_PARTIAL)
        overview->keep_until_ms += REST_MS;
    if (progress != VIEW_CURRENT)
        return view_answer_unfinished(call, progress);
    buffer_append(&call->answer, SLICE("{\"models\":"));
    ui_answer(call, model_totals_list(overview->models));
    buffer_append(&call->answer, SLICE(",\"shortfalls\":"));
    ui_answer(call, json_incref(overview->shortfalls));
    buffer_append_byte(&call->answer, ',');
    write_buckets(overview, &call->answer);

    bool ok = destinations_write(&overview->destinations, ui_parameter(call, "sort"), &call->answer,
                                 &call->diag);

    buffer_append_byte(&call->answer, '}');
    if (overview->oldest_ms && overview->oldest_ms < start_of(overview) &&
        clock_steady_ms() > overview->keep_until_ms)
        view_drop(ui, &overview->view);
    return ok;
}
