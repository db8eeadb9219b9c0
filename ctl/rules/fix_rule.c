#include "ctl/rules/fix_rule.h"

#include "ctl/cli/cmdline.h"
#include "ctl/rules/edit_request.h"

json_t *fix_rule(const struct fix *fix)
{
    struct fix copy = *fix;
    char *argv[sizeof(copy.packed) / 2 + 1] = {0}, *rest;
    struct edit_request request = {0};
    struct cmdline line;
    struct diag diag;
    json_t *rule = NULL;

    argv[0] = strtok_r(copy.packed, "\n", &rest);
    for (size_t i = 0; argv[i]; i++)
        argv[i + 1] = strtok_r(NULL, "\n", &rest);

    const struct invocation *invocation = &line.invocation;
    /* A fix may come from a log, so it is not let read a file. */
    if (cmdline_parse(&line, argv, &diag) && invocation->command &&
        edit_request_is_rule_verb(invocation->command->name) && !flag_given(invocation, "from") &&
        edit_request_read_operands(&request, invocation, invocation->command->name) == EXIT_DONE &&
        json_array_size(request.rules) == 1)
        rule = json_incref(json_array_get(request.rules, 0));
    edit_request_free(&request);
    cmdline_free(&line);
    return rule;
}
