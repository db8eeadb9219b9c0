#include "proxy/front/dns_answer.h"

#include "common/clock.h"
#include "common/text.h"
#include "proxy/front/dns_forward.h"
#include "proxy/sandbox/synthetic_addresses.h"
#include "proxy/wire/dns.h"

/* A name's own address never changes, and each connection to it is judged. The sinkhole is not to
 * be cached at all, so that a rule added after a denial takes effect at once. */
enum { TTL_SECONDS = 60, EXPLAINED_PORT = 443 };

/* What goes into the reply and into its record. */
struct decision {
    bool for_run; /* whose summary must name each denied host, whatever the protocol */
    struct dns_reply reply;
    bool forwards;
    enum outcome outcome;
    struct verdict verdict;
    struct refusal refusal;
};

/* A lookup has no port, so a denial is explained as that of the likeliest connection. */
static void explain_denial(const struct question *question, struct decision *decision)
{
    decision->verdict = judge(question);
    if (decision->verdict.action == ACTION_DENY)
        judge_explain(question, &decision->verdict, NULL, NULL, &decision->refusal);
    else
        refusal_set(&decision->refusal, REASON_NOT_ALLOWED, "%s is not allowed",
                    question->destination->host.text);
}

static bool is_allowed(const struct sandbox *sandbox, const struct host *name,
                       struct decision *decision)
{
    struct destination destination = {.host = *name, .port = EXPLAINED_PORT};
    struct question question = {&sandbox->rules, &destination, NULL, clock_wall_ms()};

    if (!name->length)
        return refusal_set(&decision->refusal, REASON_BAD_REQUEST, "that is not a host name");
    if (sandbox->paused_by) {
        refusal_set(&decision->refusal, REASON_PAUSED, "the sandbox %s is paused",
                    sandbox->paused_by);
        FIX_SET(&decision->refusal.fix, NULL, "sandbox", "resume", sandbox->paused_by);
        return false;
    }
    host_translate_alias(&destination.host);
    if (judge_name_has_ports(&sandbox->rules, &destination.host, question.now_ms))
        return true;
    explain_denial(&question, decision);
    return false;
}

static void decide_name(const struct sandbox *sandbox, const struct dns_query *query,
                        struct decision *decision)
{
    struct synthetic_addresses *synthetic_addresses = sandbox->runtime->synthetic_addresses;
    struct dns_reply *reply = &decision->reply;

    /* The sandbox's own loopback, which no rule concerns. */
    if (resolver_is_localhost(&query->name)) {
        if (query->wants_ipv4)
            *reply = (struct dns_reply){.address = {AF_INET, {127, 0, 0, 1}},
                                        .ttl_seconds = TTL_SECONDS};
        return;
    }

    bool allowed = is_allowed(sandbox, &query->name, decision);

    decision->outcome = allowed ? OUTCOME_ALLOW : OUTCOME_BLOCK;
    if (!query->wants_ipv4)
        return;
    if (allowed && synthetic_addresses_assign(synthetic_addresses, &query->name, &reply->address)) {
        reply->ttl_seconds = TTL_SECONDS;
        return;
    }
    if (!allowed && decision->for_run && query->name.length &&
        synthetic_addresses_assign_denied(synthetic_addresses, &query->name, &reply->address))
        return;
    reply->address = synthetic_addresses_sinkhole(synthetic_addresses);
    if (allowed)
        refusal_set(&decision->refusal, REASON_OVERLOADED,
                    "there is no room for another synthetic address, so only HTTP and TLS can "
                    "reach this name");
}

static void decide(const struct sandbox *sandbox, const struct dns_query *query,
                   struct decision *decision)
{
    decision->outcome = OUTCOME_BLOCK;
    decision->reply.code = DNS_REFUSED;
    if (!sandbox) {
        refusal_set(&decision->refusal, REASON_UNKNOWN_CLIENT, "the client belongs to no sandbox");
    } else if (!sandbox->runtime->synthetic_addresses) {
        refusal_set(&decision->refusal, REASON_DNS_FAILED, "the file of DNS names is unusable");
    } else if (query->error) {
        decision->reply.code = query->code;
        refusal_set(&decision->refusal, REASON_BAD_REQUEST, "%s", query->error);
    } else {
        *decision = (struct decision){.for_run = decision->for_run};
        decide_name(sandbox, query, decision);
    }
}

/* Returns the ticket of the record, if the question is to be forwarded. */
static uint64_t log_lookup(struct worker *worker, const struct sandbox *sandbox,
                           const struct endpoint *client, const struct dns_query *query,
                           const struct decision *decision)
{
    char type[DNS_TYPE_TEXT_SIZE];
    struct buffer detail = {0};

    /* `host` holds canonical names only; anything else that was asked for is shown as text. */
    buffer_append(&detail, slice_of(decision->refusal.message));
    if (!query->name.length && query->spelled_length) {
        buffer_append(&detail, SLICE(": "));
        text_printable(&detail, (struct slice){query->spelled, query->spelled_length});
    }

    struct record record = {
        .event = EVENT_DNS,
        .sandbox = slice_of(sandbox ? sandbox->name : NULL),
        .client = *client,
        .host = host_slice(&query->name),
        .address = decision->reply.address,
        .verdict = decision->outcome,
        .reason = decision->refusal.reason,
        .rule = slice_of(decision->verdict.rule),
        .kind = slice_of(query->question.length ? dns_type_name(query->type, type) : NULL),
        .detail = buffer_slice(&detail),
        .fix = fix_pack(&decision->refusal.fix),
    };

    uint64_t ticket = worker_log(worker, sandbox, &record, decision->forwards);

    buffer_free(&detail);
    return ticket;
}

static void decide_forwarding(struct worker *worker, const struct sandbox *sandbox,
                              const struct dns_query *query, struct decision *decision)
{
    if (decision->outcome != OUTCOME_ALLOW || !dns_forward_applies(sandbox, query))
        return;
    decision->forwards = dns_forward_admit(worker, sandbox, query, &decision->refusal);
    if (decision->forwards) {
        refusal_set(&decision->refusal, REASON_NONE, "forwarded to the name server");
    } else {
        decision->outcome = OUTCOME_BLOCK;
        decision->reply.code = DNS_SERVER_FAILURE;
    }
}

bool dns_answer(struct worker *worker, const struct listener *listener,
                const struct dns_asker *asker, struct slice message, struct buffer *reply)
{
    const struct endpoint *client = &asker->client;
    struct decision decision = {.for_run = listener->jailed};
    struct dns_query query;
    enum reason unknown;

    if (!dns_parse_query(message, &query))
        return false;

    const struct sandbox *sandbox = listener_identify(listener, &client->address, NULL, &unknown);

    decide(sandbox, &query, &decision);
    decide_forwarding(worker, sandbox, &query, &decision);

    uint64_t ticket = log_lookup(worker, sandbox, client, &query, &decision);

    if (decision.forwards)
        dns_forward_start(worker, sandbox, asker, &query, ticket);
    else
        dns_write_reply(reply, &query, &decision.reply);
    return true;
}
