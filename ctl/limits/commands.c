/* `limit` and `usage`. */
#include <unistd.h>

#include "common/store/file.h"
#include "ctl/cli/command_groups.h"
#include "ctl/cli/output.h"
#include "ctl/daemon/state_change.h"
#include "ctl/limits/flags.h"
#include "ctl/limits/usage.h"
#include "ctl/rules/policy_file.h"
#include "ctl/rules/rule_warnings.h"

/* A scope or a --duration that was lifted once must not bring its old count to a new limit. The
 * proxy is not charging these yet, so nothing is lost if the change then fails. */
static void clear_stale_counts(struct usage_file *usage_file, const struct limit_set *before,
                               const struct limit_set *after)
{
    for (size_t i = 0; i < after->count; i++) {
        uint64_t key = after->scopes[i].key;
        const struct limit_scope *old = limit_set_find(before, key);
        struct tally *tally = usage_file_find(usage_file, key);

        if (tally && !old && key != 0)
            tally_clear(tally);
        else if (tally && (!old || old->caps[LIMIT_DURATION] == LIMIT_NONE))
            tally->started_ms = 0;
    }
}

/* The totals run from before any limit was set, which can come as a surprise. */
static void warn_if_spent(const struct invocation *invocation, const struct usage_file *usage_file,
                          const struct limit_set *set)
{
    const struct limit_scope *whole = limit_set_find(set, 0);
    struct usage usage = tally_usage(&usage_file->tallies[0]);

    for (enum limit_kind kind = 0; whole && kind < LIMIT_CONNECTIONS; kind++)
        if (whole->caps[kind] > 0 && limit_used(kind, usage) >= whole->caps[kind])
            warning("earlier traffic has used up the %s limit; `egressctl%s%s usage --reset` "
                    "counts from now",
                    limit_kind_name(kind), invocation->sandbox_given ? " -s " : "",
                    invocation->sandbox_given ? invocation->sandbox : "");
}

static int run_limit(struct invocation *invocation)
{
    struct limit_set *before = NULL, *after = NULL;
    struct usage_file *usage_file = NULL;
    const struct ruleset *rules;
    struct buffer summary = {0};
    struct edit edit;
    struct diag diag;
    int status = EXIT_REFUSED;

    if (invocation->argument_count == 0)
        return usage_show(invocation);
    if (!edit_begin(&edit, &invocation->state, invocation->sandbox, &diag) ||
        !(before = limit_set_compile(json_object_get(edit.policy, "limits"), &diag)) ||
        !(after = limit_set_compile(json_object_get(edit.policy, "limits"), &diag)) ||
        !(usage_file = usage_file_load(&invocation->state, invocation->sandbox, &diag)))
        goto out;
    if (!limit_flags_apply(invocation, after, &summary, &diag)) {
        status = EXIT_USAGE;
        goto out;
    }
    if (after->count)
        json_object_set_new(edit.policy, "limits", limit_set_to_json(after, true));
    else
        json_object_del(edit.policy, "limits");
    clear_stale_counts(usage_file, before, after);
    if (!edit_commit(&edit, buffer_text(&summary), &diag))
        goto out;
    warn_if_spent(invocation, usage_file, after);
    if ((rules = edit_compile(&edit, NULL)))
        advice_check_metering(rules);
    status = EXIT_DONE;
out:
    edit_end(&edit);
    usage_file_unmap(usage_file);
    limit_set_free(before);
    limit_set_free(after);
    buffer_free(&summary);
    return status == EXIT_DONE ? usage_show(invocation) : fail_with(status, &diag);
}

static int run_usage(struct invocation *invocation)
{
    struct diag diag;

    if (!flag_given(invocation, "reset"))
        return usage_show(invocation);

    int lock = change_begin_in(&invocation->state, invocation->sandbox, CHANGE_POLICY, &diag);
    bool ok = lock >= 0 && usage_file_reset(&invocation->state, invocation->sandbox, &diag) &&
              change_publish(&invocation->state, invocation->sandbox, "usage --reset", &diag);

    file_close(lock);
    return ok ? usage_show(invocation) : fail_with(EXIT_REFUSED, &diag);
}

static const struct flag usage_flags[] = {
    {.name = "reset", .help = "start every count, and the clock of --duration, again"},
    {0},
};

const struct command limit_commands[] = {
    {
        .name = "limit",
        .summary = "Cap bytes, requests, time, cost, tokens, connections or speed",
        .details = "Caps are exact, and hold across reloads and restarts. Limits that you do not "
                   "name stay as they are, and the value `none` lifts one. Each pair of --host and "
                   "--per has limits and counts of its own, and a flow must fit them all.\n\n"
                   "Sizes: 4096, 10MB (powers of 1000), 1.5GiB (powers of 1024). Times: 90s, 10m, "
                   "2h.",
        .examples = "egressctl limit --upload 10MB --download 2GB\n"
                    "egressctl limit --host api.example.com --requests 500 --per hour\n"
                    "egressctl limit --cost 20 --per day\n"
                    "egressctl limit --rate 1MB/s --connections 20\n"
                    "egressctl limit --upload none",
        .flags = {limit_flags},
        .run = run_limit,
    },
    {
        .name = "usage",
        .summary = "Show what is used against what is allowed",
        .details =
            "Counts include the sandboxes that extend this one. --reset leaves the counts of "
            "every other sandbox as they are.",
        .examples = "egressctl usage\negressctl usage --reset",
        .flags = {usage_flags},
        .run = run_usage,
    },
    {0},
};
