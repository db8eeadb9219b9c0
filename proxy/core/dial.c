#include "proxy/core/dial.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/units.h"
#include "proxy/core/advice.h"
#include "proxy/core/gate.h"
#include "proxy/core/parent_proxy.h"
#include "proxy/io/happy_eyeballs.h"
#include "rules/rule.h"

struct dialer {
    struct flow *flow;
    struct dial_order order;
    const struct parent_proxy *parent; /* NULL to go directly */
    struct lookup lookup, parent_lookup;
    size_t next_domain;  /* of resolv.conf's search list */
    bool skipped_domain; /* because the rules do not allow the name in it */
    size_t next_target;  /* of `lookup`, for a parent, which is given them one at a time */
    struct happy_eyeballs attempts;
    struct stream *stream;
    enum { REACHING_PARENT, ASKING_PARENT, SECURING_ORIGIN } stage;
    size_t scanned;
    struct timer timer;

    /* Of the first address that was denied. */
    struct address vetoed;
    struct verdict address_verdict;
    struct refusal address_refusal;
};

static void reach_parent(struct dialer *dialer);

void dial_cancel(struct dialer *dialer)
{
    if (!dialer)
        return;
    resolver_cancel(dialer->flow->worker->resolver, &dialer->lookup);
    resolver_cancel(dialer->flow->worker->resolver, &dialer->parent_lookup);
    happy_eyeballs_cancel(&dialer->attempts);
    timer_stop(&dialer->timer);
    if (dialer->stream)
        stream_close(dialer->stream, CLOSE_DROP);
    free(dialer);
}

/* Succeeds unless the flow has closed. */
static void conclude(struct dialer *dialer, bool forwarding)
{
    struct dial_order order = dialer->order;
    struct dial_result result = {dialer->stream, forwarding};
    bool succeeded = !dialer->flow->closed;

    if (succeeded) {
        stream_pause(dialer->stream);
        dialer->stream = NULL;
    }
    dial_cancel(dialer);
    order.done(order.owner, succeeded ? &result : NULL);
}

static void fail(struct dialer *dialer, enum reason reason, enum cause cause, const char *what,
                 const char *why)
{
    struct flow *flow = dialer->flow;
    char authority[AUTHORITY_TEXT_SIZE];

    if (flow->closed)
        return;
    flow_abort(flow, reason, "%s %s: %s", what,
               authority_format(&flow->destination.host, flow->destination.port, authority), why);
    flow->refusal.cause = cause;
}

static void give_up(struct dialer *dialer, enum reason reason, enum cause cause, const char *what,
                    const char *why)
{
    fail(dialer, reason, cause, what, why);
    conclude(dialer, false);
}

static void give_up_unresolved(struct dialer *dialer, const char *what, const struct lookup *lookup)
{
    bool is_short = dialer->skipped_domain && !strchr(dialer->flow->destination.host.text, '.');
    char why[256];

    snprintf(why, sizeof(why), "%s%s", lookup->error,
             is_short ? "; a search domain is tried only if a rule spells out the short name, and "
                        "the full name is allowed too"
                      : "");
    give_up(dialer, lookup->overloaded ? REASON_OVERLOADED : REASON_DNS_FAILED,
            lookup->timed_out ? CAUSE_DNS_TIMEOUT : CAUSE_NONE, what, why);
}

static bool may_reach(struct dialer *dialer, const struct address *address)
{
    struct verdict verdict;
    struct refusal refusal;

    if (dialer->flow->closed)
        return false;
    if (flow_may_reach(dialer->flow, address, &verdict, &refusal))
        return true;
    if (dialer->address_refusal.reason == REASON_NONE) {
        dialer->address_verdict = verdict;
        dialer->address_refusal = refusal;
        dialer->vetoed = *address;
    }
    return false;
}

static void give_up_vetoed(struct dialer *dialer)
{
    if (!dialer->flow->closed) {
        dialer->flow->verdict = dialer->address_verdict;
        dialer->flow->address = dialer->vetoed;
    }
    flow_fail(dialer->flow, &dialer->address_refusal);
    conclude(dialer, false);
}

/* The stream now leads to the origin. */
static void secure_origin(struct dialer *dialer)
{
    const struct flow *flow = dialer->flow;

    dialer->stage = SECURING_ORIGIN;
    if (dialer->order.tls && !flow->closed)
        stream_start_tls(dialer->stream, tls_connect(flow->worker->tls, &flow->destination.host,
                                                     dialer->order.offer, dialer->order.session));
    else
        conclude(dialer, false);
}

static void ask_parent(struct dialer *dialer)
{
    struct flow *flow = dialer->flow;
    struct host target = flow->destination.host;

    /* A URL cannot carry a checked address beside the name, so only a parent that resolves gets
     * one. */
    if (flow->closed || (dialer->order.may_forward && !dialer->lookup.count)) {
        conclude(dialer, true);
        return;
    }
    if (dialer->lookup.count)
        host_from_address(&flow->address, &target);
    dialer->stage = ASKING_PARENT;
    dialer->scanned = 0;
    parent_write_connect(dialer->stream, dialer->parent, &target, flow->destination.port);
}

