/* Reads a request, or each message of a WebSocket, into actions, and has the gate judge those:
 * rules with --api. Nothing of it goes on before that. */
#include "proxy/stages/stages.h"

#include <stdlib.h>

#include "api/git.h"
#include "api/models/models.h"
#include "proxy/core/gate.h"
#include "proxy/stages/api_exchange.h"
#include "proxy/stages/approval_queue.h"
#include "proxy/stages/model_charge.h"
#include "rules/package_rules.h"
#include "rules/rule.h"

/* How far the current WebSocket message has got. */
enum message_step { MESSAGE_NEW, MESSAGE_ASKED, MESSAGE_APPROVED, MESSAGE_DENIED, MESSAGE_LOGGED };

struct api_rules {
    struct stage stage;
    unsigned apis; /* those that it is being read as */
    struct api_plan plan;
    size_t progress[2];
    struct api_actions actions;
    struct buffer packed; /* for the log */

    struct api_actions message;
    enum message_step step;
    struct approval approval;
    struct refusal *denial; /* of the request, or for MESSAGE_DENIED */
    struct log_queue_wait record_wait;
    /* What earlier messages did, and so may still be doing. */
    struct api_actions allowed, approved;
};

static struct api_rules *rules_of(struct stage *stage)
{
    return CONTAINER_OF(stage, struct api_rules, stage);
}

static void note_opening(const struct rule *rule, void *opens)
{
    *(bool *)opens |= rule->action != RULE_BLOCK;
}

static bool is_used_by(const struct sandbox *sandbox)
{
    bool used = ruleset_fallback(&sandbox->rules) != FALLBACK_DENY;

    for (const struct ruleset *level = &sandbox->rules; level; level = level->parent) {
        used |= policy_has_apis(level->policy);
        for (size_t i = 0; !used && provider_host_at(i); i++) {
            struct host host;

            host_parse(slice_of(provider_host_at(i)), &host, NULL);
            policy_visit(level->policy, &host, note_opening, &used);
        }
    }
    return used;
}

/* Some requests are read though no rule asks for it: those to the providers of models, to be
 * metered, and git's under `policy audit`, so that `log suggest` can tell a fetch from a push. */
static unsigned apis_of(const struct exchange *exchange)
{
    const struct flow *flow = &exchange->flow;
    struct slice method = exchange->request.method, path = http_path(&exchange->request);
    unsigned of_provider =
        provider_apis_claiming(host_slice(&flow->destination.host), method, path);

    if (flow->verdict.apis || of_provider)
        return flow->verdict.apis ? flow->verdict.apis : of_provider;
    return flow->verdict.would_block && git_api.claims(method, path) ? api_bit(&git_api) : 0;
}

/* Otherwise one that cannot be read passes. */
static bool must_be_read(const struct exchange *exchange)
{
    return exchange->flow.verdict.apis ||
           (provider_apis(host_slice(&exchange->flow.destination.host)) &&
            flow_has_model_limit(&exchange->flow));
}

static enum stage_need need(const struct exchange *exchange)
{
    if (exchange->flow.verdict.provisional)
        return STAGE_REQUIRED;
    return apis_of(exchange) ? STAGE_OPTIONAL : STAGE_UNNEEDED;
}

static enum stage_result refuse_unreadable(struct stage *stage, const struct api_request *request,
                                           const struct api_actions *actions,
                                           const struct diag *why)
{
    struct refusal refusal;

    if (!must_be_read(stage->exchange))
        return STAGE_NEXT;
    judge_explain_unreadable(actions, why, &refusal);
    return request->is_message || api_is_model(actions->api)
               ? api_refuse(stage, request, actions, &refusal)
               : stage_refuse(stage, &refusal);
}

static void keep_denial(struct api_rules *rules, const struct refusal *refusal)
{
    rules->denial = xreallocarray(rules->denial, 1, sizeof(*refusal));
    *rules->denial = *refusal;
}

/* git loses an answer that comes while it is still sending, so the rest of its pack is read first.
 */
static enum stage_result refuse_at_end(struct api_rules *rules, const struct api_request *request,
                                       bool last)
{
    if (last)
        return api_refuse(&rules->stage, request, &rules->actions, rules->denial);
    stage_discard(&rules->stage);
    return STAGE_MORE;
}

