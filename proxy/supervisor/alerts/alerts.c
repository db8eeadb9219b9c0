#include "proxy/supervisor/alerts/alerts.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/units.h"
#include "proxy/supervisor/alerts/seen_hosts.h"
#include "proxy/supervisor/alerts/usage_alerts.h"

enum { POLL_MS = 1000, POLL_MS_PER_SANDBOX = 5, LAST_CALLS_MS = 2000 };

/* What one alert knows about one sandbox. */
struct subject {
    char *name;
    struct gauge gauge;
    int64_t burst_ms; /* when the present count of denials began */
    uint64_t denials[EVENT_COUNT];
    bool burst_raised;
};

struct watch {
    struct alert alert;
    struct outbox *outbox;
    struct seen_hosts hosts;
    struct table subjects;
};

struct alerts {
    struct post post;
    struct lineages *lineages;
    const char *policy_file;
    struct watch *watches[ALERTS_MAX];
    size_t count;
    struct timer poll;
    bool closing;
};

static void subject_free(void *value)
{
    struct subject *subject = value;

    gauge_clear(&subject->gauge);
    free(subject->name);
    free(subject);
}

static struct subject *find_subject(struct watch *watch, struct slice sandbox)
{
    struct subject *subject = table_get(&watch->subjects, sandbox);

    if (subject)
        return subject;
    if (watch->subjects.count > SANDBOXES_MAX)
        table_free(&watch->subjects, subject_free);
    subject = xcalloc(1, sizeof(*subject));
    subject->name = slice_dup(sandbox);
    subject->gauge.sandbox = subject->name;

    struct subject *replaced = table_put(&watch->subjects, slice_of(subject->name), subject);

    if (replaced) /* the name had a NUL in it */
        subject_free(replaced);
    return subject;
}

static bool covers(const struct alerts *alerts, const struct watch *watch, struct slice sandbox)
{
    return !watch->alert.sandbox[0] ||
           lineage_includes(lineage_of(alerts->lineages, sandbox), watch->alert.sandbox);
}

static void observe_host(struct watch *watch, const struct record *record)
{
    bool refused = record->verdict == OUTCOME_BLOCK;

    if (record->host.length && seen_hosts_add(&watch->hosts, record->host, refused))
        outbox_add(watch->outbox, record->sandbox, record->host, "new host %.*s (%s)",
                   SLICE_ARGS(record->host), refused ? "blocked" : "allowed");
}

static void observe_denial(struct watch *watch, const struct record *record, int64_t now_ms)
{
    struct subject *subject = find_subject(watch, record->sandbox);
    char within[DURATION_TEXT_SIZE];

    if (subject->burst_ms == 0 || now_ms - subject->burst_ms >= watch->alert.within_ms) {
        memset(subject->denials, 0, sizeof(subject->denials));
        subject->burst_ms = now_ms;
        subject->burst_raised = false;
    }
    /* One attempt can be refused as a lookup, a connection and a request, so each counts apart. */
    subject->denials[record->event] += record_weight(record);
    if (subject->burst_raised || subject->denials[record->event] < watch->alert.count)
        return;
    subject->burst_raised = true;
    outbox_add(watch->outbox, record->sandbox, record->host,
               "%" PRIu64 " denials within %s; the last: %.*s (%s)", watch->alert.count,
               duration_format(watch->alert.within_ms, within), SLICE_ARGS(record->host),
               reason_name(record->reason));
}

static void observe_refusal(struct watch *watch, const struct record *record)
{
    struct gauge *gauge = &find_subject(watch, record->sandbox)->gauge;

    if (!gauge->refusal)
        gauge->refusal = slice_dup(record->detail.length ? record->detail : record->host);
}

static bool concerns(enum alert_kind kind, const struct record *record)
{
    bool traffic = record->event <= EVENT_PACKET && record->event != EVENT_CLOSE;

    switch (kind) {
    case ALERT_NEW_HOST:
        return traffic;
    case ALERT_DENIALS:
        return traffic && record->verdict == OUTCOME_BLOCK;
    case ALERT_BUDGET:
        return record->reason == REASON_BUDGET_EXHAUSTED;
    case ALERT_APPROVAL:
        return record->event == EVENT_APPROVAL && slice_equals(record->kind, SLICE("pending"));
    default:
        return false;
    }
}

void alerts_observe(struct alerts *alerts, const struct record *record)
{
    for (size_t i = 0; i < alerts->count; i++) {
        struct watch *watch = alerts->watches[i];
        enum alert_kind kind = watch->alert.kind;

        if (!concerns(kind, record) || !covers(alerts, watch, record->sandbox))
            continue;
        if (kind == ALERT_NEW_HOST)
            observe_host(watch, record);
        else if (kind == ALERT_DENIALS)
            observe_denial(watch, record, loop_now_ms(alerts->post.loop));
        else if (kind == ALERT_BUDGET)
            observe_refusal(watch, record);
        else
            outbox_add(watch->outbox, record->sandbox, record->host,
                       "%.*s %.*s%.*s waits for approval; see `egressctl pending`",
                       SLICE_ARGS(record->method), SLICE_ARGS(record->host),
                       SLICE_ARGS(slice_take(record->path, RECORD_WORD_MAX)));
    }
}

static bool reads_usage(const struct watch *watch)
{
    return watch->alert.kind == ALERT_VOLUME || watch->alert.kind == ALERT_BUDGET;
}

/* Sandboxes that are gone are forgotten. `baseline` is for a new alert, to which what was moved
 * before does not count. */
