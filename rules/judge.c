/* The decision by name: filters, then ownership, then the default. The address step that follows
 * it is in address_check.c. */
#include "api/models/models.h"
#include "rules/decision_trace.h"
#include "rules/limit.h"
#include "rules/path_glob.h"

/* What the rules that cover one host and port have to say about one reading of a request. */
struct survey {
    const struct policy_query *query;
    const struct host *host;
    struct slice reading;
    const struct ruleset *level;

    unsigned rank;               /* that of the owners */
    const struct rule *owner;    /* the strongest of them that fits */
    const struct rule *narrowed; /* one of them that does not fit */
    bool owner_private;

    const struct rule *block, *ask; /* a filter that fits, or an ancestor's owner */
    bool ask_private;
    const struct rule *later_ask; /* a filter that may fit the requests of this connection */
    const struct rule *grant, *inspector, *runaway, *path_rule;

    unsigned owner_apis, filter_apis; /* of the owners and the filters that cover the request */
    bool plain_owner;                 /* an owner that has no API fits */
    const struct rule *api_grant;
};

static bool opens_private(const struct rule *rule)
{
    return rule->allow_private || slice_equals(rule->pattern->host, SLICE("localhost"));
}

static bool has_globs(const struct rule *rule)
{
    return rule->scope && rule->scope->globs.count;
}

static void keep_first(const struct rule **slot, const struct rule *rule)
{
    if (!*slot)
        *slot = rule;
}

static unsigned api_covering(const struct survey *survey, const struct rule *rule)
{
    const struct request_facts *request = survey->query->question.request;

    return rule_api(rule) && request && rule_covers(rule, request, survey->reading)
               ? api_bit(rule->scope->api)
               : 0;
}

/* Of the owners that do not fit, the one that is nearest to fitting makes for the narrowest fix. */
static unsigned nearness(const struct survey *survey, const struct rule *rule)
{
    if (!rule)
        return 0;
    return api_covering(survey, rule) ? 4 : rule_api(rule) ? 2 : has_globs(rule) ? 3 : 1;
}

static void survey_filter(struct survey *survey, const struct rule *rule)
{
    const struct request_facts *request = survey->query->question.request;
    bool undecided = request ? rule_api(rule) && !request->actions : rule->scope != NULL;

    survey->filter_apis |= api_covering(survey, rule);
    if (request && !rule_fits(rule, request, survey->reading))
        return;
    if (rule->action == RULE_ASK) {
        keep_first(undecided ? &survey->later_ask : &survey->ask, rule);
        if (!undecided && rule_api(rule))
            survey->ask = rule; /* it takes more to answer */
        survey->ask_private |= opens_private(rule);
    } else if (!undecided) {
        keep_first(&survey->block, rule);
    }
}

static void survey_owner(struct survey *survey, const struct rule *rule)
{
    const struct request_facts *request = survey->query->question.request;
    unsigned rank = pattern_rank(rule->pattern);

    if (rank < survey->rank)
        return;
    if (rank > survey->rank) {
        survey->rank = rank;
        survey->owner = survey->narrowed = NULL;
        survey->owner_private = survey->plain_owner = false;
        survey->owner_apis = 0;
    }
    survey->owner_apis |= api_covering(survey, rule);
    if (request && !rule_fits(rule, request, survey->reading)) {
        if (nearness(survey, rule) > nearness(survey, survey->narrowed))
            survey->narrowed = rule;
        return;
    }
    if (!survey->owner || rule->action > survey->owner->action)
        survey->owner = rule;
    survey->owner_private |= opens_private(rule);
    survey->plain_owner |= !rule_api(rule);
}

static void survey_rule(const struct rule *rule, void *context)
{
    struct survey *survey = context;
    const struct request_facts *request = survey->query->question.request;

    if (!policy_query_counts(survey->query, survey->level, rule))
        return;
    if (rule->pattern->kind == PATTERN_REGEX) {
        enum match match =
            survey->runaway ? MATCH_NO : pattern_match_host(rule->pattern, survey->host);
        if (match == MATCH_UNKNOWN)
            survey->runaway = rule;
        if (match != MATCH_YES)
            return;
    }
    if (rule_inspects(rule))
        keep_first(&survey->inspector, rule);
    if (has_globs(rule) || rule_api(rule))
        keep_first(&survey->path_rule, rule);

    if (rule_is_filter(rule))
        survey_filter(survey, rule);
    else if (rule->action != RULE_GRANT)
        survey_owner(survey, rule);
    else if (request && (request->actions || !rule_api(rule)) &&
             rule_fits(rule, request, survey->reading))
        keep_first(rule_api(rule) ? &survey->api_grant : &survey->grant, rule);
}

