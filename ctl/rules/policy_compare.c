#include "ctl/rules/policy_compare.h"

#include "common/clock.h"
#include "rules/limit.h"
#include "rules/rule.h"
#include "rules/scan_exceptions.h"

unsigned fallback_openness(enum fallback fallback)
{
    return fallback == FALLBACK_DENY ? 0 : fallback == FALLBACK_ASK ? 1 : 2;
}

/* A default that is inherited could be any. */
static bool default_holds(enum fallback before, enum fallback after)
{
    return after == before || after == FALLBACK_DENY ||
           (before != FALLBACK_INHERIT && fallback_openness(after) < fallback_openness(before));
}

static bool limits_hold(const struct limit_set *before, const struct limit_set *after)
{
    for (size_t i = 0; i < before->count; i++) {
        const struct limit_scope *scope = limit_set_find(after, before->scopes[i].key);

        for (size_t kind = 0; kind < LIMIT_KINDS; kind++)
            if (!scope || scope->caps[kind] > before->scopes[i].caps[kind])
                return false;
    }
    return true;
}

static bool restricts(const struct rule *rule)
{
    return rule->action == RULE_BLOCK || (rule->action == RULE_ASK && !rule->allow_private);
}

/* A block does the work of an ask rule. */
static bool does_work_of(const struct rule *rule, const struct rule *wanted)
{
    if (rule->action == RULE_BLOCK && wanted->action == RULE_ASK)
        return true;
    if (rule_api(rule) && !json_equal(rule->scope->options, wanted->scope->options))
        return false;
    return rule->action == wanted->action && rule->allow_private >= wanted->allow_private;
}

static struct slice identity_of(const struct rule *rule, struct buffer *room)
{
    buffer_clear(room);
    rule_identity(rule, room);
    return buffer_slice(room);
}

/* True if each rule of `some` in force that restricts, or else each that permits, is in `all`. */
static bool rules_are_among(const struct policy *some, bool restricting, const struct policy *all)
{
    int64_t now_ms = clock_wall_ms();
    json_t *places = must(json_object());
    struct buffer room = {0};
    size_t count, all_count;
    const struct rule *rules = policy_rules(some, &count), *others = policy_rules(all, &all_count);
    bool found = true;

    for (size_t i = 0; i < all_count; i++) {
        struct slice key = identity_of(&others[i], &room);

        if (rule_in_force(&others[i], now_ms))
            json_object_setn_new_nocheck(places, key.data, key.length, json_integer((json_int_t)i));
    }
    for (size_t i = 0; found && i < count; i++) {
        struct slice key = identity_of(&rules[i], &room);
        const json_t *place = json_object_getn(places, key.data, key.length);

        if (restricts(&rules[i]) == restricting && rule_in_force(&rules[i], now_ms))
            found = place && does_work_of(&others[json_integer_value(place)], &rules[i]);
    }
    buffer_free(&room);
    json_decref(places);
    return found;
}

bool policy_only_tightens(const struct policy *before, const struct policy *after)
{
    return default_holds(policy_fallback(before), policy_fallback(after)) &&
           policy_scan_mode(after) >= policy_scan_mode(before) &&
           scan_exceptions_are_among(policy_scan_exceptions(after),
                                     policy_scan_exceptions(before)) &&
           limits_hold(policy_limits(before), policy_limits(after)) &&
           rules_are_among(before, true, after) && rules_are_among(after, false, before);
}
