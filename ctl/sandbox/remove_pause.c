/* Removing, pausing and resuming a sandbox. */
#include "common/store/file.h"
#include "ctl/sandbox/sandbox.h"

#include <stdlib.h>
#include <unistd.h>

#include "ctl/cli/output.h"
#include "ctl/daemon/client.h"
#include "ctl/daemon/state_change.h"

struct alteration {
    const char *verb, *done;
    bool (*apply)(const struct state *state, const char *name, struct diag *diag);
};

static bool check_childless(const struct state *state, const char *name, struct diag *diag)
{
    struct sandbox_list list;
    struct sandbox_spec other;
    bool childless = sandbox_list(state, &list, diag);

    for (size_t i = 0; childless && i < list.count; i++)
        if (strcmp(list.names[i], name) != 0 && sandbox_load(state, list.names[i], &other, NULL) &&
            strcmp(other.extends, name) == 0)
            childless = diag_set(diag, "%s extends %s; remove it first: egressctl sandbox rm %s",
                                 other.name, name, other.name);
    sandbox_list_free(&list);
    return childless;
}

static bool apply_removal(const struct state *state, const char *name, struct diag *diag)
{
    struct sandbox_spec spec;
    bool loaded = sandbox_load(state, name, &spec, diag);

    if (sandbox_is_default(name))
        return diag_set(diag, "the sandbox default always exists; to stop its traffic: "
                              "egressctl sandbox pause default");
    if (loaded && spec.temporary && daemon_runs(state))
        return diag_set(diag,
                        "%s ends with its run; to stop its traffic: egressctl sandbox pause %s",
                        name, name);
    /* One whose file is damaged can be removed all the same. */
    if (!sandbox_exists(state, name) || !check_childless(state, name, diag) ||
        !sandbox_remove(state, name, STATE_DURABLE, diag))
        return false;
    if (loaded && spec.ports[PORT_TRANSPARENT].count)
        warning("a firewall that sends traffic to %s stays closed until: egressctl firewall remove",
                name);
    return true;
}

static bool set_paused(const struct state *state, const char *name, bool paused, struct diag *diag)
{
    struct sandbox_spec spec;

    if (!sandbox_load(state, name, &spec, diag))
        return false;
    spec.paused = paused;
    return sandbox_save(state, &spec, diag);
}

static bool apply_pause(const struct state *state, const char *name, struct diag *diag)
{
    return set_paused(state, name, true, diag);
}

static bool apply_resume(const struct state *state, const char *name, struct diag *diag)
{
    struct sandbox_spec chain[SANDBOX_DEPTH_MAX];
    size_t depth = sandbox_load_chain(state, name, chain, NULL);

    for (size_t i = 1; i < depth; i++)
        if (chain[i].paused)
            warning("%s is paused, which binds %s too; to lift that: egressctl sandbox resume %s",
                    chain[i].name, name, chain[i].name);
    return set_paused(state, name, false, diag);
}

static int alter(struct invocation *invocation, const struct alteration *alteration)
{
    const struct state *state = &invocation->state;
    const char *name = invocation->operands[0];
    struct diag diag;

    if (!sandbox_name_check(name, &diag))
        return fail(EXIT_USAGE, "%s", diag.text);

    char *summary = xasprintf("sandbox %s %s", alteration->verb, name);
    int lock = change_begin(state, &diag);
    bool altered = lock >= 0 && alteration->apply(state, name, &diag) &&
                   change_publish_spec(state, name, summary, &diag);

    file_close(lock);
    free(summary);
    if (!altered)
        return fail(EXIT_REFUSED, "%s", diag.text);
    if (invocation->json)
        print_json(json_pack("{ss ss}", "name", name, "result", alteration->done));
    else
        printf("The sandbox %s is %s.\n", name, alteration->done);
    return EXIT_DONE;
}

int sandbox_command_remove(struct invocation *invocation)
{
    return alter(invocation, &(struct alteration){"rm", "removed", apply_removal});
}

int sandbox_command_pause(struct invocation *invocation)
{
    return alter(invocation, &(struct alteration){"pause", "paused", apply_pause});
}

int sandbox_command_resume(struct invocation *invocation)
{
    return alter(invocation, &(struct alteration){"resume", "resumed", apply_resume});
}
