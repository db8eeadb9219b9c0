/* `egressctl rules --history`: who added each rule, when and why. */
#include "common/clock.h"
#include "common/control/message.h"
#include "ctl/cli/output.h"
#include "ctl/rules/commands.h"
#include "log/rule_history.h"

enum { DAY_LENGTH = 10, CLOCK_LENGTH = 8 };

static void add_row(struct grid *grid, const struct rule *rule, const char *sandbox,
                    const json_t *origin)
{
    const char *user = message_text(origin, "user"), *login = message_text(origin, "login");
    const char *detail = message_text(origin, "detail");
    struct slice time = slice_of(message_text(origin, "time"));
    struct buffer text = {0};

    rule_describe(rule, &text);
    grid_cell(grid, COLOUR_DIM, "%s", rule->id);
    grid_cell(grid, COLOUR_NONE, "%s", buffer_text(&text));
    grid_cell(grid, COLOUR_NONE, "%s", sandbox);
    grid_cell(grid, COLOUR_NONE, "%.*s %.*s", SLICE_ARGS(slice_take(time, DAY_LENGTH)),
              SLICE_ARGS(slice_take(slice_skip(time, DAY_LENGTH + 1), CLOCK_LENGTH)));
    if (*login && strcmp(login, user) != 0)
        grid_cell(grid, COLOUR_NONE, "%s as %s", login, user);
    else
        grid_cell(grid, COLOUR_NONE, "%s", *user ? user : "-");
    grid_cell(grid, COLOUR_NONE, "%s", rule->note ? rule->note : message_text(origin, "note"));
    /* The summary of a command that adds rules only lists them. */
    if (slice_starts_with(slice_of(detail), SLICE("added ")) || strstr(detail, "; added "))
        detail = rule->source ? rule->source : "a command";
    grid_cell(grid, origin ? COLOUR_DIM : COLOUR_YELLOW, "%s",
              origin ? detail : "written into the file, and not loaded yet");
    buffer_free(&text);
}

static json_t *describe(const struct rule *rule, const char *sandbox, json_t *origin)
{
    json_t *json = must(json_pack("{ss ss}", "id", rule->id, "sandbox", sandbox));

    json_object_update_new(json, rule_to_json(rule));
    json_object_set(json, "change", origin ? origin : json_null());
    return json;
}

void print_rule_history(const struct invocation *invocation, const struct ruleset *rules)
{
    static const char *const headings[] = {"ID", "RULE", "SANDBOX", "ADDED (UTC)",
                                           "BY", "NOTE", "HOW",     NULL};
    json_t *list = invocation->json ? must(json_array()) : NULL;
    struct grid *grid = list ? NULL : grid_new(headings);
    int64_t now_ms = clock_wall_ms();

    for (const struct ruleset *level = rules; level; level = level->parent) {
        json_t *history = rule_history_load(&invocation->state, level->sandbox);
        size_t count;
        const struct rule *rule = policy_rules(level->policy, &count);

        for (; count > 0; count--, rule++) {
            json_t *origin = rule_history_origin(history, rule);

            if (rule_has_expired(rule, now_ms))
                continue;
            if (list)
                json_array_append_new(list, describe(rule, level->sandbox, origin));
            else
                add_row(grid, rule, level->sandbox, origin);
        }
        json_decref(history);
    }
    if (list)
        print_json(json_pack("{ss so}", "sandbox", invocation->sandbox, "rules", list));
    else
        grid_print(grid, stdout);
}
