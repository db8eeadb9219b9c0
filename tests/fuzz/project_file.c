/* egress.json. A fault names the file, what is granted is shown in printable lines, and each flag
 * that comes out is one that a file may give. */
#include "tests/fuzz/fuzz.h"

#include "ctl/rules/flags.h"
#include "ctl/run/ports.h"
#include "ctl/run/project_grants.h"
#include "rules/policy.h"

static void check_accepted(const struct run_file *file)
{
    const struct run_file *files[] = {file, NULL};
    struct invocation flags = run_files_join(files, &(struct invocation){0});
    struct policy *policy = policy_from_json(file->policy, NULL);
    json_t *grants = project_grants(file);
    struct run_ports ports = {0};
    struct diag diag;

    REQUIRE(policy != NULL);
    REQUIRE(!flag_given(&flags, "file") && !flag_given(&flags, "trust"));
    REQUIRE(file->count == 0 || !flag_is_rule_option(file->arguments[0].flag));
    REQUIRE(json_array_size(grants) >=
            (file->count > 0) + json_array_size(json_object_get(file->json, "rules")));
    for (size_t i = 0; i < json_array_size(grants); i++)
        REQUIRE(is_printable(slice_of(json_string_value(json_array_get(grants, i)))));
    if (!run_ports_read(&ports, &flags, &diag))
        REQUIRE(slice_starts_with(slice_of(run_files_blame(files, &(struct invocation){0}, &diag)),
                                  SLICE("egress.json: line ")));
    json_decref(grants);
    policy_free(policy);
    free((void *)flags.arguments);
}

static void fuzz(struct slice input)
{
    struct run_file file;
    struct diag diag;

    if (run_file_parse(&file, "egress.json", input, &diag))
        check_accepted(&file);
    else
        REQUIRE(slice_starts_with(slice_of(diag.text), SLICE("egress.json: ")));
    run_file_free(&file);
}
