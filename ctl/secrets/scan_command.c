/* `scan`. */
#include <stdlib.h>

#include "ctl/cli/output.h"
#include "ctl/rules/policy_file.h"
#include "ctl/secrets/commands.h"
#include "rules/scan_exceptions.h"
#include "secrets/leak_patterns.h"

/* An exception for a name that no pattern has would do nothing. */
static bool check_name(struct slice exception, const struct leak_patterns *patterns,
                       struct diag *diag)
{
    struct slice name = slice_trim(slice_split(&exception, '='));

    for (size_t i = 0; i < patterns->count; i++)
        if (slice_equals(name, slice_of(patterns->list[i].name)))
            return true;
    return diag_quote(diag, name, "is not the name of a pattern in " LEAK_PATTERNS_FILE);
}

static bool add_exceptions(const struct invocation *invocation, struct slice text, json_t *policy,
                           struct buffer *summary, struct diag *diag)
{
    struct leak_patterns *patterns = leak_patterns_compile(text, diag);
    bool ok = patterns != NULL;

    for (size_t i = 0; ok && i < invocation->argument_count; i++) {
        const char *value = invocation->arguments[i].value;

        if (!argument_is(&invocation->arguments[i], "except"))
            continue;
        ok =
            scan_exceptions_add(policy, value, diag) && check_name(slice_of(value), patterns, diag);
        buffer_printf(summary, " --except %s", value);
    }
    leak_patterns_free(patterns);
    return ok;
}

/* Faulty patterns are reported now, and not when the first request depends on them. `mode` is NULL
 * to leave it as it is. */
static bool change(const struct invocation *invocation, const enum scan_mode *mode,
                   struct diag *diag)
{
    bool excepts = flag_given(invocation, "except");
    bool needs_patterns = excepts || (mode && *mode != SCAN_OFF);
    struct buffer patterns = {0}, summary = {0};
    struct edit edit;
    bool ok = edit_begin(&edit, &invocation->state, invocation->sandbox, diag) &&
              (!needs_patterns || leak_patterns_read(&invocation->state, &patterns, diag));

    buffer_printf(&summary, "scan%s%s", mode ? " " : "", mode ? scan_mode_name(*mode) : "");
    if (ok && mode && *mode == SCAN_OFF)
        json_object_del(edit.policy, "scan");
    else if (ok && mode)
        json_object_set_new(edit.policy, "scan", json_string(scan_mode_name(*mode)));
    if (ok && flag_given(invocation, "no-exceptions")) {
        json_object_del(edit.policy, "scan_except");
        buffer_append(&summary, SLICE(" --no-exceptions"));
    }
    ok = ok &&
         (!excepts ||
          add_exceptions(invocation, buffer_slice(&patterns), edit.policy, &summary, diag)) &&
         edit_commit(&edit, buffer_text(&summary), diag);
    edit_end(&edit);
    buffer_free(&patterns);
    buffer_free(&summary);
    return ok;
}

static void print_setting(enum scan_mode mode, const struct scan_exceptions *exceptions, bool json)
{
    json_t *list = must(json_array());

    if (!json)
        printf("scan %s\n", scan_mode_name(mode));
    for (size_t i = 0; i < exceptions->count; i++) {
        const struct scan_exception *exception = &exceptions->at[i];
        json_t *text = json_sprintf("%s=%s", exception->name, pattern_text(exception->host));

        if (!json)
            printf("except %s\n", json_string_value(text));
        json_array_append_new(list, text);
    }
    if (json)
        print_json(json_pack("{ss sO*}", "scan", scan_mode_name(mode), "except",
                             exceptions->count ? list : NULL));
    json_decref(list);
}

int run_scan(struct invocation *invocation)
{
    const char *word = invocation->operands[0];
    bool changes =
        word || flag_given(invocation, "except") || flag_given(invocation, "no-exceptions");
    enum scan_mode mode = SCAN_OFF;
    struct ruleset *rules;
    struct diag diag;

    if (word && !scan_mode_parse(slice_of(word), &mode))
        return fail(EXIT_USAGE, "`scan` takes off, log or block");
    if ((changes && !change(invocation, word ? &mode : NULL, &diag)) ||
        !(rules = policy_file_ruleset(&invocation->state, invocation->sandbox, NULL, &diag)))
        return fail(EXIT_REFUSED, "%s", diag.text);

    enum scan_mode binding = ruleset_scan_mode(rules);

    if (binding != policy_scan_mode(rules->policy))
        notice("a sandbox that this one extends is set to `%s`, which binds it",
               scan_mode_name(binding));
    if (policy_scan_exceptions(rules->policy)->count && rules->parent &&
        ruleset_scan_mode(rules->parent) == SCAN_BLOCK)
        warning("these exceptions have no effect; make them where `block` is set");
    print_setting(binding, policy_scan_exceptions(rules->policy), invocation->json);
    policy_file_ruleset_free(rules);
    return EXIT_DONE;
}
