/* The newest records that match a search. One reader goes back until it has enough of them, and the
 * view's own follows the log from where that one began. */
#include <stdlib.h>

#include "common/clock.h"
#include "ctl/ui/record_row.h"
#include "ctl/ui/selection.h"
#include "ctl/ui/view.h"

enum {
    ROWS_SHOWN = 200,
    ROWS_KEPT = ROWS_SHOWN + 1, /* to know that there are more */
    DAY_MINUTES = 24 * 60,
};

struct row {
    int64_t time_ms;
    struct buffer json;
};

struct log_view {
    struct view view;
    struct selection selection;
    char *search; /* or NULL */
    bool blocked;
    int64_t zone_ms;

    struct reader *older;       /* NULL once it is done */
    struct row rows[ROWS_KEPT]; /* a ring, newest first from `newest` */
    size_t newest, count;
    struct buffer text;
};

static struct row *row_at(struct log_view *log, size_t index)
{
    return &log->rows[(log->newest + index) % ROWS_KEPT];
}

static bool matches(struct log_view *log, const struct log_entry *entry)
{
    if (!record_row_is_shown(entry) || !selection_accepts(&log->selection, entry) ||
        (log->blocked && entry->record.verdict < OUTCOME_BLOCK))
        return false;
    if (!log->search)
        return true;
    buffer_clear(&log->text);
    record_row_text(entry, log->zone_ms, &log->text);
    return selection_has_words(&log->text, log->search);
}

static void fill_row(struct row *row, const struct log_entry *entry, const struct reader *reader)
{
    row->time_ms = entry->record.time_ms;
    buffer_clear(&row->json);
    record_row_json(entry, reader_line(reader), &row->json);
}

static bool add_newer(struct view *view, const struct log_entry *entry)
{
    struct log_view *log = (struct log_view *)view;

    if (matches(log, entry)) {
        log->newest = (log->newest + ROWS_KEPT - 1) % ROWS_KEPT;
        log->count += log->count < ROWS_KEPT;
        fill_row(row_at(log, 0), entry, view->reader);
    }
    return true;
}

static int64_t start_of(const struct log_view *log)
{
    return log->selection.first ? 0 : clock_wall_ms() - log->selection.span_ms;
}

/* Reads a slice. False if the log cannot be read. */
static bool add_older(struct log_view *log, struct diag *diag)
{
    int64_t start_ms = start_of(log);
    struct reader *reader = log->older;
    struct log_entry entry;
    size_t bytes = 0;

    while (log->count < ROWS_KEPT && reader_previous(reader, &entry) &&
           entry.record.time_ms >= start_ms && entry.seq >= log->selection.first) {
        if (matches(log, &entry))
            fill_row(row_at(log, log->count++), &entry, reader);
        if ((bytes += reader_line(reader).length) > VIEW_SLICE_BYTES)
            return true;
    }
    log->older = NULL;
    return reader_close(reader, diag);
}

/* Both readers start at one place, however fast the log grows. */
static bool open_at_end(struct log_view *log, const struct state *state, struct diag *diag)
{
    struct reader *newer = log->view.reader = reader_open(state, diag);
    struct log_entry entry;
    uint64_t last = 0;

    if (!newer)
        return false;
    reader_to_end(newer);
    if (reader_previous(newer, &entry) && reader_next(newer, &entry))
        last = entry.seq;
    if (!(log->older = reader_open(state, diag)))
        return false;
    reader_to_end(log->older);
    while (reader_previous(log->older, &entry))
        if (entry.seq <= last && reader_next(log->older, &entry))
            break;
    return true;
}

static bool open_log(struct view *view, const struct state *state, struct ui_call *call)
{
    struct log_view *log = (struct log_view *)view;
    const char *search = ui_parameter(call, "search"), *zone = ui_parameter(call, "zone");
    long zone_minutes = zone ? strtol(zone, NULL, 10) : 0;
    uint64_t before = UINT64_MAX;

    log->search = search ? xstrdup(search) : NULL;
    log->blocked = ui_parameter(call, "blocked") != NULL;
    log->zone_ms = zone_minutes % DAY_MINUTES * 60 * 1000;
    if (!selection_read(&log->selection, call) || !selection_read_number(call, "before", &before))
        return false;
    if (log->selection.last < before)
        before = log->selection.last + 1;
    if (before == UINT64_MAX)
        return open_at_end(log, state, &call->diag);
    if ((log->older = reader_open(state, &call->diag)))
        reader_seek(log->older, before);
    return log->older != NULL;
}

static void clear_log(struct view *view)
{
    struct log_view *log = (struct log_view *)view;

    if (log->older)
        reader_close(log->older, NULL);
    for (size_t i = 0; i < ROWS_KEPT; i++)
        buffer_free(&log->rows[i].json);
    selection_free(&log->selection);
    buffer_free(&log->text);
    free(log->search);
}

static void write_rows(struct log_view *log, bool partial, struct buffer *out)
{
    int64_t start_ms = start_of(log);
    size_t count = 0;

    while (count < log->count && row_at(log, count)->time_ms >= start_ms)
        count++;
    buffer_printf(out, "{\"partial\":%s,\"more\":%s,\"rows\":[", partial ? "true" : "false",
                  count > ROWS_SHOWN ? "true" : "false");
    for (size_t i = 0; i < count && i < ROWS_SHOWN; i++) {
        buffer_append(out, slice_of(i ? "," : ""));
        buffer_append(out, buffer_slice(&row_at(log, i)->json));
    }
    buffer_append(out, SLICE("]}"));
}

bool ui_log(struct ui *ui, struct ui_call *call)
{
    static const char *const parameters[] = {
        SELECTION_PARAMETERS, "search", "blocked", "before", "zone", NULL};
    static const struct view_type type = {parameters, sizeof(struct log_view), open_log, clear_log};
    struct log_view *log = (struct log_view *)view_get(ui, &type, call);
    enum view_progress progress =
        log ? view_follow(ui, &log->view, add_newer, &call->diag) : VIEW_FAILED;

    if (progress == VIEW_FAILED)
        return false;
    if (progress == VIEW_CURRENT && log->older && !add_older(log, &call->diag)) {
        view_drop(ui, &log->view);
        return false;
    }
    write_rows(log, progress == VIEW_PARTIAL || log->older, &call->answer);
    return true;
}
