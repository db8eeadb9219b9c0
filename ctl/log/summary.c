#include "ctl/log/summary.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/text.h"
#include "common/units.h"
#include "log/model_totals.h"

static struct summary_row *find_row(struct summary *summary, struct slice host)
{
    host = host.length ? slice_take(host, RECORD_WORD_MAX) : SLICE("(none)");
    host.length = strnlen(host.data, host.length);

    struct summary_row *row = table_get(&summary->hosts, host);

    if (!row && summary->hosts.count >= SUMMARY_HOSTS_MAX) {
        host = SLICE("(others)");
        row = table_get(&summary->hosts, host);
    }
    if (row)
        return row;
    row = xcalloc(1, sizeof(*row));
    row->host = slice_dup(host);
    table_put(&summary->hosts, slice_of(row->host), row);
    return row;
}

static void count_attempt(struct attempt_count *pairing, struct summary_row *row,
                          const struct record *record)
{
    bool refused = record->verdict == OUTCOME_BLOCK, merged = record->conn == 0 && record->count;
    uint64_t *attempts = &row->attempts[record->verdict], weight = record_weight(record);

    switch (record->event) {
    case EVENT_CONNECT:
        if (merged)
            row->merged_connects += refused ? weight : 0;
        else
            attempt_count_count(pairing, record->conn, attempts);
        break;
    case EVENT_REQUEST:
        attempt_count_take_back(pairing, record->conn);
        *attempts += weight;
        row->merged_requests += merged && refused ? weight : 0;
        break;
    case EVENT_CLOSE:
        /* Some refusals come after the destination was allowed, as for the wrong name in TLS. */
        if (refused && attempt_count_take_back(pairing, record->conn))
            ++*attempts;
        attempt_count_count(pairing, record->conn, NULL);
        break;
    case EVENT_DNS:
        row->refused_lookups += refused ? weight : 0;
        break;
    case EVENT_PACKET:
        *attempts += weight;
        break;
    case EVENT_APPROVAL:
        /* A held request is neither allowed nor blocked until it is settled. */
        attempt_count_take_back(pairing, record->conn);
        if (record->verdict != OUTCOME_NONE)
            attempt_count_count(pairing, record->conn, attempts);
        break;
    default:
        break;
    }
}

static void widen_times(struct summary_row *row, int64_t first_ms, int64_t last_ms)
{
    if (row->first_ms == 0 || first_ms < row->first_ms)
        row->first_ms = first_ms;
    if (last_ms > row->last_ms)
        row->last_ms = last_ms;
}

bool summary_wants(struct attempt_count *pairing, const struct record *record)
{
    if (record->host.length == 0 && record->event == EVENT_CLOSE) {
        attempt_count_count(pairing, record->conn, NULL);
        return false;
    }
    return record->event <= EVENT_PACKET || record->event == EVENT_APPROVAL;
}

void summary_row_add(struct summary_row *row, struct attempt_count *pairing,
                     const struct record *record)
{
    count_attempt(pairing, row, record);
    widen_times(row, record->time_ms, record->time_ms);
    if (record_owns_bytes(record)) {
        row->bytes_up += record->bytes_up;
        row->bytes_down += record->bytes_down;
    }
    if (record->rule.length && record->rule.length < sizeof(row->rule))
        *(char *)mempcpy(row->rule, record->rule.data, record->rule.length) = '\0';
    if (record->reason && (record->verdict >= OUTCOME_BLOCK || !reason_is_refusal(row->reason)) &&
        record->reason != REASON_CLIENT_CLOSED)
        row->reason = record->reason;
}

void summary_add(struct summary *summary, const struct log_entry *entry)
{
    const struct record *record = &entry->record;

    summary->records++;
    if (record->usage.model.length && !summary->models)
        summary->models = must(json_object());
    model_totals_add(summary->models, record);
    if (summary_wants(&summary->pairing, record))
        summary_row_add(find_row(summary, record->host), &summary->pairing, record);
}

static uint64_t all_attempts(const struct summary_row *row)
{
    return row->attempts[OUTCOME_ALLOW] + row->attempts[OUTCOME_BLOCK] +
           row->attempts[OUTCOME_WOULD_BLOCK];
}

static int busiest_first(const void *left, const void *right)
{
    const struct summary_row *a = *(struct summary_row *const *)left;
    const struct summary_row *b = *(struct summary_row *const *)right;

    if (all_attempts(a) != all_attempts(b))
        return all_attempts(a) > all_attempts(b) ? -1 : 1;
    return strcmp(a->host, b->host);
}

void summary_row_finish(struct summary_row *row)
{
    /* Merged records have no connection by which to pair them. */
    if (row->merged_connects > row->merged_requests)
        row->attempts[OUTCOME_BLOCK] += row->merged_connects - row->merged_requests;
    if (all_attempts(row) == 0)
        row->attempts[OUTCOME_BLOCK] = row->refused_lookups;
}

void summary_row_merge(struct summary_row *total, const struct summary_row *row)
{
    for (int outcome = 0; outcome < OUTCOME_COUNT; outcome++)
        total->attempts[outcome] += row->attempts[outcome];
    total->bytes_up += row->bytes_up;
    total->bytes_down += row->bytes_down;
    widen_times(total, row->first_ms, row->last_ms);
}

void summary_finish(struct summary *summary)
{
    size_t cursor = 0;

    summary->rows = (struct summary_row **)xcalloc(summary->hosts.count + 1, sizeof(void *));
    for (struct summary_row *row; (row = table_next(&summary->hosts, &cursor));) {
        summary_row_finish(row);
        summary_row_merge(&summary->total, row);
        summary->rows[summary->row_count++] = row;
    }
    qsort((void *)summary->rows, summary->row_count, sizeof(void *), busiest_first);
}

static void row_free(void *value)
{
    struct summary_row *row = value;

    free(row->host);
    free(row);
}

void summary_free(struct summary *summary)
{
    table_free(&summary->hosts, row_free);
    attempt_count_free(&summary->pairing);
    json_decref(summary->models);
    free((void *)summary->rows);
    *summary = (struct summary){0};
}

static void put_text(struct buffer *out, const char *key, const char *text)
{
    if (!text || !*text)
        return;
    buffer_printf(out, "\"%s\":", key);
    text_json(out, slice_of(text));
    buffer_append_byte(out, ',');
}

void summary_row_json(const struct summary_row *row, struct buffer *out)
{
    char time[TIME_TEXT_SIZE];

    buffer_append_byte(out, '{');
    put_text(out, "host", row->host);
    put_text(out, "first_seen", row->last_ms ? time_format(row->first_ms, time) : NULL);
    put_text(out, "last_seen", row->last_ms ? time_format(row->last_ms, time) : NULL);
    put_text(out, "rule", row->rule);
    put_text(out, "reason", reason_name(row->reason));
    buffer_printf(out,
                  "\"allowed\":%" PRIu64 ",\"blocked\":%" PRIu64 ",\"would_block\":%" PRIu64
                  ",\"bytes_up\":%" PRIu64 ",\"bytes_down\":%" PRIu64 "}",
                  row->attempts[OUTCOME_ALLOW], row->attempts[OUTCOME_BLOCK],
                  row->attempts[OUTCOME_WOULD_BLOCK], row->bytes_up, row->bytes_down);
}
