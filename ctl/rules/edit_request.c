#include "ctl/rules/edit_request.h"

#include <errno.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/store/file.h"
#include "common/units.h"
#include "ctl/cli/output.h"
#include "ctl/rules/flags.h"
#include "ctl/rules/host_list.h"
#include "ctl/rules/lockfile.h"
#include "ctl/rules/policy_json.h"
#include "ctl/rules/preset.h"
#include "ctl/rules/repo_rules.h"
#include "rules/rule.h"

#define LONGEST_LIFE_MS (100LL * 365 * 24 * 60 * 60 * 1000)

static const struct verb {
    const char *name;
    const char *action, *key; /* NULL for one that stands for several rules */
} verbs[] = {
    {"allow-host", "allow", "host"},   {"allow-cidr", "allow", "cidr"},
    {"block-host", "block", "host"},   {"block-cidr", "block", "cidr"},
    {"bypass-host", "bypass", "host"}, {"bypass-cidr", "bypass", "cidr"},
    {"allow-tcp", "tcp", "host"},      {"ask-host", "ask", "host"},
    {"allow-repo", NULL, NULL},        {"preset", NULL, NULL},
};

/* A verb, and the arguments among which its patterns and options stand. */
struct group {
    const struct verb *verb;
    const struct argument *first, *end;
    json_t *options; /* the members that each of its rules gets */
    json_t *rules;
    json_t *repository;  /* the options of allow-repo */
    json_t *locks;       /* what its lock files hold */
    bool wants_registry; /* it has an option of a package registry's rule */
};

static const struct verb *verb_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        if (strcmp(verbs[i].name, name) == 0)
            return &verbs[i];
    return NULL;
}

bool edit_request_is_rule_verb(const char *command)
{
    return verb_named(command) && verb_named(command)->action;
}

static bool is_option(const struct argument *argument)
{
    return argument->flag && flag_is_rule_option(argument->flag);
}

static void add_word(json_t *options, const char *key, struct slice word)
{
    if (!json_object_get(options, key))
        json_object_set_new(options, key, json_array());
    json_array_append_new(json_object_get(options, key),
                          json_stringn_nocheck(word.data, word.length));
}

static void add_words(json_t *options, const char *key, struct slice list)
{
    do
        add_word(options, key, slice_split(&list, ','));
    while (list.length);
}

static bool read_condition(struct slice text, json_t *options, struct diag *diag)
{
    struct slice globs = text;
    char *fact = slice_dup(slice_trim(slice_split(&globs, '=')));

    if (!json_object_get(options, "where"))
        json_object_set_new(options, "where", json_object());

    bool ok = *fact && globs.length && strspn(fact, "abcdefghijklmnopqrstuvwxyz") == strlen(fact);

    if (ok)
        add_words(json_object_get(options, "where"), fact, globs);
    free(fact);
    return ok || diag_quote(diag, text, "is not a condition such as --where op=fetch");
}

static bool read_lifetime(const char *text, json_t *options, struct diag *diag)
{
    char time[TIME_TEXT_SIZE];
    int64_t ms;

    if (!duration_parse(slice_of(text), &ms, diag))
        return diag_prefix(diag, "--for");
    if (ms <= 0 || ms > LONGEST_LIFE_MS)
        return diag_set(diag, "--for takes more than no time and at most 100 years; leave it out "
                              "for a rule that lasts");
    json_object_set_new(options, "expires", json_string(time_format(clock_wall_ms() + ms, time)));
    return true;
}

static bool read_option(const struct argument *argument, struct group *group, struct diag *diag)
{
    const struct api_option *of_api = api_option_for_flag(argument->flag->name);
    struct slice value = slice_of(argument->value);
    json_t *options = group->options;

    group->wants_registry |= argument_is(argument, "downloads-only") ||
                             (of_api && api_option_for_key(&npm_registry.api, of_api->key));
    if (argument_is(argument, "method")) {
        add_words(options, "methods", value);
    } else if (argument_is(argument, "api")) {
        json_object_set_new(options, "api", json_string_nocheck(argument->value));
    } else if (argument_is(argument, "where")) {
        return read_condition(value, options, diag);
    } else if (argument_is(argument, "lockfile")) {
        return lockfile_load(argument->value, group->locks, diag);
    } else if (of_api && of_api->is_list) {
        add_words(options, of_api->key, value);
    } else if (of_api) {
        json_object_set_new(options, of_api->key, json_string_nocheck(argument->value));
    } else if (argument_is(argument, "push")) {
        add_words(group->repository, "push", value);
    } else if (argument_is(argument, "pull-requests")) {
        json_object_set_new(group->repository, "pull_requests", json_true());
    } else if (argument_is(argument, "path")) {
        add_word(options, "paths", value);
    } else if (argument_is(argument, "private")) {
        json_object_set_new(options, "private", json_true());
    } else if (argument_is(argument, "for")) {
        return read_lifetime(argument->value, options, diag);
    } else if (argument_is(argument, "note")) {
        return json_object_set_new(options, "note", json_string(argument->value)) == 0 ||
               diag_set(diag, "--note must be UTF-8 text");
    }
    return true;
}

