#include "proxy/stages/api_exchange.h"

#include "proxy/core/denial.h"
#include "proxy/core/gate.h"
#include "proxy/sandbox/known_api_ids.h"
#include "rules/rule.h"

struct rule_search {
    const struct question *question;
    const struct ruleset *level;
    const struct api *api;
    void (*visit)(const struct rule *rule, const char *sandbox, void *context);
    void *context;
};

static size_t find_header(void *exchange, struct slice name, struct slice *value)
{
    const struct http_fields *fields = &((struct exchange *)exchange)->request.fields;
    size_t count = 0;

    for (size_t i = 0; i < fields->count; i++) {
        if (slice_equals_nocase(fields->items[i].name, name)) {
            *value = fields->items[i].value;
            count++;
        }
    }
    return count;
}

static void recall_id(void *exchange, struct slice id, struct buffer *out)
{
    known_ids_get(((struct exchange *)exchange)->flow.client->sandbox, id, out);
}

struct api_request api_request_of(struct exchange *exchange)
{
    const struct http_head *head = &exchange->request;
    struct slice path = http_path(head);

    return (struct api_request){
        .host = host_slice(&exchange->flow.destination.host),
        .method = head->method,
        .path = path,
        .query = slice_skip(head->target, path.length + 1),
        .has_body = head->framing != FRAMING_NONE,
        .opens_websocket = head->websocket && exchange->phase != PHASE_WEBSOCKET,
        .is_message = exchange->phase == PHASE_WEBSOCKET,
        .header = find_header,
        .recall = recall_id,
        .context = exchange,
    };
}

bool api_overrides_method(const struct exchange *exchange)
{
    const struct flow *flow = &exchange->flow;
    struct request_facts facts;

    return gate_question(flow->client, &flow->destination, flow, &facts)
        .request->has_method_override;
}

struct verdict api_judge(struct exchange *exchange, const struct api_actions *actions,
                         struct refusal *refusal)
{
    struct flow *flow = &exchange->flow;
    const struct api_actions *own = flow->actions;

    flow->actions = actions;

    struct verdict verdict = gate_judge(flow->client, &flow->destination, flow, refusal);

    if (verdict.action != ACTION_DENY && flow->address.family)
        gate_admits(flow->client, &flow->destination, flow, &verdict, &flow->address, refusal);
    flow->actions = own;
    return verdict;
}

static void try_rule(const struct rule *rule, void *context)
{
    const struct rule_search *search = context;
    const struct question *question = search->question;
    const struct destination *to = question->destination;

    if ((rule->action == RULE_ALLOW || rule->action == RULE_ASK) && rule_api(rule) == search->api &&
        rule_in_force(rule, question->now_ms) && port_set_has(&rule->pattern->ports, to->port) &&
        rule_fits_request(rule, question->request) &&
        (rule->pattern->kind != PATTERN_REGEX ||
         pattern_match_host(rule->pattern, &to->host) != MATCH_NO))
        search->visit(rule, search->level->sandbox, search->context);
}

void api_visit_rules(struct exchange *exchange, const struct api_actions *actions,
                     void (*visit)(const struct rule *rule, const char *sandbox, void *context),
                     void *context)
{
    const struct flow *flow = &exchange->flow;
    struct request_facts facts;
    struct question question = gate_question(flow->client, &flow->destination, flow, &facts);
    struct rule_search search = {&question, question.rules, actions->api, visit, context};

    facts.actions = actions;
    facts.action = actions->at;
    for (; search.level; search.level = search.level->parent) {
        policy_visit(search.level->policy, &flow->destination.host, try_rule, &search);
        if (flow->verdict.dial_given)
            policy_visit_address(search.level->policy, &flow->destination.given, try_rule, &search);
    }
}

void api_add_to_record(const struct api_actions *actions, struct record *record,
                       struct buffer *storage)
{
    buffer_clear(storage);
    record->api = slice_of(actions->api->name);
    record->actions_omitted = api_actions_pack(actions, RECORD_ACTIONS_MAX, storage);
    record->actions = buffer_slice(storage);
}

static void log_dropped_message(struct exchange *exchange, const struct refusal *why)
{
    struct record record = exchange_record(exchange, EVENT_REQUEST);

    record.kind = SLICE("message");
    record.verdict = OUTCOME_BLOCK;
    record.reason = why->reason;
    record.detail = slice_of(why->message);
    record.fix = fix_pack(&why->fix);
    exchange_log(exchange, &record, false);
}

enum stage_result api_refuse(struct stage *stage, const struct api_request *request,
                             const struct api_actions *actions, const struct refusal *why)
{
    struct refusal told = denial_word_for(why, stage->exchange->flow.client);
    struct buffer fix = {0};

    fix_format_command(&why->fix, &fix);

    struct api_reply reply = {
        reason_name(why->reason), told.message, buffer_text(&fix), 0, "", {0}};
    struct http_head response = {0};

    if (!actions->api->refuse || !actions->api->refuse(request, actions, &reply)) {
        stage_refuse(stage, why);
    } else if (request->is_message) {
        log_dropped_message(stage->exchange, why);
        if (buffer_length(&reply.body))
            stage_reply_message(stage, buffer_slice(&reply.body));
    } else {
        response.status = reply.status;
        http_fields_add(&response.fields, SLICE("Content-Type"), slice_of(reply.content_type));
        stage_reply(stage, why, &response, buffer_slice(&reply.body));
    }
    buffer_free(&reply.body);
    buffer_free(&fix);
    return STAGE_ANSWERED;
}

bool api_is_event_stream(const struct http_head *response)
{
    struct slice type = SLICE("text/event-stream");

    return slice_equals_nocase(
        slice_take(http_fields_get(&response->fields, SLICE("content-type")), type.length), type);
}