/* Picks the next checked address to hand to the parent. */
static bool choose_target(struct dialer *dialer)
{
    while (dialer->next_target < dialer->lookup.count) {
        const struct address *address = &dialer->lookup.addresses[dialer->next_target++];

        if (may_reach(dialer, address)) {
            dialer->flow->address = *address;
            return true;
        }
    }
    return false;
}

static size_t on_data(struct stream *stream, struct slice bytes)
{
    struct dialer *dialer = stream->owner;
    struct parent_answer answer = parent_read_answer(bytes, &dialer->scanned);

    if (answer.state == PARSE_DONE) {
        secure_origin(dialer);
    } else if (answer.state == PARSE_ERROR && answer.status >= 500 && choose_target(dialer)) {
        stream_close(stream, CLOSE_DROP);
        dialer->stream = NULL;
        reach_parent(dialer);
    } else if (answer.state == PARSE_ERROR) {
        bool needs_url =
            dialer->order.may_forward && (answer.status == 403 || answer.status == 405);
        char why[sizeof(answer.problem) + 128];

        snprintf(why, sizeof(why), "%s%s", answer.problem,
                 needs_url ? "; if it takes http:// only as whole URLs, set upstream_resolves to "
                             "true in egressd.json"
                           : "");
        give_up(dialer, REASON_CONNECT_FAILED, CAUSE_NONE,
                "the upstream proxy would not connect to", why);
    }
    return answer.length;
}

static void on_secured(struct stream *stream)
{
    struct dialer *dialer = stream->owner;

    if (dialer->stage == REACHING_PARENT)
        ask_parent(dialer);
    else
        conclude(dialer, false);
}

static void on_ended(struct stream *stream)
{
    struct dialer *dialer = stream->owner;
    char problem[TLS_PROBLEM_SIZE];
    const char *distrust = stream->ssl ? tls_certificate_problem(stream->ssl, problem) : NULL;

    if (dialer->stage != SECURING_ORIGIN) {
        fail(dialer, REASON_CONNECT_FAILED, CAUSE_NONE, "the upstream proxy failed on the way to",
             distrust ? distrust : stream->error);
    } else if (distrust) {
        fail(dialer, REASON_ORIGIN_CERTIFICATE, CAUSE_NONE, "cannot trust the certificate of",
             distrust);
    } else {
        fail(dialer, REASON_CONNECT_FAILED, CAUSE_TLS_FAILED, "no TLS handshake with",
             stream->error);
        advice_for_tls_failure(dialer->flow, stream);
    }
    conclude(dialer, false);
}

static bool may_try(struct happy_eyeballs *attempts, const struct address *address)
{
    struct dialer *dialer = CONTAINER_OF(attempts, struct dialer, attempts);

    return dialer->parent ? !dialer->flow->closed : may_reach(dialer, address);
}

static void on_attempts_done(struct happy_eyeballs *attempts, int fd, const struct address *address)
{
    static const struct stream_handler handler = {
        .data = on_data, .ended = on_ended, .secured = on_secured};
    struct dialer *dialer = CONTAINER_OF(attempts, struct dialer, attempts);
    struct refusal refusal;

    if (fd < 0 && (attempts->error == EMFILE || attempts->error == ENFILE)) {
        shares_refuse(attempts->share, RESOURCE_DESCRIPTORS, &refusal);
        flow_fail(dialer->flow, &refusal);
    }
    if (fd < 0 && attempts->error) {
        give_up(dialer, REASON_CONNECT_FAILED,
                dialer->parent ? CAUSE_NONE : cause_of_connect_error(attempts->error),
                dialer->parent ? "cannot reach the upstream proxy for" : "cannot connect to",
                strerrordesc_np(attempts->error));
        return;
    }
    if (fd >= 0)
        dialer->stream = stream_new(dialer->flow->worker->io, attempts->share, fd);
    /* The policy may have changed while the connection was being made. */
    if (fd < 0 || !may_try(attempts, address)) {
        give_up_vetoed(dialer);
        return;
    }
    stream_give(dialer->stream, &handler, dialer);
    if (!dialer->parent) {
        dialer->flow->address = *address;
        secure_origin(dialer);
    } else if (dialer->parent->tls) {
        stream_start_outer_tls(
            dialer->stream,
            tls_connect(dialer->flow->worker->tls, &dialer->parent->host, ALPN_HTTP1, NULL));
    } else {
        ask_parent(dialer);
    }
}

static void connect_to(struct dialer *dialer, const struct lookup *lookup, uint16_t port)
{
    struct worker *worker = dialer->flow->worker;

    timer_set(&dialer->timer, worker->settings->timeouts.connect_ms);
    happy_eyeballs_start(&dialer->attempts, worker->loop, lookup->addresses, lookup->count, port);
}