static bool bind_registry(const struct group *group, json_t *rule, struct diag *diag)
{
    struct slice api = slice_trim(slice_of(json_string_value(json_object_get(rule, "api"))));

    if (group->wants_registry && !package_registry_of(api_named(api)))
        return diag_set(diag, "--min-age, --lockfile and --downloads-only are for a rule with "
                              "--api npm, pypi or crates, or for the preset of that name");
    return !json_object_size(group->locks) || lockfile_bind(group->locks, rule, diag);
}

/* A file that no rule took would restrict nothing. */
static bool check_locks_bound(const struct group *group, size_t first_rule, struct diag *diag)
{
    const char *api;
    json_t *lock;

    json_object_foreach (group->locks, api, lock) {
        json_t *files = json_object_get(lock, "lockfiles");
        size_t i = first_rule;

        while (i < json_array_size(group->rules) &&
               !json_equal(json_object_get(json_array_get(group->rules, i), "lockfiles"), files))
            i++;
        if (i == json_array_size(group->rules))
            return diag_set(diag, "%s is a lock file for %s, and follows no rule for that",
                            json_string_value(json_array_get(files, 0)), api);
    }
    return true;
}

/* Takes the reference to `json`. */
static bool add_rule(struct group *group, json_t *json, struct diag *diag)
{
    struct rule rule;

    json_object_update(json, group->options);
    bool ok = bind_registry(group, json, diag) && rule_parse(json, &rule, NULL, diag);
    json_decref(json);
    if (!ok)
        return false;
    json_array_append_new(group->rules, rule_to_json(&rule));
    rule_clear(&rule);
    return json_array_size(group->rules) <= POLICY_MAX_RULES ||
           diag_set(diag, "a policy may have at most %d rules; join some under wildcards or ranges",
                    POLICY_MAX_RULES);
}

static bool add_pattern(struct slice pattern, void *context, struct diag *diag)
{
    struct group *group = context;

    return add_rule(group,
                    must(json_pack("{ss so}", "action", group->verb->action, group->verb->key,
                                   json_stringn_nocheck(pattern.data, pattern.length))),
                    diag);
}

static bool add_preset(struct slice name, void *context, struct diag *diag)
{
    struct buffer text = {0};
    json_t *rule;
    size_t i;

    buffer_append(&text, slice_trim(name));
    json_t *preset = ((struct group *)context)->wants_registry
                         ? preset_load_as_registry(buffer_text(&text), diag)
                         : preset_load(buffer_text(&text), diag);
    bool ok = preset != NULL;
    json_array_foreach (json_object_get(preset, "rules"), i, rule)
        ok = ok && add_rule(context, json_incref(rule), diag);
    json_decref(preset);
    buffer_free(&text);
    return ok;
}

static bool add_repository(struct slice name, struct group *group, struct diag *diag)
{
    json_t *rules = repo_rules(name, json_object_get(group->repository, "push"),
                               json_object_get(group->repository, "pull_requests"), diag);
    bool ok = rules != NULL;

    for (size_t i = 0; ok && i < json_array_size(rules); i++)
        ok = add_rule(group, json_incref(json_array_get(rules, i)), diag);
    json_decref(rules);
    return ok;
}

static bool add_subject(struct group *group, struct slice text, struct diag *diag)
{
    if (strcmp(group->verb->name, "allow-repo") == 0)
        return add_repository(text, group, diag);
    return list_each_in_word(text, group->verb->action ? add_pattern : add_preset, group, diag);
}

static bool add_list(struct group *group, const char *path, struct diag *diag)
{
    struct buffer bytes = {0};
    size_t before = json_array_size(group->rules);
    bool ok = file_read_input(path, POLICY_MAX_BYTES, &bytes, diag) &&
              (list_each_in_file(buffer_slice(&bytes), add_pattern, group, diag) ||
               diag_prefix(diag, "%s", file_input_name(path)));

    buffer_free(&bytes);
    if (ok && json_array_size(group->rules) == before)
        return diag_set(diag, "%s holds no pattern, so nothing was changed", file_input_name(path));
    return ok;
}

