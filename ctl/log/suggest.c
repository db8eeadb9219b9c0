/* `egressctl log suggest`: a policy for the traffic that was let through, and remarks on the rest.
 */
#include <stdlib.h>

#include "api/package.h"
#include "common/clock.h"
#include "common/store/sandbox.h"
#include "ctl/cli/output.h"
#include "ctl/log/commands.h"
#include "ctl/log/filter.h"
#include "ctl/log/suggest_actions.h"
#include "ctl/rules/policy_file.h"
#include "ctl/rules/policy_json.h"
#include "ctl/rules/preset.h"
#include "rules/rule.h"

enum { LISTED_MAX = 50 };

struct suggestion {
    const struct state *state;
    const char *sandbox; /* the one whose policy this is meant to replace */
    json_t *present;     /* that policy; NULL if it cannot be read */
    struct traffic traffic;
    bool *covered; /* by a preset, for each visit */
    bool project;  /* it is to be a project file */
    bool exact_paths, widen;
    bool *incomplete; /* for each visit: some of what passed has no rule */
    json_t *rules;
};

#define REMARK(...) ((void)fprintf(stderr, __VA_ARGS__))

/* Keeps the limits and other settings of `present`, if given, lest an import lift them. */
static void format_policy(json_t *present, json_t *rules, struct buffer *out)
{
    json_t *policy = present ? must(json_copy(present)) : policy_json_new();

    json_object_set_new(policy, "default", json_string("deny"));
    json_object_set(policy, "rules", rules);
    policy_json_format(policy, out);
    json_decref(policy);
}

/* A project file is a policy without the settings that `run` has no flag for. */
static void keep_project_settings(json_t *present)
{
    const char *scan = json_string_value(json_object_get(present, "scan"));

    json_object_del(present, "$schema");
    json_object_del(present, "deny_at");
    json_object_del(present, "capture");
    if (scan && strcasecmp(scan, "off") == 0)
        json_object_del(present, "scan");
}

static struct policy *compile(json_t *rules, struct diag *diag)
{
    struct buffer text = {0};

    format_policy(NULL, rules, &text);

    struct policy *policy = policy_compile(buffer_slice(&text), diag);

    buffer_free(&text);
    return policy;
}

static size_t count_hosts(const json_t *rules)
{
    json_t *hosts = must(json_object()), *rule;
    size_t index;

    json_array_foreach (rules, index, rule)
        json_object_set_new(hosts, json_string_value(json_object_get(rule, "host")), json_true());

    size_t count = json_object_size(hosts);

    json_decref(hosts);
    return count;
}

static bool preset_covers(const struct suggestion *suggestion, size_t index,
                          const struct policy *policy)
{
    const struct visit *visit = suggestion->traffic.visits[index];

    return !suggestion->covered[index] && !visit->action_count && visit_passed(visit) &&
           visit_is_admitted(visit, policy);
}

/* A preset fits if at least half of its hosts were used as it allows, and it lifts no refusal.
 * Returns a score that grows with the hosts used and falls with the others; 0 if it does not fit.
 */
static size_t score_preset(const struct suggestion *suggestion, json_t *rules)
{
    struct policy *policy = compile(rules, NULL);
    size_t used = 0, hosts = count_hosts(rules);
    bool lifts = false;

    if (!policy)
        return 0;
    for (size_t i = 0; i < suggestion->traffic.count; i++) {
        used += preset_covers(suggestion, i, policy);
        lifts |= visit_refusal_is_lifted(suggestion->traffic.visits[i], policy);
    }
    policy_free(policy);
    return lifts || used == 0 || 2 * used < hosts ? 0 : 3 * used - hosts;
}

static void use_preset(struct suggestion *suggestion, const char *name, json_t *rules)
{
    struct policy *policy = must(compile(rules, NULL));

    for (size_t i = 0; i < suggestion->traffic.count; i++)
        suggestion->covered[i] |= preset_covers(suggestion, i, policy);
    json_array_extend(suggestion->rules, rules);
    policy_free(policy);
    REMARK(
        "The preset %s fits, and allows somewhat more than was seen; --no-presets does without.\n",
        name);
}

/* Those that follow a tool's settings are left out: they would run the tool, only to give the rule
 * that its traffic gives anyway. */
