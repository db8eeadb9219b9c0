#include "proxy/supervisor/alerts/alerts.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/units.h"
#include "log/actions.h"
#include "proxy/supervisor/alerts/seen_hosts.h"
#include "proxy/supervisor/alerts/usage_alerts.h"

enum { POLL_MS = 1000, POLL_MS_PER_SANDBOX = 5, LAST_CALLS_MS = 2000 };

/* What one alert knows about one sandbox. */
struct subject {
    char *name;
    struct usage_alert usage_alert;
    int64_t burst_ms; /* when the present count of denials began */
    uint64_t denials[EVENT_COUNT];
    bool burst_raised;
};

struct active_alert {
    struct alert alert;
    struct outbox *outbox;
    struct seen_hosts hosts;
    struct table subjects;
};

struct alerts {
    struct outbox_shared post;
    struct ancestor_cache *ancestor_cache;
    const char *policy_file;
    struct active_alert *active_alerts[ALERTS_MAX];
    size_t count;
    struct timer poll;
    bool closing;
};

static void subject_free(void *value)
{
    struct subject *subject = value;

    usage_alert_clear(&subject->usage_alert);
    free(subject->name);
    free(subject);
}

static struct subject *find_subject(struct active_alert *active, struct slice sandbox)
{
    struct subject *subject = table_get(&active->subjects, sandbox);

    if (subject)
        return subject;
    if (active->subjects.count > SANDBOXES_MAX)
        table_free(&active->subjects, subject_free);
    subject = xcalloc(1, sizeof(*subject));
    subject->name = slice_dup(sandbox);
    subject->usage_alert.sandbox = subject->name;

    struct subject *replaced = table_put(&active->subjects, slice_of(subject->name), subject);

    if (replaced) /* the name had a NUL in it */
        subject_free(replaced);
    return subject;
}

static bool covers(const struct alerts *alerts, const struct active_alert *active,
                   struct slice sandbox)
{
    return !active->alert.sandbox[0] ||
           ancestors_includes(ancestors_of(alerts->ancestor_cache, sandbox), active->alert.sandbox);
}

static void observe_pending(struct active_alert *active, const struct record *record)
{
    struct buffer actions = {0};

    record_describe_actions(record, &actions);
    outbox_add(active->outbox, record->sandbox, record->host,
               "%.*s%s%.*s %.*s%.*s waits for approval; see `egressctl pending`",
               SLICE_ARGS(slice_take(buffer_slice(&actions), RECORD_WORD_MAX)),
               buffer_length(&actions) ? ": " : "", SLICE_ARGS(record->method),
               SLICE_ARGS(record->host), SLICE_ARGS(slice_take(record->path, RECORD_WORD_MAX)));
    buffer_free(&actions);
}

static void observe_host(struct active_alert *active, const struct record *record)
{
    bool refused = record->verdict == OUTCOME_BLOCK;

    if (record->host.length && seen_hosts_add(&active->hosts, record->host, refused))
        outbox_add(active->outbox, record->sandbox, record->host, "new host %.*s (%s)",
                   SLICE_ARGS(record->host), refused ? "blocked" : "allowed");
}

static void observe_denial(struct active_alert *active, const struct record *record, int64_t now_ms)
{
    struct subject *subject = find_subject(active, record->sandbox);
    char within[DURATION_TEXT_SIZE];

    if (subject->burst_ms == 0 || now_ms - subject->burst_ms >= active->alert.within_ms) {
        memset(subject->denials, 0, sizeof(subject->denials));
        subject->burst_ms = now_ms;
        subject->burst_raised = false;
    }
    /* One attempt can be refused as a lookup, a connection and a request, so each counts apart. */
    subject->denials[record->event] += record_weight(record);
    if (subject->burst_raised || subject->denials[record->event] < active->alert.count)
        return;
    subject->burst_raised = true;
    outbox_add(active->outbox, record->sandbox, record->host,
               "%" PRIu64 " denials within %s; the last: %.*s (%s)", active->alert.count,
               duration_format(active->alert.within_ms, within), SLICE_ARGS(record->host),
               reason_name(record->reason));
}

static void observe_refusal(struct active_alert *active, const struct record *record)
{
    struct usage_alert *usage_alert = &find_subject(active, record->sandbox)->usage_alert;

    if (!usage_alert->refusal)
        usage_alert->refusal = slice_dup(record->detail.length ? record->detail : record->host);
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
        struct active_alert *active = alerts->active_alerts[i];
        enum alert_kind kind = active->alert.kind;

        if (!concerns(kind, record) || !covers(alerts, active, record->sandbox))
            continue;
        if (kind == ALERT_NEW_HOST)
            observe_host(active, record);
        else if (kind == ALERT_DENIALS)
            observe_denial(active, record, loop_now_ms(alerts->post.loop));
        else if (kind == ALERT_BUDGET)
            observe_refusal(active, record);
        else
            observe_pending(active, record);
    }
}

static bool reads_usage(const struct active_alert *active)
{
    return active->alert.kind == ALERT_VOLUME || active->alert.kind == ALERT_BUDGET;
}

/* Sandboxes that are gone are forgotten. `baseline` is for a new alert, to which what was moved
 * before does not count. */