static void on_parent_resolved(struct lookup *lookup)
{
    struct dialer *dialer = CONTAINER_OF(lookup, struct dialer, parent_lookup);

    if (lookup->count)
        connect_to(dialer, lookup, dialer->parent->port);
    else
        give_up_unresolved(dialer, "cannot resolve the upstream proxy for", lookup);
}

static void reach_parent(struct dialer *dialer)
{
    dialer->stage = REACHING_PARENT;
    dialer->parent_lookup = (struct lookup){.done = on_parent_resolved};
    resolver_lookup(dialer->flow->worker->resolver, dialer->attempts.share, &dialer->parent->host,
                    &dialer->parent_lookup);
}

static void note_exact_name(const struct rule *rule, void *listed)
{
    *(bool *)listed |= rule->pattern->kind == PATTERN_NAME;
}

static bool is_spelled_out(const struct flow *flow, const struct host *name)
{
    bool listed = false;

    for (const struct ruleset *rules = &flow->client->sandbox->rules; rules && !listed;
         rules = rules->parent)
        policy_visit(rules->policy, name, note_exact_name, &listed);
    return listed;
}

/* A name that the sandbox could make up carries data to the name servers of its domain. */
static bool charge_for_name(struct flow *flow, const struct host *name)
{
    if (host_is_address(name) || resolver_is_localhost(name) || is_spelled_out(flow, name) ||
        flow_charge(flow, UPLOAD, name->length))
        return true;

    size_t used = strlen(flow->refusal.message);

    snprintf(flow->refusal.message + used, sizeof(flow->refusal.message) - used,
             "; a name that no rule spells out counts as upload");
    return false;
}

/* The flow stays under the rules for the short name. So a wildcard is not enough for that one: it
 * would lead round whatever is set for the full name. */
static bool may_stand_for(const struct flow *flow, const struct destination *full)
{
    struct refusal refusal;
    struct verdict verdict = gate_judge(flow->client, full, flow, &refusal);

    return verdict.action > ACTION_ASK && is_spelled_out(flow, &flow->destination.host);
}

static bool try_search_domain(struct dialer *dialer)
{
    struct flow *flow = dialer->flow;
    struct destination full = {.port = flow->destination.port};

    if (flow->closed || dialer->lookup.overloaded || dialer->lookup.timed_out)
        return false;
    while (resolver_next_in_search(flow->worker->resolver, &flow->destination.host,
                                   &dialer->next_domain, &full.host)) {
        if (may_stand_for(flow, &full)) {
            resolver_lookup(flow->worker->resolver, flow->share, &full.host, &dialer->lookup);
            return true;
        }
        dialer->skipped_domain = true;
    }
    return false;
}

static void on_resolved(struct lookup *lookup)
{
    struct dialer *dialer = CONTAINER_OF(lookup, struct dialer, lookup);

    if (lookup->count == 0 && try_search_domain(dialer))
        return;
    if (lookup->count == 0)
        give_up_unresolved(dialer, "cannot resolve", lookup);
    else if (!dialer->parent)
        connect_to(dialer, lookup, dialer->flow->destination.port);
    else if (choose_target(dialer))
        reach_parent(dialer);
    else
        give_up_vetoed(dialer);
}

static void on_timeout(struct timer *timer)
{
    struct dialer *dialer = CONTAINER_OF(timer, struct dialer, timer);
    char timeout[DURATION_TEXT_SIZE], cause[DURATION_TEXT_SIZE + 32];

    snprintf(cause, sizeof(cause), "no answer within %s",
             duration_format(dialer->flow->worker->settings->timeouts.connect_ms, timeout));
    give_up(dialer, REASON_TIMEOUT, CAUSE_CONNECTION_TIMEOUT, "cannot connect to", cause);
}

struct dialer *dial_start(struct flow *flow, const struct dial_order *order)
{
    struct dialer *dialer = xcalloc(1, sizeof(*dialer));
    struct host target = flow->destination.host;

    if (flow->verdict.dial_given)
        host_from_address(&flow->destination.given, &target);
    flow->address = (struct address){0};
    dialer->flow = flow;
    dialer->order = *order;
    dialer->parent = parent_for(flow->worker->settings, &flow->destination);
    dialer->lookup.done = on_resolved;
    dialer->attempts.share = flow->share;
    dialer->attempts.may_try = may_try;
    dialer->attempts.done = on_attempts_done;
    timer_init(&dialer->timer, flow->worker->loop, on_timeout);
    if (!charge_for_name(flow, &target))
        timer_set(&dialer->timer, 0); /* the flow has closed; this tells the owner */
    else if (dialer->parent && dialer->parent->resolves && !host_is_address(&target))
        reach_parent(dialer);
    else
        resolver_lookup(flow->worker->resolver, dialer->attempts.share, &target, &dialer->lookup);
    return dialer;
}
