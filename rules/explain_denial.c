/* A denial in words, with a fix. Every fix is tried on the policy before it is offered. */
#include <stdio.h>
#include <stdlib.h>

#include "common/text.h"
#include "rules/decision_trace.h"
#include "rules/error_location.h"
#include "rules/rule_api.h"

enum { ACTION_SHOWN_MAX = 200 };

struct denial {
    struct policy_query query;
    const struct address *address; /* if it was the address step that refused */
    const struct machine *machine;
    struct decision_trace named; /* the verdict by name */
    struct decision_trace found; /* the one that refused */
    enum action
        tunnel; /* the one that a fix must lead to; ACTION_DENY if any way through will do */
    struct refusal *refusal;
};

static bool is_web_port(uint16_t port)
{
    return port == 80 || port == 443;
}

/* Ports whose usual protocol is not HTTP: mail, ssh, git, directories, queues and databases. */
static bool is_raw_port(uint16_t port)
{
    static const uint16_t ports[] = {22,   25,   389,  465,  587,  636,  993,  995,  1433,  1521,
                                     1883, 3306, 5432, 5671, 5672, 6379, 9092, 9418, 11211, 27017};

    for (size_t i = 0; i < COUNT_OF(ports); i++)
        if (ports[i] == port)
            return true;
    return false;
}

/* "evil.test", or "POST evil.test/upload" where it is the request that matters. */
static void describe_subject(const struct denial *denial, struct buffer *out)
{
    const struct question *question = &denial->query.question;
    const struct request_facts *request = question->request;
    const struct rule *rule = denial->found.rule;
    uint16_t port = question->destination->port;
    bool detailed = request && rule && rule->scope;
    char authority[AUTHORITY_TEXT_SIZE];

    if (detailed && denial->found.action) {
        api_action_describe(request->actions->api, denial->found.action, out);
        out->end = out->start + slice_take(buffer_slice(out), ACTION_SHOWN_MAX).length;
        buffer_append(out, SLICE(" on "));
        detailed = false;
    }
    if (detailed)
        buffer_printf(out, "%s ", source_excerpt(slice_take(request->method, METHOD_MAX)).text);
    buffer_append(out, slice_of(authority_format(&question->destination->host,
                                                 is_web_port(port) ? 0 : port, authority)));
    if (!detailed)
        return;
    buffer_append(out, slice_of(source_excerpt(request->path).text));
    if (rule->scope->methods.count && request->has_method_override)
        buffer_append(out, SLICE(" with a method override"));
    else if (rule->scope->methods.count && request_is_disguised(request))
        buffer_append(out, request->has_body ? SLICE(" with a body") : SLICE(" with an upgrade"));
}

static void describe_address(const struct denial *denial, struct buffer *out)
{
    const struct destination *destination = denial->query.question.destination;
    char address[ADDRESS_TEXT_SIZE];

    if (denial->address && !address_equals(denial->address, &destination->host.address))
        buffer_printf(out, " %s %s, which",
                      denial->named.verdict.dial_given ? "was sought at" : "resolves to",
                      address_format(denial->address, address));
}

static const char *advice_for(const struct denial *denial)
{
    const struct api *api =
        denial->found.action ? denial->query.question.request->actions->api : NULL;

    return api && api->advise ? api->advise(denial->found.action) : NULL;
}

static void describe_cause(const struct denial *denial, struct buffer *out)
{
    const struct decision_trace *found = &denial->found;
    const char *id = found->verdict.rule;

    switch (found->step) {
    case STEP_DEFAULT:
    case STEP_NARROWED:
        buffer_append(out, SLICE(" is not allowed"));
        break;
    case STEP_BUILTIN:
        buffer_printf(out, " is %s", found->builtin->name);
        break;
    case STEP_INSPECTED:
        buffer_printf(out, " cannot be tunnelled, because rule %s must see its requests", id);
        break;
    case STEP_METERED:
        buffer_append(
            out,
            SLICE(" cannot be tunnelled, because a limit on tokens or cost must see its requests"));
        break;
    case STEP_REGEX_LIMIT:
        buffer_printf(out, " is blocked, because the expression of rule %s hit its match limit",
                      id);
        break;
    case STEP_READINGS:
        buffer_append(out, SLICE(" is blocked, because its path can be read in too many ways"));
        break;
    default:
        buffer_printf(out, " is blocked by rule %s", id);
    }
    if (found->step == STEP_NARROWED && advice_for(denial))
        buffer_printf(out, "; %s", advice_for(denial));
    if (found->other_reading)
        buffer_append(out, SLICE(" (a server may read the path as another)"));
}

