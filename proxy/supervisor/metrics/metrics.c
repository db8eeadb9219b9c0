#include "proxy/supervisor/metrics/metrics.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/store/sandbox.h"
#include "common/table.h"
#include "common/text.h"
#include "common/units.h"
#include "log/model_totals.h"

static const uint64_t bounds_ms[] = {5, 25, 100, 500, 2500, 10000, 60000, 300000};

enum { STATUS_CLASSES = 6 };

struct series {
    char *sandbox;
    uint64_t events[EVENT_COUNT][OUTCOME_COUNT];
    uint64_t bytes_up, bytes_down;
    json_t *models; /* see log/model_totals.h; NULL while there are none */
};

struct metrics {
    struct series series[METRICS_SANDBOXES_MAX + 1]; /* the first is for all the others */
    size_t series_count;
    struct table by_sandbox;
    uint64_t reasons[EVENT_COUNT][REASON_COUNT];
    uint64_t statuses[STATUS_CLASSES];
    uint64_t durations[COUNT_OF(bounds_ms) + 1], total_ms;
    uint64_t alerts;
};

struct metrics *metrics_new(void)
{
    struct metrics *metrics = xcalloc(1, sizeof(*metrics));

    metrics->series[metrics->series_count++].sandbox = xstrdup("(other)");
    return metrics;
}

void metrics_free(struct metrics *metrics)
{
    if (!metrics)
        return;
    for (size_t i = 0; i < metrics->series_count; i++) {
        free(metrics->series[i].sandbox);
        json_decref(metrics->series[i].models);
    }
    table_free(&metrics->by_sandbox, NULL);
    free(metrics);
}

static struct series *find_series(struct metrics *metrics, const char *sandbox)
{
    struct series *series = table_get(&metrics->by_sandbox, slice_of(sandbox));

    if (series)
        return series;
    if (!sandbox || metrics->series_count == COUNT_OF(metrics->series))
        return &metrics->series[0];
    series = &metrics->series[metrics->series_count++];
    series->sandbox = xstrdup(sandbox);
    table_put(&metrics->by_sandbox, slice_of(series->sandbox), series);
    return series;
}

void metrics_forget(struct metrics *metrics, const char *sandbox)
{
    struct series *series = table_remove(&metrics->by_sandbox, slice_of(sandbox));

    if (!series)
        return;

    struct series *last = &metrics->series[--metrics->series_count];

    free(series->sandbox);
    json_decref(series->models);
    *series = *last;
    if (series != last)
        table_put(&metrics->by_sandbox, slice_of(series->sandbox), series);
    *last = (struct series){0};
}

void metrics_count(struct metrics *metrics, const char *sandbox, const struct record *record)
{
    uint64_t weight = record_weight(record);

    if (record->event == EVENT_ALERT)
        metrics->alerts += weight;
    if (record->event > EVENT_PACKET)
        return;

    struct series *series = find_series(metrics, sandbox);

    series->events[record->event][record->verdict] += weight;
    metrics->reasons[record->event][record->reason] += weight;
    if (record_owns_bytes(record)) {
        series->bytes_up += record->bytes_up;
        series->bytes_down += record->bytes_down;
    }
    if (record->usage.model.length && !series->models)
        series->models = must(json_object());
    model_totals_add(series->models, record);
    if (record->event != EVENT_REQUEST)
        return;

    size_t bucket = 0;

    while (bucket < COUNT_OF(bounds_ms) && record->ms > bounds_ms[bucket])
        bucket++;
    metrics->durations[bucket]++;
    metrics->total_ms += record->ms;
    metrics->statuses[record->status / 100 < STATUS_CLASSES ? record->status / 100 : 0] += weight;
}

static void declare(struct buffer *out, const char *name, const char *type, const char *help)
{
    buffer_printf(out, "# HELP egressd_%s %s\n# TYPE egressd_%s %s\n", name, help, name, type);
}

static void put_single(struct buffer *out, const char *name, const char *type, const char *help,
                       uint64_t value)
{
    declare(out, name, type, help);
    buffer_printf(out, "egressd_%s %" PRIu64 "\n", name, value);
}

static void put_verdicts(const struct metrics *metrics, enum record_event event, const char *name,
                         const char *help, struct buffer *out)
{
    declare(out, name, "counter", help);
    for (size_t i = 0; i < metrics->series_count; i++)
        for (enum outcome verdict = OUTCOME_ALLOW; verdict <= OUTCOME_WOULD_BLOCK; verdict++)
            buffer_printf(out, "egressd_%s{sandbox=\"%s\",verdict=\"%s\"} %" PRIu64 "\n", name,
                          metrics->series[i].sandbox, outcome_name(verdict),
                          metrics->series[i].events[event][verdict]);
}

static void put_bytes(const struct metrics *metrics, struct buffer *out)
{
    declare(out, "bytes_total", "counter", "Bytes of the requests and tunnels that have ended.");
    for (size_t i = 0; i < metrics->series_count; i++) {
        const struct series *series = &metrics->series[i];

        buffer_printf(out,
                      "egressd_bytes_total{sandbox=\"%s\",direction=\"up\"} %" PRIu64 "\n"
                      "egressd_bytes_total{sandbox=\"%s\",direction=\"down\"} %" PRIu64 "\n",
                      series->sandbox, series->bytes_up, series->sandbox, series->bytes_down);
    }
}

/* A model's name is printable, and so is quoted as in JSON. */
static void put_models(const struct metrics *metrics, const char *name, const char *key,
                       struct buffer *out)
{
    bool is_cost = strcmp(key, "nano_dollars") == 0;
    char cost[DOLLARS_TEXT_SIZE];
    const char *model;
    json_t *row;