static void check_watch(struct alerts *alerts, struct watch *watch,
                        const struct sandbox_list *sandboxes, bool baseline)
{
    const struct state *state = alerts->lineages->state;
    struct table present = {0};

    for (size_t i = 0; i < sandboxes->count; i++) {
        struct slice name = slice_of(sandboxes->names[i]);

        if (!covers(alerts, watch, name))
            continue;

        struct subject *subject = find_subject(watch, name);

        if (slice_equals(name, SLICE(DEFAULT_SANDBOX)))
            subject->gauge.policy_file = alerts->policy_file;
        table_remove(&watch->subjects, name);
        table_put(&present, slice_of(subject->name), subject);
        if (watch->alert.kind == ALERT_BUDGET)
            gauge_check_budgets(&subject->gauge, state, watch->outbox);
        else
            gauge_check_volume(&subject->gauge, state, &watch->alert,
                               loop_now_ms(alerts->post.loop), baseline ? NULL : watch->outbox);
    }
    table_free(&watch->subjects, subject_free);
    watch->subjects = present;
}

/* Checks `fresh` alone, if it is given. */
static void check_usage(struct alerts *alerts, struct watch *fresh)
{
    struct sandbox_list sandboxes = {0};

    for (size_t i = 0; i < alerts->count; i++) {
        struct watch *watch = alerts->watches[i];

        if (!reads_usage(watch) || (fresh && watch != fresh))
            continue;
        if (sandboxes.count || sandbox_list(alerts->lineages->state, &sandboxes, NULL))
            check_watch(alerts, watch, &sandboxes, fresh != NULL);
        if (alerts->poll.due_ms == 0)
            timer_set(&alerts->poll, POLL_MS + POLL_MS_PER_SANDBOX * (int64_t)sandboxes.count);
    }
    sandbox_list_free(&sandboxes);
}

void alerts_use_policy_file(struct alerts *alerts, const char *path)
{
    alerts->policy_file = path;
}

void alerts_check_usage(struct alerts *alerts)
{
    check_usage(alerts, NULL);
}

static void poll_time_came(struct timer *timer)
{
    struct alerts *alerts = CONTAINER_OF(timer, struct alerts, poll);

    if (alerts->closing)
        alerts->closing = false;
    else
        check_usage(alerts, NULL);
}

static void watch_free(struct watch *watch)
{
    outbox_flush(watch->outbox);
    outbox_free(watch->outbox);
    seen_hosts_free(&watch->hosts);
    table_free(&watch->subjects, subject_free);
    free(watch);
}

static struct watch *watch_new(struct alerts *alerts, const struct alert *alert, struct diag *diag)
{
    struct watch *watch = xmalloc(sizeof(*watch));

    *watch = (struct watch){.alert = *alert, .hosts.fd = -1};
    watch->outbox = outbox_new(&alerts->post, &watch->alert);
    if (alert->webhook[0])
        webhooks_prepare(alerts->post.webhooks);
    if (alert->kind != ALERT_NEW_HOST ||
        seen_hosts_load(&watch->hosts, alerts->lineages->state, alert, diag))
        return watch;
    watch_free(watch);
    return NULL;
}

static bool is_among(const struct watch *watch, struct watch *const *watches, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (watches[i] == watch)
            return true;
    return false;
}

static void free_all_but(struct watch **watches, size_t count, struct watch *const *kept,
                         size_t kept_count)
{
    for (size_t i = 0; i < count; i++)
        if (!is_among(watches[i], kept, kept_count))
            watch_free(watches[i]);
}

static struct watch *find_watch(const struct alerts *alerts, const struct alert *alert)
{
    for (size_t i = 0; i < alerts->count; i++)
        if (alerts->watches[i]->alert.id == alert->id &&
            alert_is_like(&alerts->watches[i]->alert, alert))
            return alerts->watches[i];
    return NULL;
}

bool alerts_load(struct alerts *alerts, struct diag *diag)
{
    struct watch *next[ALERTS_MAX] = {0};
    bool fresh[ALERTS_MAX] = {0};
    struct alert_list list;
    size_t count = 0;
    bool loaded = alert_list_read(alerts->lineages->state, &list, diag);

    while (loaded && count < list.count) {
        struct watch *kept = find_watch(alerts, &list.items[count]);

        fresh[count] = !kept;
        next[count] = kept ? kept : watch_new(alerts, &list.items[count], diag);
        loaded = next[count] != NULL;
        count += loaded;
    }
    alert_list_free(&list);
    if (!loaded) {
        free_all_but(next, count, alerts->watches, alerts->count);
        return false;
    }
    free_all_but(alerts->watches, alerts->count, next, count);
    for (alerts->count = 0; alerts->count < count; alerts->count++)
        alerts->watches[alerts->count] = next[alerts->count];
    for (size_t i = 0; i < count; i++)
        if (fresh[i])
            check_usage(alerts, next[i]);
    return true;
}

struct alerts *alerts_new(struct loop *loop, struct lineages *lineages,
                          const struct settings *settings, alert_writer *write, void *context)
{
    struct alerts *alerts = xcalloc(1, sizeof(*alerts));

    alerts->post = (struct post){loop, webhooks_new(loop, settings), write, context};
    alerts->lineages = lineages;
    timer_init(&alerts->poll, loop, poll_time_came);
    return alerts;
}

void alerts_close(struct alerts *alerts)
{
    /* A daemon that was started for one run ends with it, often right after an alert. */
    alerts->closing = true;
    timer_set(&alerts->poll, LAST_CALLS_MS);
    for (size_t i = 0; i < alerts->count; i++)
        outbox_flush(alerts->watches[i]->outbox);
    for (size_t i = 0; i < alerts->count; i++)
        while (alerts->closing && outbox_is_busy(alerts->watches[i]->outbox))
            loop_turn(alerts->post.loop, true);
    timer_stop(&alerts->poll);
    free_all_but(alerts->watches, alerts->count, NULL, 0);
    webhooks_free(alerts->post.webhooks);
    free(alerts);
}
