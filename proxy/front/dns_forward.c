#include "proxy/front/dns_forward.h"

#include <stdlib.h>

#include "common/clock.h"
#include "proxy/sandbox/budget.h"

enum { TTL_SECONDS = 30 };

struct forwarded {
    struct worker *worker;
    uint64_t sandbox_id;
    struct dns_asker asker;
    struct dns_query query;
    struct log_queue_wait record_wait;
    LIST_ENTRY(forwarded) link; /* while it waits for its record */
    char question[];            /* of `query` */
};

static _Thread_local LIST_HEAD(, forwarded) unrecorded;

/* The port whose limits count, or 0 if the question may not be asked. */
static uint16_t port_for(const struct sandbox *sandbox, const struct host *name)
{
    return sandbox && !sandbox->paused_by
               ? judge_name_tcp_port(&sandbox->rules, name, clock_wall_ms())
               : 0;
}

bool dns_forward_applies(const struct sandbox *sandbox, const struct dns_query *query)
{
    return query->wants_records && port_for(sandbox, &query->name);
}

/* The question counts as a request. */
static bool charge(const struct sandbox *sandbox, const struct host *name, enum direction direction,
                   size_t size, struct refusal *refusal)
{
    struct meter meter = {0};

    meter_bind(&meter, sandbox, name, NULL, port_for(sandbox, name));

    bool charged = (direction == DOWNLOAD || meter_admit(&meter, size, refusal)) &&
                   meter_take_all(&meter, direction, size, refusal);

    meter_release(&meter);
    return charged;
}

bool dns_forward_admit(struct worker *worker, const struct sandbox *sandbox,
                       const struct dns_query *query, struct refusal *refusal)
{
    struct share *share = shares_of(worker->shares, sandbox);

    if (!log_queue_is_available(worker->log_queue))
        return refusal_set(refusal, REASON_LOG_UNAVAILABLE, "the audit log cannot be written");
    if (!log_queue_has_room(worker->log_queue, share))
        return refusal_set(refusal, REASON_OVERLOADED,
                           "the sandbox is ahead of its share of the log");
    return shares_take(share, RESOURCE_LOOKUPS, 0, refusal) &&
           charge(sandbox, &query->name, UPLOAD, query->name.length, refusal);
}

/* NULL if the policy has changed, and no longer lets it ask. */
static const struct sandbox *sandbox_of(const struct forwarded *forwarded)
{
    const struct sandbox *sandbox =
        snapshot_sandbox(forwarded->worker->snapshot, forwarded->sandbox_id);

    return port_for(sandbox, &forwarded->query.name) ? sandbox : NULL;
}

static void send_reply(struct forwarded *forwarded, bool answered, struct slice records)
{
    const struct sandbox *sandbox = sandbox_of(forwarded);
    struct dns_reply reply = {.code = DNS_SERVER_FAILURE};
    struct buffer message = {0};
    struct refusal refusal;

    if (answered && sandbox &&
        charge(sandbox, &forwarded->query.name, DOWNLOAD, records.length, &refusal))
        reply = (struct dns_reply){.ttl_seconds = TTL_SECONDS,
                                   .records = records,
                                   .size_limit = forwarded->asker.size_limit};
    dns_write_reply(&message, &forwarded->query, &reply);
    forwarded->asker.send(forwarded->worker, &forwarded->asker, buffer_slice(&message));
    buffer_free(&message);
}

/* A client that gets no reply asks again. */
static void on_answer(void *owner, enum records_result result, struct slice records)
{
    if (result != RECORDS_INTERRUPTED)
        send_reply(owner, result == RECORDS_ANSWERED, records);
    free(owner);
}

static void on_recorded(struct log_queue_wait *wait, bool written)
{
    struct forwarded *forwarded = CONTAINER_OF(wait, struct forwarded, record_wait);
    struct worker *worker = forwarded->worker;
    const struct sandbox *sandbox = sandbox_of(forwarded);

    LIST_REMOVE(forwarded, link);
    if (written && sandbox)
        resolver_ask_records(worker->resolver, shares_of(worker->shares, sandbox),
                             &forwarded->query.name, forwarded->query.type, on_answer, forwarded);
    else
        on_answer(forwarded, RECORDS_FAILED, SLICE(""));
}

void dns_forward_start(struct worker *worker, const struct sandbox *sandbox,
                       const struct dns_asker *asker, const struct dns_query *query,
                       uint64_t ticket)
{
    struct forwarded *forwarded = xmalloc(sizeof(*forwarded) + query->question.length);

    *forwarded = (struct forwarded){.worker = worker,
                                    .sandbox_id = sandbox->id,
                                    .asker = *asker,
                                    .query = *query,
                                    .record_wait.done = on_recorded};
    forwarded->query.question.data =
        memcpy(forwarded->question, query->question.data, query->question.length);
    LIST_INSERT_HEAD(&unrecorded, forwarded, link);
    log_queue_await(worker->log_queue, ticket, &forwarded->record_wait);
}

void dns_forward_stop(struct worker *worker)
{
    for (struct forwarded *next, *each = LIST_FIRST(&unrecorded); each; each = next) {
        next = LIST_NEXT(each, link);
        if (each->worker != worker)
            continue;
        log_queue_cancel(worker->log_queue, &each->record_wait);
        LIST_REMOVE(each, link);
        free(each);
    }
}