static json_t *load_presets(void)
{
    json_t *names = preset_names(NULL), *presets = must(json_object()), *name;
    size_t index;

    json_array_foreach (names, index, name) {
        json_t *file = preset_read(json_string_value(name), NULL);
        json_t *preset = file && !json_object_get(file, "tool")
                             ? preset_load(json_string_value(name), NULL)
                             : NULL;

        if (preset)
            json_object_set(presets, json_string_value(name), json_object_get(preset, "rules"));
        json_decref(preset);
        json_decref(file);
    }
    json_decref(names);
    return presets;
}

static void choose_presets(struct suggestion *suggestion)
{
    json_t *presets = load_presets(), *rules;
    const char *name, *best;

    do {
        size_t best_score = 0;

        best = NULL;
        json_object_foreach (presets, name, rules) {
            size_t score = score_preset(suggestion, rules);

            if (score > best_score) {
                best_score = score;
                best = name;
            }
        }
        if (best)
            use_preset(suggestion, best, json_object_get(presets, best));
    } while (best);
    json_decref(presets);
}

static json_t *keys_of(json_t *object)
{
    json_t *keys = must(json_array()), *value;
    const char *key;

    json_object_foreach (object, key, value)
        json_array_append_new(keys, json_string(key));
    return keys;
}

/* `json` has the members that narrow the rule. */
static bool add_scoped(json_t *rules, const struct visit *visit, const char *action, json_t *json)
{
    const struct destination *destination = &visit->destination;
    bool private = visit->address.family && !host_is_address(&destination->host) &&
                   traffic_is_private(destination, &visit->address);
    struct rule rule;

    json_object_update_new(
        json, json_pack("{ss ss sb}", "action", action, "host", visit->name, "private", private));

    bool valid = rule_parse(json, &rule, NULL, NULL);

    if (valid)
        json_array_append_new(rules, rule_to_json(&rule));
    rule_clear(&rule);
    return valid;
}

/* Takes the references to `methods` and `paths`, either of which may be NULL. */
static bool add_rule(json_t *rules, const struct visit *visit, const char *action, json_t *methods,
                     json_t *paths)
{
    json_t *json = must(json_pack("{so* so*}", "methods", methods, "paths", paths));
    bool valid = add_scoped(rules, visit, action, json);

    json_decref(json);
    return valid;
}

static bool add_action_rules(const struct suggestion *suggestion, const struct visit *visit)
{
    bool whole = true;
    json_t *scopes = suggest_action_scopes(visit, suggestion->widen, &whole);

    for (size_t i = 0; i < json_array_size(scopes); i++)
        whole &= add_scoped(suggestion->rules, visit, "allow", json_array_get(scopes, i));
    json_decref(scopes);
    return whole;
}

/* Rules for these very paths. False if some of them have none. */
static bool add_path_rules(const struct suggestion *suggestion, const struct visit *visit,
                           json_t *methods, json_t *paths)
{
    json_t *rules = suggestion->rules, *some = must(json_array()), *unused;
    bool whole = !json_object_get(paths, "");
    size_t left = json_object_size(paths);
    const char *path;

    json_object_foreach (paths, path, unused) {
        if (*path)
            json_array_append_new(some, json_string(path));
        if ((--left && json_array_size(some) < RULE_PATHS_MAX) || !json_array_size(some))
            continue;
        whole &= add_rule(rules, visit, "allow", json_incref(methods), json_incref(some));
        json_array_clear(some);
    }
    if (!whole && suggestion->widen) {
        REMARK("%s gets every path for %s, as not all that were seen can be listed.\n", visit->name,
               json_string_value(json_array_get(methods, 0)));
        whole = add_rule(rules, visit, "allow", json_incref(methods), NULL);
    }
    json_decref(some);
    json_decref(methods);
    return whole;
}

/* Only a rule that lists a method that writes admits a WebSocket, and POST is the mildest. */
static bool add_request_rules(const struct suggestion *suggestion, const struct visit *visit,
                              const struct requests *requests)
{
    const char *method, *write = requests == &visit->upgraded ? "POST" : NULL;
    json_t *paths;
    bool whole = true;

    json_object_foreach (requests->by_method, method, paths)
        whole &= add_path_rules(suggestion, visit, json_pack("[ss*]", method, write), paths);
    if (write && json_object_size(requests->by_method))
        REMARK("The rule for the WebSockets of %s also admits POST to their paths.\n", visit->name);
    return whole;
}