/* Ancestors go first. What one of them blocks or asks about stays so, whatever a child adds. */
static void survey_chain(struct survey *survey, const struct ruleset *level)
{
    if (level->parent) {
        survey_chain(survey, level->parent);
        const struct rule *owner = survey->owner;
        if (owner && owner->action == RULE_BLOCK)
            keep_first(&survey->block, owner);
        if (owner && owner->action == RULE_ASK) {
            keep_first(&survey->ask, owner);
            survey->ask_private |= survey->owner_private;
        }
    }
    survey->level = level;
    policy_visit_path(level->policy, survey->host, survey->reading, survey_rule, survey);

    /* A grant is for the path as it was sent. */
    const struct request_facts *request = survey->query->question.request;
    if (request && request->path.data != survey->reading.data && request->path.length)
        policy_visit_path(level->policy, survey->host, request->path, survey_rule, survey);
}

static struct survey take_survey(const struct policy_query *query, const struct host *host,
                                 struct slice reading)
{
    struct survey survey = {.query = query, .host = host, .reading = reading};

    survey_chain(&survey, query->question.rules);
    if (query->added && pattern_match_host(query->added->pattern, host) != MATCH_NO)
        survey_rule(query->added, &survey);
    return survey;
}

static struct decision_trace permit(const struct survey *survey, enum action action,
                                    enum decision_step step, const struct rule *rule)
{
    struct decision_trace trace = {
        .verdict = {.action = action, .allow_private = survey->owner_private}};

    decision_trace_settle(&trace, step, rule);
    return trace;
}

static struct decision_trace hold(const struct survey *survey, enum decision_step step,
                                  const struct rule *rule)
{
    /* A grant for a path says nothing of what a request to it does. */
    const struct rule *grant =
        survey->api_grant || (rule && rule_api(rule)) ? survey->api_grant : survey->grant;
    struct decision_trace trace = grant ? permit(survey, ACTION_ALLOW, STEP_GRANT, grant)
                                        : permit(survey, ACTION_ASK, step, rule);

    trace.verdict.allow_private |= survey->ask_private;
    trace.verdict.asks_actions = !grant && rule && rule_api(rule);
    return trace;
}

static bool is_metered(const struct question *question, const struct host *host)
{
    for (const struct ruleset *level = question->rules; level; level = level->parent)
        if (limit_set_meters(policy_limits(level->policy), host, question->destination->port))
            return provider_apis(host_slice(host));
    return false;
}

static struct decision_trace follow_tunnel(const struct survey *survey)
{
    enum action action = survey->owner->action == RULE_TCP ? ACTION_TCP : ACTION_BYPASS;

    if (survey->inspector)
        return decision_trace_denial(REASON_PROTOCOL_NOT_ALLOWED, STEP_INSPECTED,
                                     survey->inspector);
    if (is_metered(&survey->query->question, survey->host))
        return decision_trace_denial(REASON_PROTOCOL_NOT_ALLOWED, STEP_METERED, survey->owner);
    return permit(survey, action, STEP_OWNER, survey->owner);
}

static struct decision_trace follow_default(const struct survey *survey)
{
    enum fallback fallback = ruleset_fallback(survey->query->question.rules);

    if (!survey->narrowed && fallback == FALLBACK_ALLOW)
        return permit(survey, ACTION_ALLOW, STEP_DEFAULT, NULL);
    if (survey->later_ask)
        return hold(survey, STEP_FILTER, survey->later_ask);
    if (!survey->narrowed && fallback == FALLBACK_ASK)
        return hold(survey, STEP_DEFAULT, NULL);

    struct decision_trace trace = decision_trace_denial(
        REASON_NOT_ALLOWED, survey->narrowed ? STEP_NARROWED : STEP_DEFAULT, survey->narrowed);
    if (fallback == FALLBACK_AUDIT) {
        trace.verdict.action = ACTION_ALLOW;
        trace.verdict.would_block = true;
        trace.verdict.allow_private = survey->narrowed && opens_private(survey->narrowed);
    }
    return trace;
}

static enum decision_step binding_ground(const struct rule *rule)
{
    return rule_is_filter(rule) ? STEP_FILTER : STEP_INHERITED;
}

