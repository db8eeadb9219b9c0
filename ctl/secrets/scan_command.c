/* `scan`. */
#include <stdlib.h>

#include "ctl/cli/output.h"
#include "ctl/rules/policy_file.h"
#include "ctl/secrets/commands.h"
#include "secrets/leak_patterns.h"

/* Faulty patterns are reported now, and not when the first request depends on them. */
static bool set_mode(const struct invocation *invocation, enum scan_mode mode, struct diag *diag)
{
    char *summary = xasprintf("scan %s", scan_mode_name(mode));
    struct buffer patterns = {0};
    struct edit edit;
    bool ok = edit_begin(&edit, &invocation->state, invocation->sandbox, diag) &&
              (mode == SCAN_OFF || leak_patterns_read(&invocation->state, &patterns, diag));

    if (ok && mode == SCAN_OFF)
        json_object_del(edit.policy, "scan");
    else if (ok)
        json_object_set_new(edit.policy, "scan", json_string(scan_mode_name(mode)));
    ok = ok && edit_commit(&edit, summary, diag);
    edit_end(&edit);
    buffer_free(&patterns);
    free(summary);
    return ok;
}

int run_scan(struct invocation *invocation)
{
    const char *word = invocation->operands[0];
    enum scan_mode mode = SCAN_OFF;
    struct ruleset *rules;
    struct diag diag;

    if (word && !scan_mode_parse(slice_of(word), &mode))
        return fail(EXIT_USAGE, "`scan` takes off, log or block");
    if ((word && !set_mode(invocation, mode, &diag)) ||
        !(rules = policy_file_ruleset(&invocation->state, invocation->sandbox, NULL, &diag)))
        return fail_with(EXIT_REFUSED, &diag);

    enum scan_mode binding = ruleset_scan_mode(rules);

    if (binding != policy_scan_mode(rules->policy))
        notice("a sandbox that this one extends is set to `%s`, which binds it",
               scan_mode_name(binding));
    if (invocation->json)
        print_json(json_pack("{s:s}", "scan", scan_mode_name(binding)));
    else
        printf("scan %s\n", scan_mode_name(binding));
    policy_file_ruleset_free(rules);
    return EXIT_DONE;
}