static bool a_method_was_also_refused(const struct visit *visit)
{
    const char *method, *path;
    json_t *paths, *unused;

    json_object_foreach (visit->refused.by_method, method, paths) {
        json_t *passed = json_object_get(visit->passed.by_method, method);

        /* A request that was refused at first, and then allowed, needs no such care. */
        json_object_foreach (paths, path, unused)
            if (passed && !json_object_get(passed, path))
                return true;
    }
    return false;
}

/* False if some of what passed is left out, because only a wider rule would admit it. */
static bool add_rules(const struct suggestion *suggestion, const struct visit *visit)
{
    json_t *rules = suggestion->rules, *passed = visit->passed.by_method;
    bool whole = add_action_rules(suggestion, visit);

    if (visit->tunnel)
        return add_rule(rules, visit, visit->tunnel == MODE_TCP ? "tcp" : "bypass", NULL, NULL);
    if (!json_object_size(passed) && !json_object_size(visit->upgraded.by_method)) {
        if (visit_has_actions(visit, false))
            return whole;
        if (suggestion->widen)
            REMARK("%s gets GET, although no request to it was seen.\n", visit->name);
        return suggestion->widen && add_rule(rules, visit, "allow", json_pack("[s]", "GET"), NULL);
    }
    /* A rule for a whole method would admit any action too. */
    if (suggestion->exact_paths || visit->action_count || a_method_was_also_refused(visit))
        whole &= add_request_rules(suggestion, visit, &visit->passed);
    else if (json_object_size(passed))
        add_rule(rules, visit, "allow", keys_of(passed), NULL);
    return add_request_rules(suggestion, visit, &visit->upgraded) && whole;
}

static void remark_on_passed(const struct suggestion *suggestion, const struct policy *policy)
{
    const struct traffic *traffic = &suggestion->traffic;

    for (size_t i = 0; i < traffic->count; i++) {
        const struct visit *visit = traffic->visits[i];

        if (!visit_passed(visit))
            continue;
        if (visit->rejected_ca)
            REMARK("A client of %s did not trust the CA; it may need bypass-host.\n", visit->name);
        if (suggestion->incomplete[i])
            REMARK("Some traffic to %s is left out, as no rule admits just what was seen; --widen "
                   "writes a wider one.\n",
                   visit->name);
        else if (!visit_is_admitted(visit, policy))
            REMARK("%s also needs a rule for its address; see `egressctl check`.\n", visit->name);
        if (visit_refusal_is_lifted(visit, policy))
            REMARK("%s was both blocked and let through. This policy allows some of what was "
                   "blocked.\n",
                   visit->name);
    }
}

/* A rule for a registry binds whatever other rule lets a request through. */
static bool restricts(const struct rule *rule)
{
    return rule->action >= RULE_ASK || (rule_api(rule) && package_registry_of(rule_api(rule)));
}

/* Traffic shows what to allow, but not what someone chose to refuse. */
static void keep_restrictions(const struct suggestion *suggestion)
{
    size_t index, before = json_array_size(suggestion->rules);
    json_t *json;

    json_array_foreach (json_object_get(suggestion->present, "rules"), index, json) {
        struct rule rule;

        if (rule_parse(json, &rule, NULL, NULL) && restricts(&rule) &&
            !rule_has_expired(&rule, clock_wall_ms())) {
            rule.shadowed_until_ms = 0;
            json_array_append_new(suggestion->rules, rule_to_json(&rule));
        }
        rule_clear(&rule);
    }
    if (json_array_size(suggestion->rules) > before)
        REMARK("This policy keeps the block, ask and registry rules of %s, %zu in all.\n",
               suggestion->sandbox, json_array_size(suggestion->rules) - before);
}

/* The sandbox of a run is gone by now, so its fix is turned to the one that the policy is for. */
static void remark_on_refusal(const struct suggestion *suggestion, const struct visit *visit)
{
    struct fix fix = visit->fix;
    char *sandbox = slice_dup(fix_sandbox(&fix));
    struct buffer command = {0};

    if (!sandbox_exists(suggestion->state, sandbox))
        fix_move(&fix, suggestion->sandbox);
    if (!fix_format_command(&fix, &command))
        buffer_append(&command, slice_of(visit->fix_command));

    const char *text = buffer_text(&command);

    REMARK("  %s (%s)%s%s\n", visit->name, reason_name(visit->refusal),
           *text ? "; to allow it: " : "", text);
    buffer_free(&command);
    free(sandbox);
}