static struct decision_trace weigh(const struct survey *survey)
{
    if (survey->runaway)
        return decision_trace_denial(REASON_BLOCKED, STEP_REGEX_LIMIT, survey->runaway);
    if (survey->block)
        return decision_trace_denial(REASON_BLOCKED, binding_ground(survey->block), survey->block);
    if (survey->owner && survey->owner->action == RULE_BLOCK)
        return decision_trace_denial(REASON_BLOCKED, STEP_OWNER, survey->owner);
    if (survey->owner && rule_is_tunnel(survey->owner) && !survey->query->question.request)
        return follow_tunnel(survey);
    if (survey->ask)
        return hold(survey, binding_ground(survey->ask), survey->ask);
    if (!survey->owner)
        return follow_default(survey);
    if (survey->owner->action == RULE_ASK)
        return hold(survey, STEP_OWNER, survey->owner);
    return permit(survey, ACTION_ALLOW, STEP_OWNER, survey->owner);
}

static struct decision_trace conclude(const struct survey *survey)
{
    struct decision_trace trace = weigh(survey);

    const struct request_facts *request = survey->query->question.request;

    trace.owner = survey->owner;
    trace.verdict.apis = (uint16_t)(survey->owner_apis | survey->filter_apis);
    trace.verdict.provisional =
        trace.verdict.apis && !request->actions && (survey->filter_apis || !survey->plain_owner);
    return trace;
}

static unsigned severity(const struct verdict *verdict)
{
    if (verdict->action == ACTION_DENY)
        return verdict->reason == REASON_BLOCKED ? 4 : 3;
    return verdict->action == ACTION_ASK ? 2 : verdict->would_block;
}

/* Makes `*worst` the worse of the two, with what either says must be read or withheld. */
static bool take_worse(struct decision_trace *worst, const struct decision_trace *trace, bool first)
{
    struct verdict other = first ? trace->verdict : worst->verdict;
    bool worse = first || severity(&trace->verdict) > severity(&worst->verdict);

    if (worse)
        *worst = *trace;
    else
        other = trace->verdict;
    worst->verdict.allow_private &= other.allow_private;
    worst->verdict.apis |= other.apis;
    worst->verdict.provisional |= other.provisional;
    return worse;
}

/* The reading that fares worst decides. */
static struct decision_trace judge_readings(const struct survey *sent)
{
    struct readings readings = {0};
    struct decision_trace worst =
        decision_trace_denial(REASON_BLOCKED, STEP_READINGS, sent->path_rule);
    size_t count = readings_of_path(&readings, sent->reading) ? readings.count : 0;

    for (size_t i = 0; i < count; i++) {
        struct survey survey = take_survey(sent->query, sent->host, readings_at(&readings, i));
        struct decision_trace trace = conclude(&survey);
        if (take_worse(&worst, &trace, i == 0))
            worst.other_reading = i > 0;
    }
    readings_free(&readings);
    return worst;
}

static struct decision_trace judge_host(const struct policy_query *query, const struct host *host,
                                        const struct rule **inspector)
{
    const struct request_facts *request = query->question.request;
    struct slice path = request && request->path.length ? request->path : SLICE("/");
    struct survey survey = take_survey(query, host, path);

    *inspector = survey.inspector;
    return survey.path_rule && !path_is_plain(path) ? judge_readings(&survey) : conclude(&survey);
}

static bool is_tunnel(const struct verdict *verdict)
{
    return verdict->action == ACTION_TCP || verdict->action == ACTION_BYPASS;
}

/* True if an address rule lets the client reach the address that it gave. */
static bool admits_given(const struct policy_query *query, const struct decision_trace *given)
{
    const struct rule *owner = given->owner;

    if (given->verdict.action == ACTION_DENY || !owner || !pattern_is_numeric(owner->pattern) ||
        owner->action == RULE_ASK)
        return false;
    const struct address *address = &query->question.destination->given;
    return trace_address_verdict(query, &given->verdict, address, NULL).verdict.action !=
           ACTION_DENY;
}

/* The client gave an address and then named a host. An admitted address stands in for the name's
 * permission, but not for what restricts the name. */
static struct decision_trace judge_given(const struct policy_query *query,
                                         const struct decision_trace *named,
                                         const struct rule *name_inspector)
{
    const struct rule *inspector;
    struct host host;

    host_from_address(&query->question.destination->given, &host);
    struct decision_trace given = judge_host(query, &host, &inspector);
    given.verdict.dial_given = true;
    if (!admits_given(query, &given))
        return *named;
    if (named->verdict.action == ACTION_DENY && named->step != STEP_DEFAULT)
        return *named;
    /* A name's tunnel leads to that name, or it would open the whole range undecrypted. */
    if (is_tunnel(&named->verdict) && !is_tunnel(&given.verdict))
        return *named;
    if (is_tunnel(&given.verdict) &&
        is_metered(&query->question, &query->question.destination->host))
        return decision_trace_denial(REASON_PROTOCOL_NOT_ALLOWED, STEP_METERED, given.rule);
    if (is_tunnel(&given.verdict) && name_inspector)
        return decision_trace_denial(REASON_PROTOCOL_NOT_ALLOWED, STEP_INSPECTED, name_inspector);
    if (named->step != STEP_DEFAULT && severity(&named->verdict) > severity(&given.verdict)) {
        struct decision_trace restricted = *named;
        restricted.verdict.dial_given = true;
        restricted.verdict.allow_private = given.verdict.allow_private;
        return restricted;
    }
    return given;
}