static enum stage_result judge_request(struct api_rules *rules, const struct api_request *request,
                                       bool last)
{
    struct stage *stage = &rules->stage;
    struct flow *flow = &stage->exchange->flow;
    struct refusal refusal;
    struct diag diag;

    if (!api_read(rules->apis, request, &rules->actions, &diag))
        return refuse_unreadable(stage, request, &rules->actions, &diag);
    flow->actions = &rules->actions;
    flow->verdict = api_judge(stage->exchange, flow->actions, &refusal);
    if (flow->verdict.action != ACTION_DENY)
        return STAGE_NEXT;
    keep_denial(rules, &refusal);
    return refuse_at_end(rules, request, last);
}

static size_t find_prefix_length(const struct flow *flow, unsigned apis)
{
    struct request_facts facts;
    struct question question = gate_question(flow->client, &flow->destination, flow, &facts);

    return package_prefix_length(&question, apis);
}

static enum stage_result on_head(struct stage *stage, struct http_head *head,
                                 struct body_plan *plan)
{
    struct api_rules *rules = rules_of(stage);
    struct api_request request = api_request_of(stage->exchange);

    (void)head;
    rules->apis = apis_of(stage->exchange);
    request.prefix_length = find_prefix_length(&stage->exchange->flow, rules->apis);
    rules->plan = api_plan(rules->apis, &request);
    plan->limit = rules->plan.limit;
    if (!request.has_body || !rules->plan.limit)
        return judge_request(rules, &request, true);
    plan->use = rules->plan.has_enough ? BODY_HOLD_START : BODY_HOLD;
    plan->name = rules->plan.name;
    return STAGE_NEXT;
}

static enum stage_result on_body(struct stage *stage, struct slice body, bool last)
{
    struct api_rules *rules = rules_of(stage);
    struct api_request request = api_request_of(stage->exchange);

    request.body = body;
    if (rules->denial)
        return refuse_at_end(rules, &request, last);
    if (last || (rules->plan.has_enough && rules->plan.has_enough(body, rules->progress)))
        return judge_request(rules, &request, last);
    api_read_ahead(rules->apis, &request, &rules->actions);
    return STAGE_MORE;
}

static enum stage_result on_unreadable(struct stage *stage, enum body_fault fault,
                                       const struct refusal *why)
{
    (void)fault, (void)why;
    return must_be_read(stage->exchange) || rules_of(stage)->denial ? STAGE_ANSWERED : STAGE_NEXT;
}

static void on_decided(struct approval *approval, const struct refusal *refusal)
{
    struct api_rules *rules = CONTAINER_OF(approval, struct api_rules, approval);

    rules->step = refusal ? MESSAGE_DENIED : MESSAGE_APPROVED;
    if (refusal)
        keep_denial(rules, refusal);
    stage_resume(&rules->stage, UPLOAD);
}

static void on_recorded(struct log_queue_wait *wait, bool written)
{
    struct api_rules *rules = CONTAINER_OF(wait, struct api_rules, record_wait);

    if (written)
        stage_resume(&rules->stage, UPLOAD);
    else
        stage_refuse_because(&rules->stage, REASON_LOG_UNAVAILABLE,
                             "the audit log cannot be written");
}

/* To approve a WebSocket admits its messages, but for those that a rule asks about by what they do.
 */
static bool needs_approval(const struct stage *stage, const struct verdict *verdict)
{
    const struct verdict *opening = &stage->exchange->flow.verdict;

    return verdict->action == ACTION_ASK &&
           (opening->action != ACTION_ASK || verdict->asks_actions);
}

/* The message's `send` record is written before it leaves. */
static enum stage_result announce_message(struct api_rules *rules, const struct verdict *verdict)
{
    struct exchange *exchange = rules->stage.exchange;
    struct api_actions *past = rules->step == MESSAGE_APPROVED ? &rules->approved : &rules->allowed;
    struct record record = exchange_record(exchange, EVENT_SEND);
    struct diag diag;

    past->api = rules->message.api;
    for (size_t i = 0; i < rules->message.count; i++)
        if (!api_actions_add_new(past, &rules->message.at[i], &diag))
            return stage_refuse_because(&rules->stage, REASON_UNREADABLE_REQUEST,
                                        "the WebSocket cannot be followed: %s", diag.text);
    record.kind = SLICE("message");
    record.rule = slice_of(verdict->rule);
    record.verdict = verdict->would_block ? OUTCOME_WOULD_BLOCK : OUTCOME_ALLOW;
    rules->step = MESSAGE_LOGGED;
    log_queue_await(exchange->flow.worker->log_queue, exchange_log(exchange, &record, true),
                    &rules->record_wait);
    return STAGE_WAIT;
}

/* Judges it again after each wait, since the rules may have changed. */
static enum stage_result judge_message(struct api_rules *rules, const struct api_request *request)
{
    struct stage *stage = &rules->stage;
    struct flow *flow = &stage->exchange->flow;
    struct refusal refusal;
    struct diag diag;

