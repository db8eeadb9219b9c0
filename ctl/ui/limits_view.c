/* The budgets and the temporary rules of every sandbox, or those that bind one. */
#include "common/clock.h"
#include "common/control/message.h"
#include "common/store/sandbox.h"
#include "common/units.h"
#include "ctl/limits/usage.h"
#include "ctl/rules/policy_file.h"
#include "ctl/ui/view.h"
#include "rules/rule.h"

enum { SLICE_MS = 40 };

struct limits_view {
    struct view view;
    struct sandbox_list sandboxes;
    size_t done;
    json_t *budgets, *rules, *errors;
};

static bool open_limits(struct view *view, const struct state *state, struct ui_call *call)
{
    struct limits_view *limits = (struct limits_view *)view;

    limits->budgets = must(json_array());
    limits->rules = must(json_array());
    limits->errors = must(json_array());
    return sandbox_list(state, &limits->sandboxes, &call->diag);
}

static void clear_limits(struct view *view)
{
    struct limits_view *limits = (struct limits_view *)view;

    sandbox_list_free(&limits->sandboxes);
    json_decref(limits->budgets);
    json_decref(limits->rules);
    json_decref(limits->errors);
}

static void add_temporary_rules(json_t *list, const struct ruleset *rules)
{
    int64_t now_ms = clock_wall_ms();
    size_t count;
    const struct rule *all = policy_rules(rules->policy, &count);

    for (const struct rule *rule = all; count--; rule++) {
        bool returns = rule->shadowed_until_ms > now_ms;
        struct buffer text = {0};
        char time[TIME_TEXT_SIZE];

        if (!returns && rule->expires_ms <= now_ms)
            continue;
        rule_describe(rule, &text);
        json_array_append_new(
            list,
            json_pack("{ss so ss}", "sandbox", rules->sandbox, "rule",
                      message_string(buffer_text(&text)), returns ? "returns" : "ends",
                      time_format(returns ? rule->shadowed_until_ms : rule->expires_ms, time)));
        buffer_free(&text);
    }
}

/* Whether `name` is `chosen`, or is made from it, or the reverse. */
static bool is_related(const struct state *state, const char *name, const char *chosen)
{
    const char *const pair[] = {name, chosen};
    struct sandbox_spec chain[SANDBOX_DEPTH_MAX];

    if (!chosen || strcmp(name, chosen) == 0)
        return true;
    for (size_t side = 0; side < 2 && sandbox_name_check(chosen, NULL); side++)
        for (size_t count = sandbox_load_chain(state, pair[side], chain, NULL); count--;)
            if (strcmp(chain[count].name, pair[1 - side]) == 0)
                return true;
    return false;
}

static void add_sandbox(struct limits_view *limits, const struct state *state, const char *name)
{
    struct diag diag;
    struct ruleset *rules = policy_file_ruleset(state, name, NULL, &diag);

    if (rules)
        add_temporary_rules(limits->rules, rules);
    /* A run may have ended since it was listed. */
    if ((!rules || !usage_list_budgets(state, rules, limits->budgets, &diag)) &&
        sandbox_exists(state, name))
        json_array_append_new(limits->errors, json_pack("{ss so}", "sandbox", name, "error",
                                                        message_string(diag.text)));
    policy_file_ruleset_free(rules);
}

bool ui_limits(struct ui *ui, struct ui_call *call)
{
    static const char *const parameters[] = {"sandbox", NULL};
    static const struct view_type type = {parameters, sizeof(struct limits_view), open_limits,
                                          clear_limits};
    struct limits_view *limits = (struct limits_view *)view_get(ui, &type, call);

    if (!limits)
        return false;
    while (limits->done < limits->sandboxes.count) {
        const char *name = limits->sandboxes.names[limits->done++];

        if (is_related(ui->state, name, ui_parameter(call, "sandbox")))
            add_sandbox(limits, ui->state, name);
        if (clock_steady_ms() - limits->view.used_ms > SLICE_MS)
            return view_answer_unfinished(call, VIEW_PARTIAL);
    }
    ui_answer(call, must(json_pack("{sO sO sO}", "budgets", limits->budgets, "rules", limits->rules,
                                   "errors", limits->errors)));
    view_drop(ui, &limits->view);
    return true;
}
