#include "rules/decision_trace.h"

static bool same_identity(const struct rule *a, const struct rule *b)
{
    struct buffer first = {0}, second = {0};

    rule_identity(a, &first);
    rule_identity(b, &second);
    bool same = slice_equals(buffer_slice(&first), buffer_slice(&second));
    buffer_free(&first);
    buffer_free(&second);
    return same;
}

static bool is_supposed_gone(const struct policy_query *query, const struct ruleset *level,
                             const struct rule *rule)
{
    const struct ruleset *rules = query->question.rules;

    if (rule == query->added)
        return false;
    if (query->removed && strcmp(rule->id, query->removed->id) == 0 &&
        ruleset_holding(rules, query->removed) == level)
        return true;
    return query->added && level == rules && same_identity(rule, query->added);
}

bool policy_query_counts(const struct policy_query *query, const struct ruleset *level,
                         const struct rule *rule)
{
    return port_set_has(&rule->pattern->ports, query->question.destination->port) &&
           rule_in_force(rule, query->question.now_ms) && !is_supposed_gone(query, level, rule);
}

const struct ruleset *ruleset_holding(const struct ruleset *rules, const struct rule *rule)
{
    for (; rules; rules = rules->parent) {
        size_t count;
        uintptr_t first = (uintptr_t)policy_rules(rules->policy, &count);
        if ((uintptr_t)rule - first < count * sizeof(*rule))
            break;
    }
    return rules;
}

void decision_trace_settle(struct decision_trace *trace, enum decision_step step,
                           const struct rule *rule)
{
    trace->step = step;
    trace->rule = rule;
    if (rule)
        memcpy(trace->verdict.rule, rule->id, RULE_ID_SIZE);
    else
        memset(trace->verdict.rule, 0, RULE_ID_SIZE);
}

struct decision_trace decision_trace_denial(enum reason reason, enum decision_step step,
                                            const struct rule *rule)
{
    struct decision_trace trace = {.verdict.reason = reason};

    decision_trace_settle(&trace, step, rule);
    return trace;
}