static bool lifts(const struct denial *denial, const struct rule *added, const struct rule *removed)
{
    struct policy_query query = {denial->query.question, added, removed};
    struct verdict verdict = trace_verdict(&query).verdict;

    if (denial->address)
        verdict = trace_address_verdict(&query, &verdict, denial->address, denial->machine).verdict;
    if (denial->tunnel != ACTION_DENY)
        return verdict.action == denial->tunnel;
    return verdict.action != ACTION_DENY && !verdict.would_block;
}

/* Offers to add the rule that `json` spells, to remove `removed`, or both, if that would lift the
 * denial. Takes the reference to `json`. */
static bool offer(const struct denial *denial, json_t *json, const struct rule *removed)
{
    const struct question *question = &denial->query.question;
    const struct ruleset *level =
        removed ? ruleset_holding(question->rules, removed) : question->rules;
    struct rule added = {0};

    if ((!json || (level == question->rules && rule_parse(json, &added, NULL, NULL))) &&
        lifts(denial, json ? &added : NULL, removed))
        rule_write_fix(json ? &added : NULL, removed, level->sandbox, question->now_ms,
                       &denial->refusal->fix);
    rule_clear(&added);
    json_decref(json);
    return fix_exists(&denial->refusal->fix);
}

static json_t *rule_for(const char *action, const struct host *host, uint16_t port)
{
    char authority[AUTHORITY_TEXT_SIZE];
    bool bare = is_web_port(port) && strcmp(action, "tcp") != 0;

    return must(json_pack("{ss ss}", "action", action, "host",
                          authority_format(host, bare ? 0 : port, authority)));
}

static json_t *rule_for_destination(const struct denial *denial, const char *action)
{
    const struct destination *destination = denial->query.question.destination;

    return rule_for(action, &destination->host, destination->port);
}

static json_t *rule_for_address(const struct denial *denial)
{
    struct host host;

    host_from_address(denial->address, &host);
    return rule_for("allow", &host, denial->query.question.destination->port);
}

/* The rule, for this one host if it is for many. */
static json_t *restate(const struct denial *denial, const struct rule *rule)
{
    const struct destination *destination = denial->query.question.destination;
    json_t *json = rule_to_json(rule);
    char authority[AUTHORITY_TEXT_SIZE];

    json_object_del(json, "shadowed_until");
    if (rule->pattern->kind != PATTERN_NAME && rule->pattern->kind != PATTERN_ADDRESS) {
        bool bare = !rule->pattern->suffix.length && is_web_port(destination->port);
        authority_format(&destination->host, bare ? 0 : destination->port, authority);
        json_object_del(json, "cidr");
        json_object_set_new(json, "host", json_string(authority));
    }
    return json;
}

static void extend_list(json_t *rule, const char *key, struct slice word, bool keep_others)
{
    json_t *list = json_object_get(rule, key);

    if (list && !keep_others)
        json_array_clear(list);
    if (list)
        json_array_append_new(list, json_stringn_nocheck(word.data, word.length));
}

/* A rule like the owner, for just the actions that were refused. It keeps the owner's hosts, since
 * a rule for this one alone would take it from all its owners. */
static void offer_actions(const struct denial *denial)
{
    struct request_facts facts = *denial->query.question.request;
    struct policy_query query = denial->query;
    json_t *json = rule_to_json(denial->found.rule);
    /* Such a GET only opens the way for the request that says what is wanted. */
    bool is_prelude = advice_for(denial) && slice_equals(facts.method, SLICE("GET"));
    bool exact = is_prelude || !advice_for(denial);

    if (is_prelude)
        json_object_set_new(json, "methods", json_pack("[s]", "GET"));
    query.question.request = &facts;
    json_object_del(json, "shadowed_until");
    json_object_del(json, "where");
    for (size_t i = 0; exact && i < facts.actions->count; i++) {
        facts.action = &facts.actions->at[i];
        if (trace_verdict(&query).verdict.reason != REASON_NONE)
            exact = rule_json_add_action(json, facts.actions->api, facts.action);
    }
    if (exact)
        offer(denial, json, NULL);
    else
        json_decref(json);
}

