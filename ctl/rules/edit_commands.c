/* The commands that change a policy. Each makes one atomic change, and says what it was. */
#include <stdlib.h>

#include "common/store/file.h"
#include "common/store/json_file.h"
#include "common/store/sandbox.h"
#include "common/text.h"
#include "common/units.h"
#include "ctl/cli/output.h"
#include "ctl/rules/commands.h"
#include "ctl/rules/docker_import.h"
#include "ctl/rules/edit_request.h"
#include "ctl/rules/policy_compare.h"
#include "ctl/rules/policy_file.h"
#include "ctl/rules/policy_json.h"
#include "ctl/rules/rule_warnings.h"
#include "ctl/secrets/secrets_file.h"
#include "rules/error_location.h"
#include "rules/limit.h"
#include "rules/rule.h"

enum { LINES_MAX = 20, SUMMARY_MAX = 1500 };

/* What a command did to a policy. It borrows all of it. */
struct effect {
    const char *fallback;
    const json_t *added, *removed;
    const char *imported; /* the file's name */
    json_t *stricter;
};

static void describe_rules(const char *what, const json_t *rules, struct buffer *out)
{
    size_t count = json_array_size(rules);

    for (size_t i = 0; i < count && i < LINES_MAX; i++) {
        char time[TIME_TEXT_SIZE];
        struct rule rule;
        if (!rule_parse(json_array_get(rules, i), &rule, NULL, NULL))
            continue;
        int64_t until_ms = rule.shadowed_until_ms ? rule.shadowed_until_ms : rule.expires_ms;
        buffer_printf(out, "%s %s: ", rule.shadowed_until_ms ? "shadowed" : what, rule.id);
        rule_describe(&rule, out);
        if (until_ms)
            buffer_printf(out, rule.shadowed_until_ms ? ", which returns at %s" : " until %s",
                          time_format(until_ms, time));
        buffer_append_byte(out, '\n');
        rule_clear(&rule);
    }
    if (count > LINES_MAX)
        buffer_printf(out, "%s %zu more\n", what, count - LINES_MAX);
}

/* A line for each thing done. */
static void describe(const struct effect *effect, const char *added, struct buffer *out)
{
    size_t count = json_array_size(effect->added);

    if (effect->imported)
        buffer_printf(out, "imported %zu rule%s from %s\n", count, count == 1 ? "" : "s",
                      source_excerpt(slice_of(effect->imported)).text);
    if (effect->fallback)
        buffer_printf(out, "policy %s\n", effect->fallback);
    describe_rules("removed", effect->removed, out);
    if (!effect->imported)
        describe_rules(added, effect->added, out);
}

static void summarise(const struct effect *effect, struct buffer *summary)
{
    struct buffer lines = {0};

    describe(effect, "added", &lines);
    for (struct slice rest = slice_take(buffer_slice(&lines), SUMMARY_MAX); rest.length;) {
        text_printable(summary, slice_split(&rest, '\n'));
        buffer_append(summary, slice_of(rest.length ? "; " : ""));
    }
    if (buffer_length(&lines) > SUMMARY_MAX)
        buffer_printf(summary, "... (%zu added and %zu removed in all)",
                      json_array_size(effect->added), json_array_size(effect->removed));
    buffer_free(&lines);
}

static json_t *with_ids(const json_t *rules, bool shadowed)
{
    json_t *list = must(json_array());

    for (size_t i = 0; i < json_array_size(rules); i++) {
        struct rule rule;
        if (!rule_parse(json_array_get(rules, i), &rule, NULL, NULL))
            continue;
        json_t *json = must(json_pack("{ss}", "id", rule.id));
        json_object_update_new(json, rule_to_json(&rule));
        if (shadowed == (rule.shadowed_until_ms != 0))
            json_array_append(list, json);
        json_decref(json);
        rule_clear(&rule);
    }
    return list;
}

static void report(const struct invocation *invocation, const struct edit *edit,
                   const struct effect *effect)
{
    struct buffer lines = {0}, printable = {0};

    if (invocation->json) {
        print_json(json_pack("{ss sb ss* so so so sO*}", "sandbox", edit->sandbox, "changed",
                             edit->changed, "default", effect->fallback, "added",
                             with_ids(effect->added, false), "removed",
                             with_ids(effect->removed, false), "shadowed",
                             with_ids(effect->removed, true), "stricter", effect->stricter));
        return;
    }
    describe(effect, edit->changed ? "added" : "kept", &lines);
    for (size_t i = 0; i < json_array_size(effect->stricter); i++)
        buffer_printf(&lines, "stricter than Docker: %s\n",
                      json_string_value(json_array_get(effect->stricter, i)));
    for (struct slice rest = buffer_slice(&lines); rest.length;) {
        text_printable(&printable, slice_split(&rest, '\n'));
        buffer_append_byte(&printable, '\n');
    }
    fputs(buffer_text(&printable), stdout);
    buffer_free(&printable);
    buffer_free(&lines);
}

