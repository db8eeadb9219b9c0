/* The commands that print a policy or a preset. */
#include "common/clock.h"
#include "common/control/message.h"
#include "common/store/sandbox.h"
#include "common/text.h"
#include "common/units.h"
#include "ctl/cli/output.h"
#include "ctl/rules/commands.h"
#include "ctl/rules/policy_file.h"
#include "ctl/rules/policy_json.h"
#include "ctl/rules/preset.h"
#include "rules/rule_api.h"

static void words_cell(struct grid *grid, const struct words *words, const char *between)
{
    struct buffer text = {0};

    for (size_t i = 0; i < words->count; i++)
        buffer_printf(&text, "%s%s", i ? between : "", words->at[i]);
    grid_cell(grid, words->count ? COLOUR_NONE : COLOUR_DIM, "%s",
              words->count ? buffer_text(&text) : "any");
    buffer_free(&text);
}

/* "npm --min-age 7d": what follows --api in the command that adds the rule. */
static void api_cell(struct grid *grid, const struct rule *rule)
{
    json_t *arguments = must(json_array());
    struct buffer text = {0};

    if (rule_api(rule))
        scope_api_arguments(rule->scope, arguments);
    for (size_t i = 1; i < json_array_size(arguments); i++) {
        buffer_append(&text, slice_of(i > 1 ? " " : ""));
        text_shell_word(&text, slice_of(json_string_value(json_array_get(arguments, i))));
    }
    grid_cell(grid, COLOUR_NONE, "%s", buffer_text(&text));
    buffer_free(&text);
    json_decref(arguments);
}

/* `ancestor` is the sandbox that the rule is inherited from, or NULL. */
static void rule_row(struct grid *grid, const struct rule *rule, const char *ancestor,
                     int64_t now_ms)
{
    static const struct scope whole;
    const struct scope *scope = rule->scope ? rule->scope : &whole;
    enum colour tint = rule->action == RULE_BLOCK ? COLOUR_RED
                       : rule->action == RULE_ASK ? COLOUR_YELLOW
                                                  : COLOUR_GREEN;
    char left[DURATION_TEXT_SIZE];

    grid_cell(grid, COLOUR_DIM, "%s", rule->id);
    grid_cell(grid, tint, "%s", rule_action_name(rule->action));
    grid_cell(grid, COLOUR_NONE, "%s%s", rule->pattern->text,
              rule->allow_private ? " (private)" : "");
    words_cell(grid, &scope->methods, ",");
    words_cell(grid, &scope->paths, " ");
    grid_cell(grid, COLOUR_NONE, "%s%s%s", rule->source ? rule->source : "user",
              ancestor ? " in " : "", ancestor ? ancestor : "");
    if (now_ms < rule->shadowed_until_ms)
        grid_cell(grid, COLOUR_YELLOW, "shadowed; returns in %s",
                  duration_format((rule->shadowed_until_ms - now_ms + 999) / 1000 * 1000, left));
    else if (rule->expires_ms)
        grid_cell(grid, COLOUR_YELLOW, "in %s",
                  duration_format((rule->expires_ms - now_ms + 999) / 1000 * 1000, left));
    else
        grid_cell(grid, COLOUR_DIM, "never");
    grid_cell(grid, COLOUR_NONE, "%s", rule->note ? rule->note : "");
}

static json_t *rule_record(const struct rule *rule, const char *sandbox)
{
    json_t *json = must(json_pack("{ss ss}", "id", rule->id, "sandbox", sandbox));

    json_object_update_new(json, rule_to_json(rule));
    return json;
}

static bool has_apis(const struct ruleset *rules)
{
    return rules && (policy_has_apis(rules->policy) || has_apis(rules->parent));
}

static void print_rules(const struct ruleset *rules, bool as_json)
{
    const char *api = has_apis(rules) ? "API" : NULL;
    const char *const headings[] = {"ID",     "ACTION",  "PATTERN", "METHODS", "PATHS",
                                    "SOURCE", "EXPIRES", "NOTE",    api,       NULL};
    const char *fallback = fallback_name(ruleset_fallback(rules));
    json_t *records = as_json ? must(json_array()) : NULL;
    json_t *shadowed = as_json ? must(json_array()) : NULL;
    struct grid *grid = NULL;
    int64_t now_ms = clock_wall_ms();

    for (const struct ruleset *level = rules; level; level = level->parent) {
        size_t count;
        const struct rule *list = policy_rules(level->policy, &count);
        for (size_t i = 0; i < count; i++) {
            if (rule_has_expired(&list[i], now_ms))
                continue;
            if (as_json) {
                json_array_append_new(rule_in_force(&list[i], now_ms) ? records : shadowed,
                                      rule_record(&list[i], level->sandbox));
                continue;
            }
            grid = grid ? grid : grid_new(headings);
            rule_row(grid, &list[i], level == rules ? NULL : level->sandbox, now_ms);
            if (api)
                api_cell(grid, &list[i]);
        }
    }
    if (as_json) {
        print_json(json_pack("{ss ss so so}", "sandbox", rules->sandbox, "default", fallback,
                             "rules", records, "shadowed", shadowed));
    } else if (grid) {
        grid_print(grid, stdout);
        printf("When no rule matches: %s\n", fallback);
    } else {
        printf("No rules; add one with `egressctl allow-host HOST`. The default is: %s\n",
               fallback);
    }
}

static struct ruleset *load_rules(const struct invocation *invocation)
{
    struct diag diag;
    struct ruleset *rules =
        policy_file_ruleset(&invocation->state, invocation->sandbox, NULL, &diag);

    if (!rules)
        fail_with(EXIT_REFUSED, &diag);
    return rules;
}

