/* Removing, pausing and resuming a sandbox. */
#include "common/store/file.h"
#include "ctl/sandbox/sandbox.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/store/usage_file.h"
#include "ctl/cli/output.h"
#include "ctl/daemon/client.h"
#include "ctl/daemon/free_port.h"
#include "ctl/daemon/state_change.h"
#include "rules/limit.h"

static bool check_childless(const struct state *state, const char *name, struct diag *diag)
{
    struct sandbox_list list;
    struct sandbox_spec other;
    bool childless = sandbox_list(state, &list, diag);

    for (size_t i = 0; childless && i < list.count; i++)
        if (strcmp(list.names[i], name) != 0 && sandbox_load(state, list.names[i], &other, NULL) &&
            strcmp(other.extends, name) == 0)
            childless = diag_refuse(diag, ERROR_IN_USE,
                                    "%s extends %s; remove it first: egressctl sandbox rm %s",
                                    other.name, name, other.name);
    sandbox_list_free(&list);
    return childless;
}

static bool check_removable(const struct state *state, const char *name, struct diag *diag)
{
    struct sandbox_spec spec;
    bool loaded = sandbox_load(state, name, &spec, diag);

    if (sandbox_is_default(name))
        return diag_set(diag, "the sandbox default always exists; to stop its traffic: "
                              "egressctl sandbox pause default");
    if (loaded && spec.temporary && daemon_runs(state))
        return diag_refuse(diag, ERROR_IN_USE,
                           "%s ends with its run; to stop its traffic: egressctl sandbox pause %s",
                           name, name);
    /* One whose file is damaged can be removed all the same. */
    return sandbox_exists(state, name) && check_childless(state, name, diag);
}

static bool hold_firewalls_ports(const struct state *state, const char *name, struct diag *diag)
{
    struct sandbox_spec spec;

    if (!sandbox_load(state, name, &spec, NULL) || !spec.ports[PORT_TRANSPARENT].count)
        return true;
    warning("a firewall that sends traffic to %s stays closed until: egressctl firewall remove",
            name);
    return ports_hold(state, &spec, diag);
}

/* What is left of a sandbox. */
struct remains {
    char *kept; /* where its files are now */
    char instance[SANDBOX_INSTANCE_SIZE];
    struct usage_file *usage_file; /* NULL if it is damaged */
};

static bool remove_sandbox(const struct state *state, const char *name, const char *summary,
                           struct remains *remains, struct diag *diag)
{
    if (!check_removable(state, name, diag))
        return false;
    /* The mapping follows the file, which goes on counting until the daemon has cut the flows. */
    remains->usage_file = usage_file_load(state, name, NULL);
    sandbox_instance(state, name, remains->instance);

    char *folder =
        hold_firewalls_ports(state, name, diag) ? sandbox_set_aside(state, name, diag) : NULL;

    if (!folder) {
        if (change_pause(state, name, true, "sandbox pause, as it could not be removed"))
            diag_prefix(diag, "the sandbox is paused until the daemon stops, but not removed");
        return false;
    }
    remains->kept = xasprintf("%s/%s", state->path, folder);
    free(folder);
    return change_publish_spec(state, name, summary, diag);
}

static bool store_paused(const struct state *state, const char *name, bool paused,
                         struct diag *diag)
{
    struct sandbox_spec spec;

    if (!sandbox_load(state, name, &spec, diag))
        return false;
    if (spec.paused == paused)
        return true;
    spec.paused = paused;
    return sandbox_save(state, &spec, diag);
}

static void warn_of_paused_ancestors(const struct state *state, const char *name)
{
    struct sandbox_spec chain[SANDBOX_DEPTH_MAX];
    size_t depth = sandbox_load_chain(state, name, chain, NULL);

    for (size_t i = 1; i < depth; i++)
        if (chain[i].paused)
            warning("%s is paused, which binds %s too; to lift that: egressctl sandbox resume %s",
                    chain[i].name, name, chain[i].name);
}