static bool adds_tunnel(const json_t *added)
{
    bool found = false;

    for (size_t i = 0; !found && i < json_array_size(added); i++) {
        struct rule rule;
        found = rule_parse(json_array_get(added, i), &rule, NULL, NULL) && rule_is_tunnel(&rule);
        rule_clear(&rule);
    }
    return found;
}

static bool check_secrets(const struct edit *edit, const struct ruleset *rules, struct diag *diag)
{
    struct secrets *secrets = secrets_file_load(edit->state, edit->sandbox, diag);
    bool ok = secrets != NULL;

    for (size_t i = 0; ok && i < secrets->count; i++) {
        const struct secret *secret = &secrets->list[i];
        for (size_t j = 0; ok && j < secret->host_count; j++)
            ok = advice_check_secret(rules, secret->hosts[j], diag) ||
                 diag_prefix(diag, "secret %s", secret->name);
        if (ok && secret->login.host)
            ok = advice_check_secret(rules, secret->login.host, diag) ||
                 diag_prefix(diag, "secret %s", secret->name);
    }
    secrets_free(secrets);
    return ok;
}

static int advise(struct edit *edit, const json_t *added)
{
    struct diag diag;

    if (!json_array_size(added))
        return EXIT_DONE;
    const struct ruleset *rules = edit_compile(edit, &diag);
    bool ok = rules && (!adds_tunnel(added) || check_secrets(edit, rules, &diag)) &&
              advice_give(rules, added, &diag);
    if (ok)
        advice_check_metering(rules);
    return ok ? EXIT_DONE : fail_with(EXIT_REFUSED, &diag);
}

static int finish(const struct invocation *invocation, struct edit *edit,
                  const struct effect *effect)
{
    struct buffer summary = {0};
    struct diag diag;
    int status = advise(edit, effect->added);

    if (status != EXIT_DONE)
        return status;
    summarise(effect, &summary);
    if (edit_commit(edit,
                    buffer_length(&summary) ? buffer_text(&summary) : invocation->command->name,
                    &diag))
        report(invocation, edit, effect);
    else
        status = fail_with(EXIT_REFUSED, &diag);
    buffer_free(&summary);
    return status;
}

/* `status` is that of reading the request, which this frees. */
static int carry_out(const struct invocation *invocation, struct edit_request *request, int status)
{
    struct edit edit = {.lock = -1};
    json_t *removed = must(json_array());
    struct effect effect = {.added = request->rules, .removed = removed};
    struct diag diag;

    if (status == EXIT_DONE && !edit_begin(&edit, &invocation->state, invocation->sandbox, &diag))
        status = fail_with(EXIT_REFUSED, &diag);
    if (status == EXIT_DONE &&
        (status = edit_request_apply(request, edit.policy, removed, &diag)) != EXIT_DONE) {
        status = edit_blame_original(&edit, &diag) ? EXIT_REFUSED : status;
        fail_with(status, &diag);
    }
    if (request->fallback)
        effect.fallback = json_string_value(json_object_get(edit.policy, "default"));
    if (status == EXIT_DONE)
        status = finish(invocation, &edit, &effect);
    edit_end(&edit);
    json_decref(removed);
    edit_request_free(request);
    return status;
}

static int run_on_operands(const struct invocation *invocation, const char *verb)
{
    struct edit_request request;
    int status = edit_request_read_operands(&request, invocation, verb);

    return carry_out(invocation, &request, status);
}

int run_rule_verb(struct invocation *invocation)
{
    return run_on_operands(invocation, invocation->command->name);
}

int run_remove(struct invocation *invocation)
{
    return run_on_operands(invocation, "remove");
}

int run_preset_add(struct invocation *invocation)
{
    return run_on_operands(invocation, "preset");
}

int run_policy(struct invocation *invocation)
{
    if (!invocation->operand_count)
        return show_default_policy(invocation);
    return carry_out(invocation, &(struct edit_request){.fallback = invocation->operands[0]},
                     EXIT_DONE);
}

int run_proxy(struct invocation *invocation)
{
    const char *named = invocation->operands[0];
    struct edit_request request;
    struct diag diag;

    if (named && !sandbox_name_check(named, &diag))
        return fail_with(EXIT_USAGE, &diag);
    if (named && invocation->sandbox_given && strcmp(named, invocation->sandbox) != 0)
        return fail(EXIT_USAGE, "both %s and -s %s name the sandbox; keep one", named,
                    invocation->sandbox);
    if (invocation->argument_count == invocation->operand_count)
        return fail(EXIT_USAGE,
                    "`proxy` needs a flag such as --allow-host; see `egressctl proxy --help`");
    if (named)
        invocation->sandbox = named;
    int status = edit_request_read_flags(&request, invocation);
    return carry_out(invocation, &request, status);
}

