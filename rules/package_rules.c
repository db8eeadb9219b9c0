#include "rules/package_rules.h"

#include <stdlib.h>

#include "common/units.h"
#include "rules/rule_api.h"

struct covering_rule {
    const struct rule *rule;
    const char *sandbox;
};

struct search {
    struct package_rules *rules;
    const struct ruleset *level;
};

static void note_prefix(struct package_rules *rules, const struct words *globs)
{
    for (size_t i = 0; i < globs->count; i++) {
        const char *glob = globs->at[i], *slash = memrchr(glob, '/', strcspn(glob, "*"));
        size_t length = slash ? (size_t)(slash - glob) : 0;

        if (length > rules->prefix_length &&
            slice_starts_with(rules->question->request->path, (struct slice){glob, length + 1}))
            rules->prefix_length = length;
    }
}

/* In the wide way in which a filter does, and whatever the method: an odd spelling or a body must
 * not take a download out from under the rule, to a plain one beside it. */
static bool covers_path(const struct rule *rule, struct slice path)
{
    struct scope paths = {.paths = rule->scope->paths, .globs = rule->scope->globs};
    struct rule filter = {.action = RULE_BLOCK, .pattern = rule->pattern, .scope = &paths};

    return rule_fits_request(&filter,
                             &(struct request_facts){.method = SLICE("GET"), .path = path});
}

static void try_rule(const struct rule *rule, void *context)
{
    struct search *search = context;
    struct package_rules *rules = search->rules;
    const struct question *question = rules->question;
    const struct destination *to = question->destination;

    if (!package_registry_of(rule_api(rule)) || rule->action == RULE_GRANT ||
        !rule_in_force(rule, question->now_ms) || !port_set_has(&rule->pattern->ports, to->port) ||
        (rule->pattern->kind == PATTERN_REGEX &&
         pattern_match_host(rule->pattern, &to->host) == MATCH_NO) ||
        !covers_path(rule, question->request->path))
        return;
    note_prefix(rules, &rule->scope->paths);
    rules->judges_versions |= rule->scope->where[FACT_VERSION].count > 0;
    if (rule->action != RULE_ALLOW)
        return;
    rules->at = xreallocarray(rules->at, rules->count + 1, sizeof(*rules->at));
    rules->at[rules->count++] = (struct covering_rule){rule, search->level->sandbox};
}

bool package_rules_find(struct package_rules *rules, const struct question *question)
{
    const struct destination *to = question->destination;
    struct search search = {rules, question->rules};

    *rules = (struct package_rules){.question = question};
    for (; search.level; search.level = search.level->parent) {
        if (!policy_has_apis(search.level->policy))
            continue;
        policy_visit(search.level->policy, &to->host, try_rule, &search);
        if (to->given.family)
            policy_visit_address(search.level->policy, &to->given, try_rule, &search);
    }
    return rules->count > 0;
}

size_t package_prefix_length(const struct question *question, unsigned apis)
{
    struct package_rules rules = {0};

    while (apis && !package_registry_of(api_at((size_t)__builtin_ctz(apis))))
        apis &= apis - 1;
    if (apis)
        package_rules_find(&rules, question);
    package_rules_free(&rules);
    return rules.prefix_length;
}

bool package_rules_read(struct package_rules *rules, const struct api_request *request,
                        struct refusal *refusal)
{
    struct diag diag = {.text = "no rule covers it"};

    for (size_t i = 0; i < rules->count; i++) {
        rules->registry = package_registry_of(rule_api(rules->at[i].rule));
        package_request_free(&rules->asked);
        if (package_request_read(rules->registry, request, &rules->asked, &diag))
            return true;
    }
    judge_explain_unreadable(&(struct api_actions){.api = rule_api(rules->at->rule)}, &diag,
                             refusal);
    return false;
}