static bool read_rules(struct group *group, struct diag *diag)
{
    const struct verb *verb = group->verb;
    size_t before = json_array_size(group->rules);

    for (const struct argument *at = group->first; at < group->end; at++) {
        if (!is_option(at))
            continue;
        if (!flag_fits_verb(at->flag, verb->name))
            return diag_set(diag, "--%s cannot follow %s%s; put it after its rule", at->flag->name,
                            strcmp(verb->name, "preset") == 0 ? "a " : "--", verb->name);
        if (!read_option(at, group, diag))
            return false;
    }
    for (const struct argument *at = group->first; at < group->end; at++) {
        /* Under a flag, the operands are not the verb's: they may be a program to run. */
        bool is_subject = argument_is(group->first, verb->name) ? at == group->first : !at->flag;
        if (is_subject && !add_subject(group, slice_of(at->value), diag))
            return false;
        if (argument_is(at, "from") && !add_list(group, at->value, diag))
            return false;
    }
    if (json_array_size(group->rules) > before)
        return check_locks_bound(group, before, diag);
    return diag_set(diag, "%s needs %s", verb->name,
                    verb->action ? "a pattern, or a list of them with --from FILE" : "a name");
}

/* In `--preset npm --preset pypi --min-age 7d`, the age looks as if it were for both. */
static void warn_of_earlier_preset(const struct group *group, size_t first_rule)
{
    for (size_t i = 0; i < first_rule && json_object_get(group->options, "min_age"); i++) {
        const json_t *rule = json_array_get(group->rules, i);
        struct slice name = slice_of(json_string_value(json_object_get(rule, "source")));

        if (slice_take_prefix(&name, SLICE("preset:")) && package_registry_of(api_named(name)) &&
            !json_object_get(rule, "api")) {
            warning("--min-age is only for the rule just before it, so the preset %.*s allows "
                    "packages of any age; give that its own --min-age",
                    SLICE_ARGS(name));
            return;
        }
    }
}

static int read_group(struct edit_request *request, const struct verb *verb,
                      const struct argument *first, const struct argument *end)
{
    struct group group = {verb,
                          first,
                          end,
                          must(json_object()),
                          request->rules,
                          must(json_object()),
                          must(json_object()),
                          false};
    struct diag diag;
    size_t before = json_array_size(request->rules);
    bool ok = read_rules(&group, &diag);

    if (ok)
        warn_of_earlier_preset(&group, before);
    json_decref(group.options);
    json_decref(group.repository);
    json_decref(group.locks);
    return ok ? EXIT_DONE : fail_with(EXIT_USAGE, &diag);
}

static void edit_request_start(struct edit_request *request)
{
    *request = (struct edit_request){.removals = must(json_array()), .rules = must(json_array())};
}

int edit_request_read_operands(struct edit_request *request, const struct invocation *invocation,
                               const char *verb)
{
    const struct argument *first = invocation->arguments, *end = first + invocation->argument_count;

    edit_request_start(request);
    if (verb_named(verb))
        return read_group(request, verb_named(verb), first, end);
    for (; first < end; first++)
        if (!first->flag)
            json_array_append_new(request->removals, json_string_nocheck(first->value));
    return EXIT_DONE;
}

static bool starts_group(const struct argument *argument)
{
    return argument->flag && (verb_named(argument->flag->name) || argument_is(argument, "remove"));
}

int edit_request_read_flags(struct edit_request *request, const struct invocation *invocation)
{
    const struct argument *at = invocation->arguments, *end = at + invocation->argument_count;
    int status = EXIT_DONE;

    edit_request_start(request);
    request->fallback = flag_value(invocation, "policy");
    while (at < end && status == EXIT_DONE) {
        const struct argument *first = at++;
        if (is_option(first))
            return fail(EXIT_USAGE,
                        "--%s must follow the rule that it belongs to, as in "
                        "--allow-host example.com --%s",
                        first->flag->name, first->flag->name);
        if (argument_is(first, "remove")) {
            json_array_append_new(request->removals, json_string_nocheck(first->value));
        } else if (starts_group(first)) {
            while (at < end && !starts_group(at))
                at++;
            status = read_group(request, verb_named(first->flag->name), first, at);
        }
    }
    policy_json_join_lists(request->rules);
    return status;
}

static bool set_fallback(const char *text, json_t *policy, struct diag *diag)
{
    enum fallback fallback;

    return fallback_parse(slice_of(text), &fallback, diag) &&
           json_object_set_new(policy, "default", json_string(fallback_name(fallback))) == 0;
}

int edit_request_apply(const struct edit_request *request, json_t *policy, json_t *removed,
                       struct diag *diag)
{
    if (request->fallback && !set_fallback(request->fallback, policy, diag))
        return EXIT_USAGE;
    for (size_t i = 0; i < json_array_size(request->removals); i++)
        if (!policy_json_remove(policy, json_string_value(json_array_get(request->removals, i)),
                                removed, diag))
            return errno == ENOENT ? EXIT_REFUSED : EXIT_USAGE;
    return policy_json_add(policy, request->rules, removed, diag) ? EXIT_DONE : EXIT_USAGE;
}

void edit_request_free(struct edit_request *request)
{
    json_decref(request->removals);
    json_decref(request->rules);
}
