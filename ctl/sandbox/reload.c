#include "ctl/sandbox/sandbox.h"

#include "ctl/cli/output.h"
#include "ctl/daemon/client.h"
#include "ctl/daemon/state_change.h"
#include "ctl/rules/policy_file.h"

static bool check_sandbox(const struct state *state, const char *name, struct diag *diag)
{
    struct ruleset *rules = policy_file_ruleset(state, name, NULL, diag);

    policy_file_ruleset_free(rules);
    return rules != NULL;
}

/* With no daemon to find a fault in the files, it would show only at the next start. */
static bool check_unless_running(const struct state *state, const char *name, struct diag *diag)
{
    struct sandbox_list list;

    if (daemon_runs(state))
        return true;
    if (name)
        return check_sandbox(state, name, diag);

    bool sound = sandbox_list(state, &list, diag);

    for (size_t i = 0; sound && i < list.count; i++)
        sound = check_sandbox(state, list.names[i], diag);
    sandbox_list_free(&list);
    return sound;
}

int sandbox_command_reload(struct invocation *invocation)
{
    const struct state *state = &invocation->state;
    const char *name = invocation->sandbox_given ? invocation->sandbox : NULL;
    struct diag diag;
    /* Files are replaced in one step, so reading them takes no lock. */
    bool reloaded = check_unless_running(state, name, &diag) &&
                    change_publish_policy(state, name, "reload", SLICE(""), &diag);

    if (!reloaded)
        return fail_with(EXIT_REFUSED, &diag);
    if (invocation->json)
        print_json(json_pack("{ss}", "result", "reloaded"));
    else
        puts("Reloaded.");
    return EXIT_DONE;
}
