#include "ctl/run/run_policy.h"

#include "ctl/cli/output.h"
#include "ctl/limits/flags.h"
#include "ctl/rules/flags.h"
#include "ctl/rules/policy_file.h"
#include "ctl/rules/rule_warnings.h"
#include "rules/policy.h"
#include "rules/scan_exceptions.h"

/* Each cap replaces an earlier one of its kind and scope. */
static void add_limits(json_t *policy, const json_t *limits)
{
    struct limit_set *all = must(limit_set_compile(json_object_get(policy, "limits"), NULL));
    struct limit_set *added = must(limit_set_compile(limits, NULL));

    for (const struct limit_scope *scope = added->scopes; scope < added->scopes + added->count;
         scope++)
        for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++)
            if (scope->caps[kind] != LIMIT_NONE)
                limit_set_put(all, scope->host, scope->window, kind, scope->caps[kind]);
    json_object_set_new(policy, "limits", limit_set_to_json(all, true));
    limit_set_free(all);
    limit_set_free(added);
}

static bool add_policy(json_t *policy, const struct run_file *file, struct diag *diag)
{
    json_t *fallback = json_object_get(file->policy, "default");
    json_t *rules = json_object_get(file->policy, "rules");
    json_t *limits = json_object_get(file->policy, "limits");
    struct limit_set *check;

    if (fallback)
        json_object_set(policy, "default", fallback);
    if (rules)
        json_array_extend(json_object_get(policy, "rules"), rules);
    if (limits)
        add_limits(policy, limits);
    check = limit_set_compile(json_object_get(policy, "limits"), diag); /* too many, together */
    limit_set_free(check);
    return check || run_file_blame(file, "limits", diag);
}

/* The flags that are not about rules. */
static bool add_settings(const struct invocation *flags, json_t *policy, int64_t *duration_ms,
                         struct diag *diag)
{
    const char *scan = flag_value(flags, "scan");
    enum scan_mode mode;

    if (scan && (!scan_mode_parse(slice_of(scan), &mode) || mode == SCAN_OFF))
        return diag_set(diag, "--scan takes log or block");
    if (scan)
        json_object_set_new(policy, "scan", json_string(scan_mode_name(mode)));
    for (size_t i = 0; i < flags->argument_count; i++)
        if (argument_is(&flags->arguments[i], "scan-except") &&
            !scan_exceptions_add(policy, flags->arguments[i].value, diag))
            return diag_prefix(diag, "--scan-except");
    if (flag_given(flags, "capture"))
        json_object_set_new(policy, "capture", json_object());
    return limit_flags_apply_max(flags, policy, duration_ms, diag);
}

/* One key at a time, so that a fault has its line. */
static int add_file(const struct invocation *invocation, const struct run_file *file,
                    json_t *policy, int64_t *duration_ms)
{
    struct invocation flags = *invocation;
    struct diag diag;

    if (!add_policy(policy, file, &diag))
        return fail_with(EXIT_USAGE, &diag);
    for (size_t first = 0, end = 0; first < file->count; first = end) {
        while (end < file->count && file->keys[end] == file->keys[first])
            end++;
        flags.arguments = &file->arguments[first];
        flags.argument_count = end - first;

        int status = rule_flags_apply(&flags, flags.sandbox, policy);

        diag_set(&diag, "the fault above is in this key");
        if (status == EXIT_DONE && !add_settings(&flags, policy, duration_ms, &diag))
            status = EXIT_USAGE;
        if (status != EXIT_DONE) {
            run_file_blame(file, file->keys[first], &diag);
            return fail_with(status, &diag);
        }
    }
    return EXIT_DONE;
}

static void check_metering(const struct invocation *invocation, const json_t *policy)
{
    const json_t *limits = json_object_get(policy, "limits");
    struct ruleset *rules =
        limits ? policy_file_ruleset_under(&invocation->state, invocation->sandbox, policy, NULL)
               : NULL;

    if (rules)
        advice_check_metering(rules);
    policy_file_ruleset_free(rules);
}

int run_policy_build(const struct invocation *invocation, const struct run_file *const *files,
                     json_t *policy, int64_t *duration_ms)
{
    int status = EXIT_DONE;
    struct diag diag;

    for (size_t i = 0; status == EXIT_DONE && files[i]; i++)
        status = add_file(invocation, files[i], policy, duration_ms);
    if (status == EXIT_DONE)
        status = rule_flags_apply(invocation, invocation->sandbox, policy);
    if (status == EXIT_DONE && !add_settings(invocation, policy, duration_ms, &diag))
        status = fail_with(EXIT_USAGE, &diag);
    if (status == EXIT_DONE)
        check_metering(invocation, policy);
    return status;
}