/* The request is not one of the API that its host is open for. */
static void offer_beside_api(const struct denial *denial)
{
    const struct request_facts *request = denial->query.question.request;
    const struct rule *owner = denial->found.rule;
    json_t *json = json_pack(
        "{ss ss s[s%s*] s[s%] sb}", "action", "allow",
        owner->pattern->kind == PATTERN_RANGE ? "cidr" : "host", owner->pattern->text, "methods",
        request->method.data, request->method.length, request_is_disguised(request) ? "POST" : NULL,
        "paths", request->path.data, request->path.length, "private", owner->allow_private);

    if (json && !memchr(request->path.data, '*', request->path.length))
        offer(denial, json, NULL);
    else
        json_decref(json);
}

/* The allow rules that own the destination, each restated for this one host. */
struct owners {
    const struct denial *denial;
    const struct ruleset *level;
    json_t *rules;
};

static void restate_if_owner(const struct rule *rule, void *context)
{
    const struct owners *owners = context;
    const struct denial *denial = owners->denial;

    if (rule->action == RULE_ALLOW && policy_query_counts(&denial->query, owners->level, rule) &&
        pattern_rank(rule->pattern) == pattern_rank(denial->found.rule->pattern) &&
        pattern_match_host(rule->pattern, &denial->query.question.destination->host) == MATCH_YES)
        json_array_append_new(owners->rules, restate(denial, rule));
}

static json_t *restate_owners(const struct denial *denial)
{
    struct owners owners = {denial, denial->query.question.rules, must(json_array())};

    for (; owners.level; owners.level = owners.level->parent)
        policy_visit(owners.level->policy, &denial->query.question.destination->host,
                     restate_if_owner, &owners);
    return owners.rules;
}

/* Appends a fix that adds one rule to a `proxy` command, as that rule's flags. */
static void append_as_flags(struct fix *command, struct fix *single)
{
    fix_move(single, NULL);

    struct slice rest = fix_pack(single), verb = fix_next_argument(&rest);
    char *flag = xasprintf("--%.*s", SLICE_ARGS(verb));

    if (!verb.length)
        fix_clear(command);
    FIX_ADD(command, flag);
    while (rest.length && fix_exists(command))
        fix_append(command, fix_next_argument(&rest));
    free(flag);
}

/* Turns the fix into one command that adds `rules` too. */
static void add_to_offer(const struct denial *denial, const json_t *rules)
{
    const struct question *question = &denial->query.question;
    struct fix *fix = &denial->refusal->fix, offered = *fix;

    FIX_SET(fix, question->rules->sandbox, "proxy");
    for (size_t i = 0; i < json_array_size(rules) && fix_exists(fix); i++) {
        struct fix copy = {0};
        struct rule rule = {0};

        if (rule_parse(json_array_get(rules, i), &rule, NULL, NULL))
            rule_write_fix(&rule, NULL, NULL, question->now_ms, &copy);
        append_as_flags(fix, &copy);
        rule_clear(&rule);
    }
    append_as_flags(fix, &offered);
}

static void offer_request(const struct denial *denial)
{
    const struct request_facts *request = denial->query.question.request;
    const struct rule *owner = denial->found.rule;
    json_t *json = restate(denial, owner);
    /* A rule for this one host takes it from wider owners, so the fix must allow what they did. */
    bool takes_over =
        owner->pattern->kind != PATTERN_NAME && owner->pattern->kind != PATTERN_ADDRESS;
    json_t *owners = takes_over ? restate_owners(denial) : NULL;
    /* One rule for all would open each of its methods on each of its paths. */
    bool copies =
        json_array_size(owners) > 1 || (json_array_size(owners) && json_object_get(json, "paths") &&
                                        json_object_get(json, "methods"));
    bool extends = takes_over && !copies;
    struct slice path = request->path.length ? request->path : SLICE("/");

    extend_list(json, "methods", request->method, extends);
    if (request_is_disguised(request))
        extend_list(json, "methods", SLICE("POST"), true);
    if (request->has_method_override) {
        json_object_del(json, "methods");
        if (!extends)
            json_object_set_new(json, "paths", json_array());
    }
    extend_list(json, "paths", path, extends);
    /* A star that the sandbox sent would become a wildcard. */
    if (json_object_get(json, "paths") && memchr(path.data, '*', path.length))
        json_decref(json);
    else if (offer(denial, json, NULL) && copies)
        add_to_offer(denial, owners);
    json_decref(owners);
}