    for (size_t i = 0; i < metrics->series_count; i++) {
        json_object_foreach (metrics->series[i].models, model, row) {
            json_int_t amount = json_integer_value(json_object_get(row, key));

            buffer_printf(out, "egressd_%s{sandbox=\"%s\",model=", name,
                          metrics->series[i].sandbox);
            text_json(out, slice_of(model));
            if (is_cost)
                buffer_printf(out, "} %s\n", dollars_format((uint64_t)amount, cost));
            else
                buffer_printf(out, ",kind=\"%s\"} %lld\n", key, amount);
        }
    }
}

static void put_spending(const struct metrics *metrics, struct buffer *out)
{
    static const char *const kinds[] = {"input", "output", "cache_read", "cache_write"};

    declare(out, "model_tokens_total", "counter",
            "Tokens of the requests to models that have ended.");
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        put_models(metrics, "model_tokens_total", kinds[i], out);
    declare(out, "model_cost_dollars_total", "counter", "What those requests cost.");
    put_models(metrics, "model_cost_dollars_total", "nano_dollars", out);
}

static void put_endings(const struct metrics *metrics, struct buffer *out)
{
    declare(out, "reasons_total", "counter", "Refusals and failures, by event and reason.");
    for (enum record_event event = EVENT_CONNECT; event <= EVENT_PACKET; event++)
        for (enum reason reason = REASON_NONE + 1; reason < REASON_COUNT; reason++)
            if (metrics->reasons[event][reason])
                buffer_printf(
                    out, "egressd_reasons_total{event=\"%s\",reason=\"%s\"} %" PRIu64 "\n",
                    event_name(event), reason_name(reason), metrics->reasons[event][reason]);
    declare(out, "responses_total", "counter", "Responses, by the class of their status.");
    for (int digit = 1; digit < STATUS_CLASSES; digit++)
        buffer_printf(out, "egressd_responses_total{class=\"%dxx\"} %" PRIu64 "\n", digit,
                      metrics->statuses[digit]);
}

static void put_durations(const struct metrics *metrics, struct buffer *out)
{
    const char *name = "request_duration_seconds";
    uint64_t count = 0;

    declare(out, name, "histogram", "From the head of a request to the end of its response.");
    for (size_t i = 0; i < COUNT_OF(bounds_ms); i++) {
        count += metrics->durations[i];
        buffer_printf(out, "egressd_%s_bucket{le=\"%g\"} %" PRIu64 "\n", name,
                      (double)bounds_ms[i] / 1000, count);
    }
    count += metrics->durations[COUNT_OF(bounds_ms)];
    buffer_printf(out, "egressd_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, count);
    buffer_printf(out, "egressd_%s_sum %.3f\n", name, (double)metrics->total_ms / 1000);
    buffer_printf(out, "egressd_%s_count %" PRIu64 "\n", name, count);
}

void metrics_format(const struct metrics *metrics, const struct log_figures *log,
                    struct buffer *out)
{
    put_verdicts(metrics, EVENT_CONNECT, "connections_total", "Destinations judged.", out);
    put_verdicts(metrics, EVENT_REQUEST, "requests_total", "HTTP requests that have ended.", out);
    put_verdicts(metrics, EVENT_DNS, "lookups_total", "DNS lookups from sandboxes.", out);
    put_verdicts(metrics, EVENT_PACKET, "packets_total", "Packets that a firewall rejected.", out);
    put_bytes(metrics, out);
    put_spending(metrics, out);
    put_endings(metrics, out);
    put_durations(metrics, out);
    put_single(out, "alerts_total", "counter", "Alerts raised.", metrics->alerts);
    put_single(out, "log_records_total", "counter", "Records taken for the log.", log->records);
    put_single(out, "log_merged_total", "counter", "Records merged into counts.", log->merged);
    put_single(out, "log_lost_total", "counter", "Records lost while the log could not be written.",
               log->lost);
    put_single(out, "log_writable", "gauge", "1 if the log can be written.", log->writable);
}

static bool is_label(const char *text)
{
    return sandbox_name_check(text, NULL);
}

/* Runs come and go, so only each resource's largest holder is named. */
static void put_largest_shares(json_t *shares, struct buffer *out)
{
    const char *resource, *sandbox;
    json_t *row, *used;

    declare(out, "share_largest", "gauge", "What the sandbox that holds the most of it holds.");
    json_object_foreach (shares, resource, row) {
        const char *largest = NULL;
        json_int_t most = 0;

        json_object_foreach (json_object_get(row, "sandboxes"), sandbox, used)
            if (json_integer_value(used) > most) {
                most = json_integer_value(used);
                largest = sandbox;
            }
        if (largest && is_label(resource) && is_label(largest))
            buffer_printf(out, "egressd_share_largest{resource=\"%s\",sandbox=\"%s\"} %lld\n",
                          resource, largest, most);
    }
}

void metrics_format_shares(json_t *shares, struct buffer *out)
{
    static const struct {
        const char *key, *name, *type, *help;
    } columns[] = {
        {"size", "share_pool_size", "gauge", "The size of a resource that sandboxes share."},
        {"used", "share_pool_used", "gauge", "How much of it is in use."},
        {"shortages", "share_shortages_total", "counter", "Times that a share of it ran out."},
    };
    const char *resource;
    json_t *row;

    for (size_t i = 0; i < COUNT_OF(columns); i++) {
        declare(out, columns[i].name, columns[i].type, columns[i].help);
        json_object_foreach (shares, resource, row)
            if (is_label(resource))
                buffer_printf(out, "egressd_%s{resource=\"%s\"} %lld\n", columns[i].name, resource,
                              json_integer_value(json_object_get(row, columns[i].key)));
    }
    put_largest_shares(shares, out);
}
