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

static bool is_supposed_gone(const struct inquiry *inquiry, const struct ruleset *level,
                             const struct rule *rule)
{
    const struct ruleset *rules = inquiry->question.rules;

    if (rule == inquiry->added)
        return false;
    if (inquiry->removed && strcmp(rule->id, inquiry->removed->id) == 0 &&
        ruleset_holding(rules, inquiry->removed) == level)
        return true;
    return inquiry->added && level == rules && same_identity(rule, inquiry->added);
}

bool inquiry_counts(const struct inquiry *inquiry, const struct ruleset *level,
                    const struct rule *rule)
{
    return port_set_has(&rule->pattern->ports, inquiry->question.destination->port) &&
           rule_in_force(rule, inquiry->question.now_ms) && !is_supposed_gone(inquiry, level, rule);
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

void finding_settle(struct finding *finding, enum ground ground, const struct rule *rule)
{
    finding->ground = ground;
    finding->rule = rule;
    if (rule)
        memcpy(finding->verdict.rule, rule->id, RULE_ID_SIZE);
    else
        memset(finding->verdict.rule, 0, RULE_ID_SIZE);
}

struct finding finding_denial(enum reason reason, enum ground ground, const struct rule *rule)
{
    struct finding finding = {.verdict.reason = reason};

    finding_settle(&finding, ground, rule);
    return finding;
}