/* A server may hand out a file whatever the method. */
bool package_rules_apply(struct package_rules *rules, const struct api_request *request)
{
    struct api_request as_get = {
        .method = SLICE("GET"), .path = request->path, .prefix_length = request->prefix_length};

    return slice_equals_nocase(request->method, SLICE("GET")) ||
           slice_equals_nocase(request->method, SLICE("HEAD")) ||
           rules->question->request->has_method_override ||
           (package_rules_read(rules, &as_get, &(struct refusal){0}) &&
            rules->asked.resource == PACKAGE_FILE);
}

void package_rules_free(struct package_rules *rules)
{
    free(rules->at);
    package_request_free(&rules->asked);
}

static struct api_action action_for(const struct package_rules *rules, struct slice version)
{
    return (struct api_action){.facts = {buffer_slice(&rules->asked.name), version}};
}

/* NULL unless that rule is for this package and version. */
static const struct package_settings *settings_at(const struct package_rules *rules, size_t index,
                                                  struct slice version)
{
    const struct rule *rule = rules->at[index].rule;
    struct api_action action = action_for(rules, version);

    return rule_api(rule) == &rules->registry->api && action.facts[FACT_PACKAGE].length &&
                   rule_fits_action(rule, &action)
               ? rule->scope->settings
               : NULL;
}

static int64_t min_age_of(const struct package_settings *settings, struct slice name)
{
    for (struct slice rest = buffer_slice(&settings->exceptions); rest.length;)
        if (fact_glob_match(slice_split(&rest, '\n'), name, false))
            return 0;
    return settings->min_age_ms;
}

/* The longest that any rule asks for, and which rule that is. */
static int64_t find_min_age(const struct package_rules *rules, struct slice version, size_t *index)
{
    int64_t longest = 0;

    for (size_t i = 0; i < rules->count; i++) {
        const struct package_settings *settings = settings_at(rules, i, version);
        int64_t age = settings ? min_age_of(settings, buffer_slice(&rules->asked.name)) : 0;

        if (age > longest) {
            longest = age;
            *index = i;
        }
    }
    return longest;
}

static const struct rule *find_unmet_lock(const struct package_rules *rules, struct slice version)
{
    struct slice name = buffer_slice(&rules->asked.name);

    for (size_t i = 0; i < rules->count; i++) {
        const struct package_settings *settings = settings_at(rules, i, version);

        if (!settings || !settings->has_lock)
            continue;
        if (rules->asked.resource == PACKAGE_DETAILS
                ? !package_is_locked_as_written(settings, name, version)
                : !package_is_locked(rules->registry, settings, name, version))
            return rules->at[i].rule;
    }
    return NULL;
}

int64_t package_rules_min_age(const struct package_rules *rules)
{
    return find_min_age(rules, buffer_slice(&rules->asked.version), &(size_t){0});
}

bool package_rules_need_times(const struct package_rules *rules)
{
    return rules->asked.resource != PACKAGE_DETAILS && package_rules_min_age(rules);
}

bool package_rules_withhold(const struct package_rules *rules)
{
    for (size_t i = 0; i < rules->count; i++) {
        const struct package_settings *settings = settings_at(rules, i, SLICE(""));

        if (settings && settings->has_lock)
            return true;
    }
    return rules->judges_versions || package_rules_need_times(rules);
}

const struct package_settings *package_rules_index(const struct package_rules *rules)
{
    for (size_t i = 0; i < rules->count; i++) {
        const struct package_settings *settings = settings_at(rules, i, SLICE(""));

        if (settings && settings->index_host.length)
            return settings;
    }
    return NULL;
}

static struct objection weigh_age(const struct package_rules *rules, int64_t min_age_ms,
                                  int64_t published_ms)
{
    if (!min_age_ms || (published_ms && published_ms + min_age_ms <= rules->question->now_ms))
        return (struct objection){0};
    return (struct objection){REASON_PACKAGE_TOO_NEW, published_ms ? published_ms + min_age_ms : 0};
}