int run_preset_remove(struct invocation *invocation)
{
    json_t *removed = must(json_array());
    struct edit edit;
    struct diag diag;
    bool ok = edit_begin(&edit, &invocation->state, invocation->sandbox, &diag);

    for (char **name = invocation->operands; ok && *name; name++)
        ok = policy_json_remove_preset(edit.policy, *name, removed) ||
             diag_quote(&diag, slice_of(*name),
                        "is not a preset that this sandbox has; see `egressctl preset list`");
    if (!(ok = ok && policy_json_add(edit.policy, NULL, NULL, &diag)))
        edit_blame_original(&edit, &diag);
    int status = ok ? finish(invocation, &edit, &(struct effect){.removed = removed})
                    : fail_with(EXIT_REFUSED, &diag);
    edit_end(&edit);
    json_decref(removed);
    return status;
}

/* Sets `*stricter` if the file is Docker's. */
static json_t *read_import(const char *path, json_t **stricter, struct diag *diag)
{
    struct buffer bytes = {0}, decoded = {0};
    json_t *json = NULL, *policy = NULL;
    struct slice text;

    if (!file_read_input(path, POLICY_MAX_BYTES, &bytes, diag))
        goto done;
    if (text_decode(buffer_slice(&bytes), &decoded, &text, diag))
        json = source_parse_json(text, diag);
    if (json && docker_recognise(json)) {
        *stricter = must(json_array());
        policy = docker_translate(text, json, *stricter, diag);
    } else if (json) {
        policy = policy_file_parse(text, diag);
    }
    if (!limits_check_units(json_object_get(policy, "limits"), diag)) {
        json_decref(policy);
        policy = NULL;
    }
    if (!policy)
        diag_prefix(diag, "%s", file_input_name(path));
done:
    json_decref(json);
    buffer_free(&decoded);
    buffer_free(&bytes);
    return policy;
}

/* Without a default the parent's applies, or else `deny`, which is safe unless it is looser. */
static bool default_would_loosen(const struct edit *edit, const json_t *old)
{
    struct sandbox_spec spec;
    enum fallback own;

    if (!fallback_parse(slice_of(json_string_value(old)), &own, NULL) ||
        !sandbox_load(edit->state, edit->sandbox, &spec, NULL) || !*spec.extends)
        return false;
    struct ruleset *above = policy_file_ruleset(edit->state, spec.extends, NULL, NULL);
    bool loosens = !above || fallback_openness(ruleset_fallback(above)) > fallback_openness(own);
    policy_file_ruleset_free(above);
    return loosens;
}

static void keep_unmentioned(struct edit *edit)
{
    static const char *const keys[] = {"limits", "scan", "capture", "deny_at", "default"};
    json_t *old = json_file_parse(buffer_slice(&edit->original.bytes), NULL);

    if (edit->original.exists && !old)
        warning("the old policy is damaged, so its limits and its scan cannot be kept");
    if (!json_object_get(edit->policy, "scan") && !json_object_get(edit->policy, "scan_except"))
        json_object_set(edit->policy, "scan_except", json_object_get(old, "scan_except"));
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        json_t *value = json_object_get(old, keys[i]);

        if (!value || json_object_get(edit->policy, keys[i]) ||
            (strcmp(keys[i], "default") == 0 && !default_would_loosen(edit, value)))
            continue;
        json_object_set(edit->policy, keys[i], value);
        notice("the file has no \"%s\", so that stays as it was", keys[i]);
    }
    json_decref(old);
}

int run_import(struct invocation *invocation)
{
    struct effect effect = {.imported = file_input_name(invocation->operands[0])};
    struct edit edit = {.lock = -1};
    struct diag diag;
    json_t *policy = read_import(invocation->operands[0], &effect.stricter, &diag);
    int status;

    effect.added = json_object_get(policy, "rules");
    effect.fallback = json_string_value(json_object_get(policy, "default"));
    if (policy && edit_begin_with(&edit, &invocation->state, invocation->sandbox, policy, &diag)) {
        keep_unmentioned(&edit);
        status = finish(invocation, &edit, &effect);
    } else {
        status = fail_with(policy ? EXIT_REFUSED : EXIT_USAGE, &diag);
    }
    edit_end(&edit);
    json_decref(effect.stricter);
    return status;
}