static void remark_on_refused(const struct suggestion *suggestion, const struct policy *policy)
{
    const struct traffic *traffic = &suggestion->traffic;
    size_t count = 0;

    for (size_t i = 0; i < traffic->count; i++) {
        const struct visit *visit = traffic->visits[i];

        if (!visit->refusal || (visit_passed(visit) && visit_refusal_is_lifted(visit, policy)))
            continue;
        if (count++ == 0)
            REMARK("Blocked, and left out:\n");
        if (count <= LISTED_MAX)
            remark_on_refusal(suggestion, visit);
    }
    if (count > LISTED_MAX)
        REMARK("  and %zu more; see `egressctl log summary --blocked`\n", count - LISTED_MAX);
}

static bool suggest(struct suggestion *suggestion, bool presets, struct diag *diag)
{
    struct traffic *traffic = &suggestion->traffic;
    struct buffer text = {0};

    suggestion->present = policy_file_read(suggestion->state, suggestion->sandbox, diag);
    if (!suggestion->present)
        warning("the present policy's limits are not carried over: %s", diag->text);
    traffic_sort(traffic);
    suggestion->covered = xcalloc(traffic->count + 1, sizeof(*suggestion->covered));
    suggestion->incomplete = xcalloc(traffic->count + 1, sizeof(*suggestion->incomplete));
    if (presets)
        choose_presets(suggestion);
    for (size_t i = 0; i < traffic->count; i++)
        if (visit_passed(traffic->visits[i]) && !suggestion->covered[i])
            suggestion->incomplete[i] = !add_rules(suggestion, traffic->visits[i]);

    struct policy *policy = compile(suggestion->rules, diag);

    if (!policy)
        return diag_prefix(diag, "the traffic does not fit in one policy; narrow it with --host");
    bool found = json_array_size(suggestion->rules) > 0;

    keep_restrictions(suggestion);
    if (suggestion->project)
        keep_project_settings(suggestion->present);
    format_policy(suggestion->present, suggestion->rules, &text);
    (void)fputs(buffer_text(&text), stdout);
    (void)fflush(stdout);
    if (!found)
        REMARK(
            "The log holds no such traffic that was let through; try `egressctl policy audit`.\n");
    if (traffic->incomplete)
        warning("some destinations or methods were too many or too odd, and are left out");
    remark_on_passed(suggestion, policy);
    remark_on_refused(suggestion, policy);
    policy_free(policy);
    buffer_free(&text);
    return true;
}

static void add_entry(void *traffic, const struct log_entry *entry)
{
    /* No rule concerns a published port. */
    if (entry->record.via != VIA_PUBLISHED)
        traffic_add(traffic, entry);
}

int log_command_suggest(struct invocation *invocation)
{
    const char *named = invocation->operands[0];
    bool exists = named && sandbox_exists(&invocation->state, named);
    struct suggestion suggestion = {.state = &invocation->state,
                                    .sandbox = exists ? named : invocation->sandbox,
                                    .exact_paths = flag_given(invocation, "paths"),
                                    .project = flag_given(invocation, "project"),
                                    .widen = flag_given(invocation, "widen"),
                                    .rules = must(json_array())};
    bool presets = !suggestion.exact_paths && !flag_given(invocation, "no-presets");
    struct filter filter;
    struct diag diag;
    int status = EXIT_DONE;

    if (!filter_parse_own(&filter, invocation, named, &diag))
        status = fail_with(EXIT_USAGE, &diag);
    else if (!filter_scan(&filter, &invocation->state, add_entry, &suggestion.traffic, &diag) ||
             !suggest(&suggestion, presets, &diag))
        status = fail_with(EXIT_REFUSED, &diag);
    json_decref(suggestion.present);
    json_decref(suggestion.rules);
    free(suggestion.covered);
    free(suggestion.incomplete);
    traffic_free(&suggestion.traffic);
    filter_free(&filter);
    return status;
}