    if (!rules->message.count && !api_read(rules->apis, request, &rules->message, &diag))
        return refuse_unreadable(stage, request, &rules->message, &diag);

    struct verdict verdict = api_judge(stage->exchange, &rules->message, &refusal);

    if (verdict.action == ACTION_DENY || rules->step == MESSAGE_DENIED)
        return api_refuse(stage, request, &rules->message,
                          verdict.action == ACTION_DENY ? &refusal : rules->denial);
    if (rules->step == MESSAGE_LOGGED)
        return STAGE_NEXT;
    if (rules->step != MESSAGE_APPROVED && needs_approval(stage, &verdict)) {
        if (!approval_ask(&rules->approval, stage->exchange, &rules->message, &refusal))
            return api_refuse(stage, request, &rules->message, &refusal);
        approval_preview(&rules->approval, request->body);
        rules->step = MESSAGE_ASKED;
        return STAGE_WAIT;
    }
    if (log_queue_has_room(flow->worker->log_queue, flow->share))
        return announce_message(rules, &verdict);
    log_queue_await_room(flow->worker->log_queue, flow->share, &rules->record_wait);
    return STAGE_WAIT;
}

static enum stage_result on_message(struct stage *stage, const struct websocket_message *message)
{
    struct api_rules *rules = rules_of(stage);
    struct api_request request = api_request_of(stage->exchange);

    if (websocket_is_control(message))
        return STAGE_NEXT;
    if (rules->step == MESSAGE_NEW)
        api_actions_free(&rules->message);
    request.body = message->payload;
    rules->approval.decided = on_decided;
    rules->record_wait.done = on_recorded;

    enum stage_result result = judge_message(rules, &request);

    if (result != STAGE_WAIT)
        rules->step = MESSAGE_NEW;
    return result;
}

static void review_messages(struct api_rules *rules, const struct api_actions *past)
{
    struct refusal refusal;

    if (!past->count)
        return;

    struct verdict verdict = api_judge(rules->stage.exchange, past, &refusal);

    if (past == &rules->allowed && needs_approval(&rules->stage, &verdict))
        refusal_set(&refusal, REASON_REVOKED, "what the WebSocket has done now needs approval");
    else if (verdict.action != ACTION_DENY)
        return;
    refusal.reason = REASON_REVOKED;
    stage_refuse(&rules->stage, &refusal);
}

static void review(struct stage *stage)
{
    struct api_rules *rules = rules_of(stage);
    const struct flow *flow = &stage->exchange->flow;
    bool unread = !flow->actions && stage->exchange->phase != PHASE_IN_STAGES;

    if (flow->verdict.apis && rules->apis &&
        (api_likeliest(flow->verdict.apis) & ~api_likeliest(rules->apis) || unread))
        stage_refuse_because(stage, REASON_REVOKED, "the rules now read requests to %s another way",
                             flow->destination.host.text);
    review_messages(rules, &rules->allowed);
    review_messages(rules, &rules->approved);
    if (rules->step == MESSAGE_ASKED && !flow->closed &&
        api_judge(stage->exchange, &rules->message, &(struct refusal){0}).action != ACTION_ASK) {
        approval_withdraw(&rules->approval);
        stage_resume(stage, UPLOAD);
    }
}

static void add_to_record(struct stage *stage, struct record *record)
{
    struct api_rules *rules = rules_of(stage);
    bool of_message = stage->exchange->phase == PHASE_WEBSOCKET && record->kind.length;
    const struct api_actions *actions = of_message ? &rules->message : &rules->actions;

    if (actions->api && !slice_equals(record->kind, SLICE("turn")))
        api_add_to_record(actions, record, &rules->packed);
}

static void close_rules(struct stage *stage)
{
    struct api_rules *rules = rules_of(stage);

    approval_withdraw(&rules->approval);
    log_queue_cancel(stage->exchange->flow.worker->log_queue, &rules->record_wait);
    stage->exchange->flow.actions = NULL;
    api_actions_free(&rules->actions);
    api_actions_free(&rules->message);
    api_actions_free(&rules->allowed);
    api_actions_free(&rules->approved);
    buffer_free(&rules->packed);
    free(rules->denial);
}

const struct stage_ops api_rules_stage = {
    .name = "a rule on its API",
    .size = sizeof(struct api_rules),
    .used_by = is_used_by,
    .need = need,
    .request = {.head = on_head,
                .data = on_body,
                .message = on_message,
                .unreadable = on_unreadable},
    .review = review,
    .log = add_to_record,
    .close = close_rules,
};