static int report(const struct invocation *invocation, const char *result)
{
    const char *name = invocation->operands[0];

    if (invocation->json)
        print_json(json_pack("{ss ss}", "name", name, "result", result));
    else
        printf("The sandbox %s is %s.\n", name, result);
    return EXIT_DONE;
}

/* Null if the counts are lost. */
static json_t *final_usage(const struct usage_file *usage_file)
{
    if (!usage_file)
        return json_null();

    struct usage usage = tally_usage(&usage_file->tallies[0]);

    if (!usage_file_is_intact(usage_file))
        return json_null();
    return json_pack("{sI sI sI sI so}", "upload", (json_int_t)usage.upload, "download",
                     (json_int_t)usage.download, "requests", (json_int_t)usage.requests, "tokens",
                     (json_int_t)usage.tokens, "cost",
                     limit_amount_to_json(LIMIT_COST, usage.cost));
}

static int report_removal(const struct invocation *invocation, const struct remains *remains)
{
    if (invocation->json) {
        print_json(json_pack("{ss ss ss ss? so}", "name", invocation->operands[0], "result",
                             "removed", "kept", remains->kept, "instance",
                             *remains->instance ? remains->instance : NULL, "usage",
                             final_usage(remains->usage_file)));
    } else {
        report(invocation, "removed");
        printf("Its rules, usage and secrets are kept in %s until you delete that.\n",
               remains->kept);
    }
    return EXIT_DONE;
}

int sandbox_command_remove(struct invocation *invocation)
{
    const struct state *state = &invocation->state;
    const char *name = invocation->operands[0];
    struct diag diag;

    if (!sandbox_name_check(name, &diag))
        return fail_with(EXIT_USAGE, &diag);

    char *summary = xasprintf("sandbox rm %s", name);
    struct remains remains = {0};
    int lock = change_begin_in(state, name, CHANGE_EXISTENCE, &diag);
    int status = lock >= 0 && remove_sandbox(state, name, summary, &remains, &diag)
                     ? report_removal(invocation, &remains)
                     : fail_with(EXIT_REFUSED, &diag);

    file_close(lock);
    free(summary);
    free(remains.kept);
    usage_file_unmap(remains.usage_file);
    return status;
}

int sandbox_command_pause(struct invocation *invocation)
{
    const struct state *state = &invocation->state;
    const char *name = invocation->operands[0];
    struct diag diag;

    if (!sandbox_name_check(name, &diag))
        return fail_with(EXIT_USAGE, &diag);

    /* Traffic stops first, so that neither a lock nor a full disk can hold that up. */
    char *summary = xasprintf("sandbox pause %s", name);
    bool stopped = change_pause(state, name, true, summary);
    int lock = change_begin_in(state, name, CHANGE_SPEC, &diag);
    bool stored = lock >= 0 && store_paused(state, name, true, &diag);
    bool done = stored && change_publish_spec(state, name, stopped ? "" : summary, &diag);

    if (stopped && !stored)
        change_explain_unsaved(&diag);
    file_close(lock);
    free(summary);
    return done ? report(invocation, "paused") : fail_with(EXIT_REFUSED, &diag);
}

int sandbox_command_resume(struct invocation *invocation)
{
    const struct state *state = &invocation->state;
    const char *name = invocation->operands[0];
    struct diag diag;

    if (!sandbox_name_check(name, &diag))
        return fail_with(EXIT_USAGE, &diag);

    char *summary = xasprintf("sandbox resume %s", name);
    int lock = change_begin_in(state, name, CHANGE_SPEC, &diag);
    bool done = lock >= 0 && store_paused(state, name, false, &diag);

    if (done) {
        warn_of_paused_ancestors(state, name);
        change_pause(state, name, false, "");
        done = change_publish_spec(state, name, summary, &diag);
    }
    file_close(lock);
    free(summary);
    return done ? report(invocation, "resumed") : fail_with(EXIT_REFUSED, &diag);
}