static struct decision_trace trace_action(const struct policy_query *query)
{
    const struct destination *destination = query->question.destination;
    const struct rule *inspector;
    struct decision_trace named = judge_host(query, &destination->host, &inspector);

    if (!destination->given.family ||
        address_equals(&destination->given, &destination->host.address))
        return named;

    struct decision_trace trace = judge_given(query, &named, inspector);

    trace.verdict.apis |= named.verdict.apis;
    trace.verdict.provisional |= named.verdict.provisional;
    return trace;
}

struct decision_trace trace_verdict(const struct policy_query *query)
{
    const struct request_facts *request = query->question.request;

    if (!request || !request->actions || request->action)
        return trace_action(query);

    struct request_facts facts = *request;
    struct policy_query one = *query;
    struct decision_trace worst = {0};

    one.question.request = &facts;
    for (size_t i = 0; i < request->actions->count; i++) {
        facts.action = &request->actions->at[i];

        struct decision_trace trace = trace_action(&one);

        if (take_worse(&worst, &trace, i == 0))
            worst.action = facts.action;
    }
    return worst;
}

struct verdict judge_whole(const struct question *question, const struct api_request *request,
                           struct api_actions *actions, struct refusal *refusal)
{
    struct request_facts facts = *question->request;
    struct question read = {question->rules, question->destination, &facts, question->now_ms};
    struct verdict verdict = judge(question);
    struct diag diag;

    if (verdict.action == ACTION_DENY || !verdict.apis)
        return verdict;
    facts.actions = actions;
    if (api_read(verdict.apis, request, actions, &diag))
        return judge(&read);
    judge_explain_unreadable(actions, &diag, refusal);
    return (struct verdict){.reason = refusal->reason};
}

struct verdict judge(const struct question *question)
{
    return trace_verdict(&(struct policy_query){.question = *question}).verdict;
}

bool judge_port_has_names(const struct ruleset *rules, uint16_t port, int64_t now_ms)
{
    if (ruleset_fallback(rules) != FALLBACK_DENY)
        return true;
    for (; rules; rules = rules->parent)
        if (policy_opens_port(rules->policy, port, now_ms))
            return true;
    return false;
}

struct port_search {
    struct question question;
    struct destination destination;
    uint8_t tried[(UINT16_MAX + 1) / 8];
    bool only_tcp, found;
};

static void try_port(struct port_search *search, unsigned port)
{
    if (search->found || (search->only_tcp && port == 0) || port > UINT16_MAX ||
        search->tried[port / 8] & 1 << port % 8)
        return;
    search->tried[port / 8] |= (uint8_t)(1 << port % 8);
    search->destination.port = (uint16_t)port;
    struct verdict verdict = judge(&search->question);
    /* Where only a tunnel is refused, cleartext requests may pass. */
    search->found = search->only_tcp ? verdict.action == ACTION_TCP
                                     : verdict.action != ACTION_DENY ||
                                           verdict.reason == REASON_PROTOCOL_NOT_ALLOWED;
}

/* The verdict can only change at a port where some rule starts or stops. */
static void try_edges(const struct rule *rule, void *context)
{
    const struct port_set *ports = &rule->pattern->ports;

    try_port(context, ports->low);
    try_port(context, ports->high + 1U);
    if (ports->only_ends)
        try_port(context, ports->low + 1U);
}

static bool find_port(const struct ruleset *rules, const struct host *host, int64_t now_ms,
                      bool only_tcp, uint16_t *port)
{
    struct port_search search = {
        .question = {.rules = rules, .destination = &search.destination, .now_ms = now_ms},
        .destination.host = *host,
        .only_tcp = only_tcp,
    };

    try_port(&search, 443);
    try_port(&search, 1);
    for (; rules && !search.found; rules = rules->parent)
        policy_visit_path(rules->policy, host, SLICE(""), try_edges, &search);
    *port = search.destination.port;
    return search.found;
}

bool judge_name_has_ports(const struct ruleset *rules, const struct host *host, int64_t now_ms)
{
    uint16_t port;

    return find_port(rules, host, now_ms, false, &port);
}

uint16_t judge_name_tcp_port(const struct ruleset *rules, const struct host *host, int64_t now_ms)
{
    uint16_t port;

    return find_port(rules, host, now_ms, true, &port) ? port : 0;
}
