/* `egressctl agent`, and the commands that list and show profiles. */
#include <stdlib.h>

#include "common/control/message.h"
#include "ctl/agent/credential.h"
#include "ctl/agent/launch.h"
#include "ctl/agent/profile_files.h"
#include "ctl/cli/command_groups.h"
#include "ctl/cli/output.h"
#include "ctl/limits/flags.h"
#include "ctl/rules/flags.h"
#include "ctl/run/options.h"

/* NULL if its profile or its credential cannot be read. */
static json_t *describe(const struct invocation *invocation, const char *name, struct diag *diag)
{
    struct credential_choice choice = {0};
    struct profile profile;
    char *path = profile_load(&profile, &invocation->state, name, diag);
    json_t *json = NULL;

    if (path && credential_choose(&profile, invocation, &choice, diag)) {
        bool has_one = choice.credential && (choice.login || !choice.credential->token_url);

        json =
            must(json_pack("{ss ss? so sb ss?}", "name", name, "summary", profile.summary, "path",
                           message_string(path), "installed", agent_is_installed(&profile),
                           "credential", has_one ? choice.secret : NULL));
    }
    json_decref(choice.login);
    profile_free(&profile);
    free(path);
    return json;
}

static void print_agents(const json_t *agents)
{
    struct grid *grid =
        grid_new((const char *[]){"NAME", "INSTALLED", "CREDENTIAL", "SUMMARY", NULL});

    for (size_t i = 0; i < json_array_size(agents); i++) {
        const json_t *agent = json_array_get(agents, i);
        const char *credential = message_text(agent, "credential");

        grid_cell(grid, COLOUR_NONE, "%s", message_text(agent, "name"));
        grid_cell(grid, COLOUR_NONE, "%s",
                  json_is_true(json_object_get(agent, "installed")) ? "yes" : "no");
        grid_cell(grid, COLOUR_NONE, "%s", *credential ? credential : "-");
        grid_cell(grid, COLOUR_NONE, "%s", message_text(agent, "summary"));
    }
    grid_print(grid, stdout);
}

/* A bad profile does not hide the others. */
static int list_agents(struct invocation *invocation)
{
    json_t *agents = must(json_array());
    struct paths names = {0};
    int status = EXIT_DONE;
    struct diag diag;

    profile_names(&invocation->state, &names);
    for (size_t i = 0; i < names.count; i++)
        if (json_array_append_new(agents, describe(invocation, names.at[i], &diag)) != 0)
            status = fail(EXIT_REFUSED, "%s", diag.text);
    if (invocation->json)
        print_json(json_incref(agents));
    else
        print_agents(agents);
    json_decref(agents);
    paths_free(&names);
    return status;
}

static int show_agent(struct invocation *invocation)
{
    struct profile profile;
    struct diag diag;
    char *path = profile_load(&profile, &invocation->state, invocation->operands[0], &diag);
    int status = path ? EXIT_DONE : fail(EXIT_USAGE, "%s", diag.text);

    if (path && invocation->json)
        print_json(json_incref(profile.json));
    else if (path && json_dumpf(profile.json, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII) == 0)
        putchar('\n');
    profile_free(&profile);
    free(path);
    return status;
}

const struct command agent_commands[] = {
    {
        .name = "agent",
        .operands = "claude|codex|gemini|NAME [-- ARGUMENT...]",
        .min_operands = 1,
        .max_operands = OPERANDS_ANY,
        .summary = "Run a coding agent in this folder, with no credential inside",
        .details =
            "This is `run` with the agent's profile: only the endpoints that it needs, a home that "
            "is kept for the agent and this project, leak scanning, and its telemetry off. These "
            "flags add to that, and so does egress.json in this folder, once you trust it.\n\n"
            "The agent gets a placeholder for your API key, from its usual variable or the stored "
            "secret of that name. With no key, log in when the agent asks: the proxy keeps the "
            "tokens, for all your projects.\n\n"
            "The agent's own arguments go after --. The exit status is as for `run`.",
        .examples = "egressctl agent claude --preset npm --max-tokens 5M\n"
                    "egressctl agent codex --allow-repo github.com/acme/app --push 'agent/*' "
                    "-- exec 'Fix the tests'",
        .flags = {rule_flags, limit_max_flags, run_flags},
        .runs_program = true,
        .flags_follow = true,
        .run = agent_launch,
    },
    {
        .name = "agent ls",
        .summary = "List the agents, and the credential that each would use",
        .details = "Your own profiles are the files agents/NAME.json in the state directory.",
        .examples = "egressctl agent ls",
        .run = list_agents,
    },
    {
        .name = "agent show",
        .operands = "claude|codex|gemini|NAME",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Print an agent's profile",
        .details =
            "It has all that the agent is allowed, and is a start for a profile of your own.",
        .examples = "egressctl agent show claude",
        .run = show_agent,
    },
    {0},
};