static void offer_private(const struct denial *denial)
{
    const struct decision_trace *named = &denial->named;
    const struct rule *rule = named->step == STEP_GRANT ? NULL : named->rule;
    bool asks = named->verdict.action == ACTION_ASK || named->step == STEP_GRANT;
    enum remedy remedy = denial->found.builtin->remedy;

    if (remedy == REMEDY_PRIVATE && !named->verdict.dial_given) {
        json_t *json = rule && !named->verdict.would_block
                           ? restate(denial, rule)
                           : rule_for_destination(denial, asks ? "ask" : "allow");
        json_object_set_new(json, "private", json_true());
        if (offer(denial, json, NULL))
            return;
        /* A rule for the address would open the registry without the lock. */
        if (rule && rule_has_lock(rule)) {
            refusal_set(denial->refusal, denial->refusal->reason,
                        "%s; to allow it, add the rule again with --private",
                        denial->refusal->message);
            return;
        }
    }
    if (remedy != REMEDY_NONE)
        offer(denial, rule_for_address(denial), NULL);
}

static void offer_fix(const struct denial *denial)
{
    const struct question *question = &denial->query.question;
    const struct rule *rule = denial->found.rule;
    bool raw = !question->request && is_raw_port(question->destination->port);

    switch (denial->found.step) {
    case STEP_BUILTIN:
        offer_private(denial);
        return;
    case STEP_NARROWED:
        if (!rule_api(rule))
            offer_request(denial);
        else if (denial->found.action && question->request->actions->api == rule_api(rule))
            offer_actions(denial);
        else
            offer_beside_api(denial);
        return;
    case STEP_READINGS:
        return;
    case STEP_ADDRESS:
        if (offer(denial, rule_for_address(denial), NULL))
            return;
        break;
    default:
        if (raw && offer(denial, rule_for_destination(denial, "tcp"), NULL))
            return;
        /* Decrypting is no way to reach a port that does not speak HTTP. */
        if (!(raw && denial->found.step == STEP_INSPECTED) &&
            offer(denial, rule_for_destination(denial, "allow"), NULL))
            return;
    }
    if (rule && !offer(denial, NULL, rule))
        offer(denial, rule_for_destination(denial, "allow"), rule);
}

void judge_explain(const struct question *question, const struct verdict *verdict,
                   const struct address *address, const struct machine *machine,
                   struct refusal *refusal)
{
    struct denial denial = {.query.question = *question, .machine = machine, .refusal = refusal};
    struct buffer message = {0};

    denial.found = denial.named = trace_verdict(&denial.query);
    if (address && denial.named.verdict.action != ACTION_DENY) {
        denial.address = address;
        denial.found =
            trace_address_verdict(&denial.query, &denial.named.verdict, address, machine);
    }
    /* The policy may have changed since `verdict` was given. */
    bool stands = denial.found.verdict.reason != REASON_NONE;
    if (!stands)
        denial.found = (struct decision_trace){0};

    describe_subject(&denial, &message);
    describe_address(&denial, &message);
    describe_cause(&denial, &message);
    refusal_set(refusal, verdict->reason ? verdict->reason : REASON_NOT_ALLOWED, "%s",
                buffer_text(&message));
    buffer_free(&message);
    if (stands)
        offer_fix(&denial);
}

void judge_explain_unreadable(const struct api_actions *actions, const struct diag *why,
                              struct refusal *refusal)
{
    refusal_set(refusal, REASON_UNREADABLE_REQUEST, "the request cannot be read as %s: %s",
                actions->api->title, why->text);
}

void judge_offer_tunnel(const struct question *question, enum action tunnel,
                        struct refusal *refusal)
{
    struct denial denial = {.query.question = *question, .tunnel = tunnel, .refusal = refusal};
    json_t *json = rule_for_destination(&denial, tunnel == ACTION_TCP ? "tcp" : "bypass");

    /* The new rule may take the destination from the one that opened private addresses. */
    if (judge(question).allow_private &&
        !slice_equals(host_slice(&question->destination->host), SLICE("localhost")))
        json_object_set_new(json, "private", json_true());
    offer(&denial, json, NULL);
}
