#include "ctl/agent/default_model.h"

#include "api/models/price.h"
#include "ctl/cli/output.h"
#include "ctl/rules/policy_file.h"
#include "rules/limit.h"

static bool names_model(const struct invocation *invocation)
{
    for (size_t i = 1; i < invocation->operand_count; i++) {
        struct slice word = slice_of(invocation->operands[i]), flag = slice_split(&word, '=');

        if (slice_equals(flag, SLICE("--model")) || slice_equals(flag, SLICE("-m")))
            return true;
    }
    return false;
}

static bool limits_cost(const struct invocation *invocation, const json_t *policy)
{
    struct ruleset *rules =
        policy_file_ruleset_under(&invocation->state, invocation->sandbox, policy, NULL);
    bool does = false;

    for (const struct ruleset *level = rules; level; level = level->parent) {
        const struct limit_set *limits = policy_limits(level->policy);

        for (size_t i = 0; i < limits->count; i++)
            does |= limits->scopes[i].caps[LIMIT_COST] != LIMIT_NONE;
    }
    policy_file_ruleset_free(rules);
    return does;
}

void default_model_check(const struct invocation *invocation, const struct profile_setup *setup,
                         const json_t *policy)
{
    const char *model = setup->default_model;

    if (!model || names_model(invocation) || !limits_cost(invocation, policy))
        return;

    json_t *prices = prices_in_force(&invocation->state, NULL);

    if (prices && !prices_entry(prices, slice_of(model))) {
        warning("%s's default model, %s, has no price, so the limit on cost will refuse it",
                invocation->operands[0], model);
        if (prices_entry(prices, slice_of(setup->priced_model)))
            notice("to use one that has a price, start again with: -- --model %s",
                   setup->priced_model);
        notice("to use %s, look up what a million tokens cost, and run: egressctl price set %s "
               "--input DOLLARS --output DOLLARS",
               model, model);
    }
    json_decref(prices);
}