static void check_active_alert(struct alerts *alerts, struct active_alert *active,
                               const struct sandbox_list *sandboxes, bool baseline)
{
    const struct state *state = alerts->ancestor_cache->state;
    struct table present = {0};

    for (size_t i = 0; i < sandboxes->count; i++) {
        struct slice name = slice_of(sandboxes->names[i]);

        if (!covers(alerts, active, name))
            continue;

        struct subject *subject = find_subject(active, name);

        if (slice_equals(name, SLICE(DEFAULT_SANDBOX)))
            subject->usage_alert.policy_file = alerts->policy_file;
        table_remove(&active->subjects, name);
        table_put(&present, slice_of(subject->name), subject);
        if (active->alert.kind == ALERT_BUDGET)
            usage_alert_check_budgets(&subject->usage_alert, state, active->outbox);
        else
            usage_alert_check_volume(&subject->usage_alert, state, &active->alert,
                                     loop_now_ms(alerts->post.loop),
                                     baseline ? NULL : active->outbox);
    }
    table_free(&active->subjects, subject_free);
    active->subjects = present;
}

/* Checks `fresh` alone, if it is given. */
static void check_usage(struct alerts *alerts, struct active_alert *fresh)
{
    struct sandbox_list sandboxes = {0};

    for (size_t i = 0; i < alerts->count; i++) {
        struct active_alert *active = alerts->active_alerts[i];

        if (!reads_usage(active) || (fresh && active != fresh))
            continue;
        if (sandboxes.count || sandbox_list(alerts->ancestor_cache->state, &sandboxes, NULL))
            check_active_alert(alerts, active, &sandboxes, fresh != NULL);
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

static void active_alert_free(struct active_alert *active)
{
    outbox_flush(active->outbox);
    outbox_free(active->outbox);
    seen_hosts_free(&active->hosts);
    table_free(&active->subjects, subject_free);
    free(active);
}

static struct active_alert *active_alert_new(struct alerts *alerts, const struct alert *alert,
                                             struct diag *diag)
{
    struct active_alert *active = xmalloc(sizeof(*active));

    *active = (struct active_alert){.alert = *alert, .hosts.fd = -1};
    active->outbox = outbox_new(&alerts->post, &active->alert);
    if (alert->kind != ALERT_NEW_HOST ||
        seen_hosts_load(&active->hosts, alerts->ancestor_cache->state, alert, diag))
        return active;
    active_alert_free(active);
    return NULL;
}

static bool is_among(const struct active_alert *active, struct active_alert *const *active_alerts,
                     size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (active_alerts[i] == active)
            return true;
    return false;
}

static void free_all_but(struct active_alert **active_alerts, size_t count,
                         struct active_alert *const *kept, size_t kept_count)
{
    for (size_t i = 0; i < count; i++)
        if (!is_among(active_alerts[i], kept, kept_count))
            active_alert_free(active_alerts[i]);
}

static struct active_alert *find_active_alert(const struct alerts *alerts,
                                              const struct alert *alert)
{
    for (size_t i = 0; i < alerts->count; i++)
        if (alerts->active_alerts[i]->alert.id == alert->id &&
            alert_is_like(&alerts->active_alerts[i]->alert, alert))
            return alerts->active_alerts[i];
    return NULL;
}

bool alerts_load(struct alerts *alerts, struct diag *diag)
{
    struct active_alert *next[ALERTS_MAX] = {0};
    bool fresh[ALERTS_MAX] = {0};
    struct alert_list list;
    size_t count = 0;
    bool loaded = alert_list_read(alerts->ancestor_cache->state, &list, diag);

    while (loaded && count < list.count) {
        struct active_alert *kept = find_active_alert(alerts, &list.items[count]);

        fresh[count] = !kept;
        next[count] = kept ? kept : active_alert_new(alerts, &list.items[count], diag);
        loaded = next[count] != NULL;
        count += loaded;
    }
    alert_list_free(&list);
    if (!loaded) {
        free_all_but(next, count, alerts->active_alerts, alerts->count);
        return false;
    }
    free_all_but(alerts->active_alerts, alerts->count, next, count);
    for (alerts->count = 0; alerts->count < count; alerts->count++)
        alerts->active_alerts[alerts->count] = next[alerts->count];
    for (size_t i = 0; i < count; i++)
        if (fresh[i])
            check_usage(alerts, next[i]);
    return true;
}

struct alerts *alerts_new(struct loop *loop, struct ancestor_cache *ancestor_cache,
                          const struct settings *settings, alert_writer *write, void *context)
{
    struct alerts *alerts = xcalloc(1, sizeof(*alerts));

    alerts->post = (struct outbox_shared){loop, settings, write, context};
    alerts->ancestor_cache = ancestor_cache;
    timer_init(&alerts->poll, loop, poll_time_came);
    return alerts;
}

void alerts_close(struct alerts *alerts)
{
    /* A daemon that was started for one run ends with it, often right after an alert. */
    alerts->closing = true;
    timer_set(&alerts->poll, LAST_CALLS_MS);
    for (size_t i = 0; i < alerts->count; i++)
        outbox_flush(alerts->active_alerts[i]->outbox);
    for (size_t i = 0; i < alerts->count; i++)
        while (alerts->closing && outbox_is_busy(alerts->active_alerts[i]->outbox))
            loop_turn(alerts->post.loop, true);
    timer_stop(&alerts->poll);
    free_all_but(alerts->active_alerts, alerts->count, NULL, 0);
    free(alerts);
}
