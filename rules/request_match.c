/* Whether a request fits a rule's methods and paths. Doubt counts against the request: a filter
 * takes the wide meaning of its words, and an allow the narrow one. */
#include "rules/path_glob.h"
#include "rules/rule_api.h"

static bool method_only_reads(struct slice method)
{
    return slice_equals_nocase(method, SLICE("GET")) ||
           slice_equals_nocase(method, SLICE("HEAD")) ||
           slice_equals_nocase(method, SLICE("OPTIONS"));
}

bool request_is_disguised(const struct request_facts *request)
{
    return (request->has_body || request->has_upgrade || request->has_method_override) &&
           method_only_reads(request->method);
}

static bool lists(const struct words *words, struct slice word)
{
    for (size_t i = 0; i < words->count; i++)
        if (slice_equals(slice_of(words->at[i]), word))
            return true;
    return false;
}

static bool lists_a_write(const struct words *methods)
{
    for (size_t i = 0; i < methods->count; i++)
        if (!method_only_reads(slice_of(methods->at[i])))
            return true;
    return false;
}

/* An override header can name any method, so no list of methods admits one. */
static bool methods_admit(const struct words *methods, const struct request_facts *request)
{
    if (request->has_method_override || !lists(methods, request->method))
        return false;
    return !request_is_disguised(request) || lists_a_write(methods);
}

static bool methods_catch(const struct words *methods, const struct request_facts *request)
{
    if (request->has_method_override ||
        (request_is_disguised(request) && lists(methods, SLICE("POST"))))
        return true;
    for (size_t i = 0; i < methods->count; i++)
        if (slice_equals_nocase(slice_of(methods->at[i]), request->method))
            return true;
    return false;
}

static bool globs_match(const struct words *globs, struct slice path, bool ignore_case)
{
    for (size_t i = 0; i < globs->count; i++)
        if (glob_match(slice_of(globs->at[i]), path, ignore_case))
            return true;
    return false;
}

/* Many servers route /admin/ as they do /admin. */
static bool globs_catch(const struct words *globs, struct slice path)
{
    if (globs_match(globs, path, true))
        return true;
    return path.length > 1 && path.data[path.length - 1] == '/' &&
           globs_match(globs, slice_take(path, path.length - 1), true);
}

bool rule_covers(const struct rule *rule, const struct request_facts *request, struct slice reading)
{
    const struct scope *scope = rule->scope;

    if (!scope)
        return true;
    if (scope->api && ((scope->api->claims && !scope->api->claims(request->method, reading)) ||
                       (request->has_method_override && !rule_is_filter(rule))))
        return false;
    if (rule_is_filter(rule))
        return (!scope->methods.count || methods_catch(&scope->methods, request)) &&
               (!scope->paths.count || globs_catch(&scope->globs, reading));
    if (scope->methods.count && !methods_admit(&scope->methods, request))
        return false;
    if (rule->action == RULE_GRANT)
        return lists(&scope->paths, request->path);
    return !scope->paths.count || globs_match(&scope->globs, reading, false);
}

bool rule_fits(const struct rule *rule, const struct request_facts *request, struct slice reading)
{
    if (!rule_covers(rule, request, reading))
        return false;
    if (!rule_api(rule) || !request->actions)
        return true;
    return request->actions->api == rule->scope->api &&
           (!request->action || rule_fits_action(rule, request->action));
}

bool rule_fits_request(const struct rule *rule, const struct request_facts *request)
{
    if (path_is_plain(request->path))
        return rule_fits(rule, request, request->path.length ? request->path : SLICE("/"));
    if (!rule->scope || (!rule->scope->globs.count && !rule->scope->api))
        return rule_fits(rule, request, request->path);

    struct readings readings = {0};
    bool filter = rule_is_filter(rule);
    bool settled = !readings_of_path(&readings, request->path);
    for (size_t i = 0; !settled && i < readings.count; i++)
        settled = rule_fits(rule, request, readings_at(&readings, i)) == filter;
    readings_free(&readings);
    return settled == filter;
}
