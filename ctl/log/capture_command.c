/* `egressctl capture`. */
#include "common/control/message.h"
#include "common/units.h"
#include "ctl/cli/output.h"
#include "ctl/log/commands.h"
#include "ctl/rules/policy_file.h"
#include "rules/capture_setting.h"

/* A new reference, or NULL if a flag is bad. */
static json_t *read_flags(const struct invocation *invocation, struct diag *diag)
{
    json_t *json = must(json_object()), *hosts = must(json_array());
    struct capture_setting *setting;

    for (size_t i = 0; i < invocation->argument_count; i++) {
        const struct argument *argument = &invocation->arguments[i];

        if (argument_is(argument, "host"))
            json_array_append_new(hosts, message_string(argument->value));
        else if (argument_is(argument, "body-bytes"))
            json_object_set_new(json, "body_bytes", message_string(argument->value));
    }
    if (json_array_size(hosts))
        json_object_set(json, "hosts", hosts);
    json_decref(hosts);
    if (!capture_setting_read(json, &setting, diag)) {
        json_decref(json);
        json = NULL;
    }
    capture_setting_free(setting);
    return json;
}

/* `setting` is NULL for off. */
static bool store(const struct invocation *invocation, json_t *setting, struct diag *diag)
{
    struct edit edit;
    bool ok = edit_begin(&edit, &invocation->state, invocation->sandbox, diag);

    if (ok && setting)
        json_object_set(edit.policy, "capture", setting);
    else if (ok)
        json_object_del(edit.policy, "capture");
    ok = ok && edit_commit(&edit, setting ? "capture on" : "capture off", diag);
    edit_end(&edit);
    return ok;
}

static json_t *describe(const char *sandbox, const struct capture_setting *setting)
{
    json_t *hosts = must(json_array());

    for (size_t i = 0; i < setting->host_count; i++)
        json_array_append_new(hosts, message_string(pattern_text(setting->hosts[i])));
    return must(json_pack("{ss so sI}", "sandbox", sandbox, "hosts", hosts, "body_bytes",
                          (json_int_t)setting->body_bytes));
}

static void print_setting(const char *ancestor, const struct capture_setting *setting)
{
    char size[SIZE_TEXT_SIZE];

    printf("capture on for %s", setting->host_count ? "" : "every host, ");
    for (size_t i = 0; i < setting->host_count; i++)
        printf("%s, ", pattern_text(setting->hosts[i]));
    printf("with %s of each body%s%s\n", size_format(setting->body_bytes, size),
           ancestor ? ", as set for the sandbox " : "", ancestor ? ancestor : "");
}

static void print_settings(const struct ruleset *rules, bool json)
{
    json_t *list = must(json_array());

    for (const struct ruleset *at = rules; at; at = at->parent) {
        const struct capture_setting *setting = policy_capture(at->policy);

        if (setting)
            json_array_append_new(list, describe(at->sandbox, setting));
        if (setting && !json)
            print_setting(at == rules ? NULL : at->sandbox, setting);
    }
    if (json)
        print_json(json_pack("{sb sO}", "capture", ruleset_captures(rules), "settings", list));
    else if (!ruleset_captures(rules))
        puts("capture off");
    json_decref(list);
}

int capture_command(struct invocation *invocation)
{
    const char *word = invocation->operands[0];
    bool on = slice_equals_nocase(slice_of(word), SLICE("on"));
    json_t *setting = NULL;
    struct diag diag;

    if (word && !on && !slice_equals_nocase(slice_of(word), SLICE("off")))
        return fail(EXIT_USAGE, "`capture` takes on or off");
    if (!on && (flag_given(invocation, "host") || flag_given(invocation, "body-bytes")))
        return fail(EXIT_USAGE, "--host and --body-bytes go with `capture on`, which replaces the "
                                "whole setting");
    if (on && !(setting = read_flags(invocation, &diag)))
        return fail_with(EXIT_USAGE, &diag);

    struct ruleset *rules =
        !word || store(invocation, setting, &diag)
            ? policy_file_ruleset(&invocation->state, invocation->sandbox, NULL, &diag)
            : NULL;

    json_decref(setting);
    if (!rules)
        return fail_with(EXIT_REFUSED, &diag);
    print_settings(rules, invocation->json);
    policy_file_ruleset_free(rules);
    return EXIT_DONE;
}