static bool is_denied(const struct package_rules *rules, struct slice version)
{
    struct api_action action = action_for(rules, version);
    struct api_actions actions = {.api = &rules->registry->api, .at = &action, .count = 1};
    struct request_facts facts = *rules->question->request;
    struct question question = *rules->question;

    facts.actions = &actions;
    question.request = &facts;
    return judge(&question).action == ACTION_DENY;
}

struct objection package_rules_weigh(const struct package_rules *rules, struct slice version,
                                     int64_t published_ms)
{
    if (rules->judges_versions && is_denied(rules, version))
        return (struct objection){.reason = REASON_NOT_ALLOWED};
    if (find_unmet_lock(rules, version))
        return (struct objection){.reason = REASON_PACKAGE_NOT_LOCKED};
    return weigh_age(rules, find_min_age(rules, version, &(size_t){0}), published_ms);
}

static void describe_subject(const struct package_rules *rules, struct buffer *out)
{
    struct api_action action = action_for(rules, buffer_slice(&rules->asked.version));

    api_action_describe(&rules->registry->api, &action, out);
}

bool package_rules_check_lock(const struct package_rules *rules, struct refusal *refusal)
{
    const struct rule *rule = find_unmet_lock(rules, buffer_slice(&rules->asked.version));
    struct buffer subject = {0};

    if (!rule)
        return true;
    describe_subject(rules, &subject);
    refusal_set(refusal, REASON_PACKAGE_NOT_LOCKED,
                "%s is not in the lock file of rule %s, as that was when the rule was "
                "added; to allow it, lock it there and add the rule again",
                buffer_text(&subject), rule->id);
    buffer_free(&subject);
    return false;
}

/* The same rule again, which spares the package. */
static void offer_exception(const struct package_rules *rules, size_t index,
                            struct refusal *refusal)
{
    const struct covering_rule *covering = &rules->at[index];
    char *name = slice_dup(buffer_slice(&rules->asked.name));

    rule_write_fix(covering->rule, NULL, covering->sandbox, rules->question->now_ms, &refusal->fix);
    FIX_ADD(&refusal->fix, "--min-age-except", name);
    if (!fix_exists(&refusal->fix))
        refusal_set(refusal, refusal->reason,
                    "%s; to allow it, add the rule again with --min-age-except %s",
                    refusal->message, name);
    free(name);
}

bool package_rules_check_age(const struct package_rules *rules, int64_t published_ms,
                             const char *cause, struct refusal *refusal)
{
    size_t index = 0;
    int64_t min_age_ms = find_min_age(rules, buffer_slice(&rules->asked.version), &index);
    struct objection objection = weigh_age(rules, min_age_ms, published_ms);
    char age[DURATION_TEXT_SIZE];
    struct buffer message = {0};

    if (!objection.reason)
        return true;
    describe_subject(rules, &message);
    buffer_append(&message, SLICE(" is "));
    if (cause)
        buffer_printf(&message, "of unknown age, since %s", cause);
    else
        objection_describe(objection, &message);
    refusal_set(refusal, objection.reason, "%s (--min-age %s)", buffer_text(&message),
                duration_format(min_age_ms, age));
    offer_exception(rules, index, refusal);
    buffer_free(&message);
    return false;
}

void package_rules_explain_empty(const struct package_rules *rules,
                                 const struct index_filter *filter, struct refusal *refusal)
{
    struct buffer message = {0};
    size_t index = 0;

    buffer_append(&message, SLICE("every version of "));
    describe_subject(rules, &message);
    buffer_append(&message, SLICE(" is withheld: "));
    index_filter_describe(filter, &message);
    refusal_set(refusal, filter->mildest.reason, "%s", buffer_text(&message));
    if (refusal->reason == REASON_PACKAGE_TOO_NEW && find_min_age(rules, SLICE(""), &index))
        offer_exception(rules, index, refusal);
    buffer_free(&message);
}
