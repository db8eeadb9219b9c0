#include "ctl/log/suggest_actions.h"

#include <stdlib.h>

#include "api/git.h"
#include "rules/rule_api.h"

/* Actions that differ only in this fact share a rule, which then admits just those. */
static const char *listed_fact(const json_t *where)
{
    static const char *const names[] = {"ref", "field", "tool", "version", "method", "model"};

    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (json_object_get(where, names[i]))
            return names[i];
    return NULL;
}

static void merge_scope(json_t *groups, json_t *scope)
{
    json_t *where = json_object_get(scope, "where");
    const char *fact = listed_fact(where);
    json_t *value = fact ? json_incref(json_object_get(where, fact)) : NULL;

    if (fact)
        json_object_set_new(where, fact, json_array());

    char *key = must(json_dumps(scope, JSON_COMPACT));

    if (!json_object_get(groups, key))
        json_object_set(groups, key, scope);
    if (fact)
        json_array_extend(
            json_object_get(json_object_get(json_object_get(groups, key), "where"), fact), value);
    json_decref(value);
    free(key);
}

static bool has_facts(const struct api_action *action)
{
    for (size_t i = 0; i < API_FACTS_MAX; i++)
        if (action->facts[i].length)
            return true;
    return false;
}

static bool pushes_a_ref(const struct visit *visit, struct slice repository)
{
    for (size_t i = 0; i < visit->action_count; i++) {
        const struct api_actions *actions = &visit->actions[i].actions;

        if (!visit->actions[i].refused && actions->api == &git_api &&
            actions->at->facts[GIT_REF].length &&
            slice_equals(actions->at->facts[GIT_REPO], repository))
            return true;
    }
    return false;
}

json_t *suggest_action_scopes(const struct visit *visit, bool widen, bool *whole)
{
    json_t *groups = must(json_object()), *scopes = must(json_array()), *scope;
    const char *key;

    for (const struct seen_action *seen = visit->actions;
         seen < visit->actions + visit->action_count; seen++) {
        const struct api *api = seen->actions.api;
        const struct api_action *action = seen->actions.at;
        /* Such an action fits any rule for those that it leads up to. */
        bool partial = api->advise && api->advise(action);

        if (seen->refused || !has_facts(action) ||
            (partial && pushes_a_ref(visit, action->facts[GIT_REPO])))
            continue;
        scope = must(api->claims ? json_object() : json_pack("{s[s]}", "paths", seen->path));
        if ((widen || !partial) && rule_json_add_action(scope, api, action))
            merge_scope(groups, scope);
        else
            *whole = false;
        json_decref(scope);
    }
    json_object_foreach (groups, key, scope)
        json_array_append(scopes, scope);
    json_decref(groups);
    return scopes;
}