int run_rules(struct invocation *invocation)
{
    struct ruleset *rules = load_rules(invocation);

    if (!rules)
        return EXIT_REFUSED;
    if (flag_given(invocation, "history"))
        print_rule_history(invocation, rules);
    else
        print_rules(rules, invocation->json);
    policy_file_ruleset_free(rules);
    return EXIT_DONE;
}

int show_default_policy(struct invocation *invocation)
{
    struct ruleset *rules = load_rules(invocation);

    if (!rules)
        return EXIT_REFUSED;
    const char *fallback = fallback_name(ruleset_fallback(rules));
    if (invocation->json)
        print_json(json_pack("{ss ss}", "sandbox", rules->sandbox, "default", fallback));
    else
        puts(fallback);
    policy_file_ruleset_free(rules);
    return EXIT_DONE;
}

int run_export(struct invocation *invocation)
{
    struct sandbox_spec spec;
    struct buffer text = {0};
    struct diag diag;
    json_t *policy = policy_file_read(&invocation->state, invocation->sandbox, &diag);

    /* Adding nothing drops the rules that have expired, and spells the rest one way. */
    if (!policy || !policy_json_add(policy, NULL, NULL, &diag) ||
        !sandbox_load(&invocation->state, invocation->sandbox, &spec, &diag)) {
        json_decref(policy);
        return fail_with(EXIT_REFUSED, &diag);
    }
    if (!spec.extends[0] && !json_object_get(policy, "default"))
        json_object_set_new(policy, "default", json_string("deny"));
    /* `import` keeps what a file does not mention. */
    json_object_update_missing_new(policy, json_pack("{ss s{}}", "scan", "off", "limits"));
    policy_json_format(policy, &text);
    fputs(buffer_text(&text), stdout);
    buffer_free(&text);
    json_decref(policy);
    return EXIT_DONE;
}

static bool has_preset(const struct ruleset *rules, const char *name)
{
    for (; rules; rules = rules->parent) {
        size_t count;
        const struct rule *list = policy_rules(rules->policy, &count);
        for (size_t i = 0; i < count; i++)
            if (list[i].source && source_has_preset(list[i].source, name) &&
                rule_in_force(&list[i], clock_wall_ms()))
                return true;
    }
    return false;
}

static json_t *survey_presets(const struct ruleset *rules, struct diag *diag)
{
    json_t *names = preset_names(diag), *list = names ? must(json_array()) : NULL;

    for (size_t i = 0; list && i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        json_t *preset = preset_read(name, diag);
        if (!preset) {
            json_decref(list);
            list = NULL;
            break;
        }
        json_array_append_new(list, json_pack("{ss ss sb}", "name", name, "summary",
                                              message_text(preset, "summary"), "added",
                                              has_preset(rules, name)));
        json_decref(preset);
    }
    json_decref(names);
    return list;
}

int run_preset_list(struct invocation *invocation)
{
    struct diag diag;
    struct ruleset *rules =
        policy_file_ruleset(&invocation->state, invocation->sandbox, NULL, &diag);
    json_t *list = rules ? survey_presets(rules, &diag) : NULL, *preset;
    size_t i;

    policy_file_ruleset_free(rules);
    if (!list)
        return fail_with(EXIT_REFUSED, &diag);
    if (invocation->json) {
        print_json(list);
        return EXIT_DONE;
    }
    struct grid *grid = grid_new((const char *const[]){"NAME", "ADDED", "WHAT IT ALLOWS", NULL});
    json_array_foreach (list, i, preset) {
        grid_cell(grid, COLOUR_NONE, "%s", message_text(preset, "name"));
        grid_cell(grid, COLOUR_GREEN, "%s",
                  json_is_true(json_object_get(preset, "added")) ? "yes" : "");
        grid_cell(grid, COLOUR_NONE, "%s", message_text(preset, "summary"));
    }
    grid_print(grid, stdout);
    json_decref(list);
    return EXIT_DONE;
}

static void print_preset(const json_t *preset)
{
    struct buffer text = {0};
    const char *variable;
    json_t *value;
    size_t i;

    buffer_printf(&text, "%s: %s\n\n", message_text(preset, "name"),
                  message_text(preset, "summary"));
    json_array_foreach (json_object_get(preset, "rules"), i, value) {
        struct rule rule;
        if (!rule_parse(value, &rule, NULL, NULL))
            continue;
        buffer_append(&text, SLICE("  "));
        rule_describe(&rule, &text);
        buffer_append_byte(&text, '\n');
        rule_clear(&rule);
    }
    buffer_printf(&text, "\nHow data could still leave: %s\n", message_text(preset, "leaks"));
    json_object_foreach (json_object_get(preset, "secrets"), variable, value)
        buffer_printf(&text,
                      "\nTo keep the key out of the sandbox:\n  egressctl secret set %s --host %s "
                      "--from-env %s\n",
                      variable, json_string_value(value), variable);
    fputs(buffer_text(&text), stdout);
    buffer_free(&text);
}

int run_preset_show(struct invocation *invocation)
{
    json_t *presets = must(json_array());
    struct diag diag;

    for (char **name = invocation->operands; *name; name++) {
        if (json_array_append_new(presets, preset_load(*name, &diag)) != 0) {
            json_decref(presets);
            return fail_with(EXIT_USAGE, &diag);
        }
    }
    if (invocation->json) {
        print_json(presets);
        return EXIT_DONE;
    }
    for (size_t i = 0; i < json_array_size(presets); i++) {
        fputs(i ? "\n" : "", stdout);
        print_preset(json_array_get(presets, i));
    }
    json_decref(presets);
    return EXIT_DONE;
}
