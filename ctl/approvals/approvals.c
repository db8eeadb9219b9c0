#include "ctl/approvals/approvals.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/control/message.h"
#include "common/units.h"
#include "ctl/daemon/client.h"
#include "ctl/rules/policy_file.h"
#include "ctl/rules/policy_json.h"
#include "rules/rule.h"

static bool read_actions(const json_t *entry, struct api_actions *actions)
{
    return api_actions_from_json(actions, slice_of(message_text(entry, "api")),
                                 json_object_get(entry, "actions"));
}

/* The entry comes from the process that parses traffic, so each part of it is checked. */
static json_t *grant_for(const json_t *entry, int64_t grant_ms, struct diag *diag)
{
    const json_t *length = json_object_get(entry, "length");
    struct request_facts facts = {
        .method = slice_of(message_text(entry, "method")),
        .path = slice_of(message_text(entry, "path")),
        .has_body = json_is_null(length) || json_integer_value(length) > 0,
        .has_upgrade = json_is_true(json_object_get(entry, "websocket")),
    };
    uint16_t port = (uint16_t)json_integer_value(json_object_get(entry, "port"));
    int64_t expires_ms = grant_ms == GRANT_FOR_EVER ? 0 : clock_wall_ms() + grant_ms;
    struct api_actions actions = {0};
    struct host host;
    json_t *grant = NULL;

    if (read_actions(entry, &actions))
        facts.actions = &actions;
    if (host_parse(slice_of(message_text(entry, "host")), &host, diag))
        grant = policy_json_grant(&host, port, &facts, expires_ms, diag);
    api_actions_free(&actions);
    return grant;
}

/* "summary" says in words what the request does. */
static void describe_actions(json_t *entry)
{
    struct api_actions actions = {0};
    struct buffer text = {0};

    for (size_t i = 0, known = read_actions(entry, &actions); known && i < actions.count; i++) {
        buffer_append(&text, slice_of(i ? "\n" : ""));
        api_action_describe(actions.api, &actions.at[i], &text);
    }
    if (buffer_length(&text))
        json_object_set_new(entry, "summary", message_string(buffer_text(&text)));
    api_actions_free(&actions);
    buffer_free(&text);
}

/* Whoever decides must see how much more than this request a grant would let through. */
static void describe_grant(json_t *entry)
{
    json_t *json = grant_for(entry, GRANT_FOR_EVER, NULL);
    struct buffer text = {0};
    struct rule rule;

    if (json && rule_parse(json, &rule, NULL, NULL)) {
        buffer_append_byte(&text, '`');
        rule_describe(&rule, &text);
        buffer_append(&text, rule_api(&rule)
                                 ? SLICE("`, which admits any request that does this")
                                 : SLICE("`, which admits any query, headers and body"));
        json_object_set_new(entry, "grant", rule_to_json(&rule));
        json_object_set_new(entry, "grant_text", message_string(buffer_text(&text)));
        rule_clear(&rule);
    }
    buffer_free(&text);
    json_decref(json);
}

/* "extends" names the sandboxes that the request's own is made from, nearest first. Returns true if
 * it is `wanted`, or made from it. */
static bool add_ancestors(const struct state *state, json_t *entry, const char *wanted)
{
    const char *name = message_text(entry, "sandbox");
    struct sandbox_spec chain[SANDBOX_DEPTH_MAX];
    size_t count =
        sandbox_name_check(name, NULL) ? sandbox_load_chain(state, name, chain, NULL) : 0;
    bool found = !wanted || strcmp(name, wanted) == 0;
    json_t *names = must(json_array());

    for (size_t i = 1; i < count; i++) {
        json_array_append_new(names, json_string(chain[i].name));
        found = found || strcmp(chain[i].name, wanted) == 0;
    }
    json_object_set_new(entry, "extends", names);
    return found;
}

json_t *approvals_list(const struct state *state, const char *sandbox, struct diag *diag)
{
    json_t *reply = daemon_ask(state, must(json_pack("{s:s}", "op", "pending")), diag), *entry;
    size_t index;

    if (!reply)
        return NULL;

    json_t *list = must(json_array());

    json_array_foreach (json_object_get(reply, "pending"), index, entry)
        if (add_ancestors(state, entry, sandbox))
            json_array_append(list, entry);
    json_array_foreach (list, index, entry) {
        describe_grant(entry);
        describe_actions(entry);
    }
    json_decref(reply);
    return list;
}

json_t *approvals_find(const json_t *list, const char *id)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (strcmp(message_text(json_array_get(list, i), "id"), id) == 0)
            return json_array_get(list, i);
    return NULL;
}

static bool decide(const struct state *state, const char *op, const char *id, struct diag *diag)
{
    json_t *reply =
        daemon_ask(state, must(json_pack("{s:s, s:o}", "op", op, "id", message_string(id))), diag);
    bool done = reply != NULL;

    json_decref(reply);
    return done;
}

bool approvals_deny(const struct state *state, const char *id, struct diag *diag)
{
    return decide(state, "deny", id, diag);
}

static bool add_grant(json_t *policy, const json_t *entry, int64_t grant_ms, struct diag *diag)
{
    json_t *rules = json_pack("[o]", grant_for(entry, grant_ms, diag));
    bool added = rules && policy_json_add(policy, rules, NULL, diag);

    json_decref(rules);
    return added ||
           diag_prefix(diag, "no grant can be stored for this request, so approve it alone");
}

/* The request goes first: the grant would release it with no record of who decided. */
static bool approve_and_grant(const struct state *state, const json_t *entry, int64_t grant_ms,
                              struct diag *diag)
{
    const char *id = message_text(entry, "id"), *sandbox = message_text(entry, "sandbox");
    char text[DURATION_TEXT_SIZE];
    struct edit edit;

    if (!sandbox_name_check(sandbox, diag))
        return false;

    bool for_ever = grant_ms == GRANT_FOR_EVER;
    char *summary =
        xasprintf("approve %s %s%s (%s %s%s)", id, for_ever ? "--always" : "--for ",
                  for_ever ? "" : duration_format(grant_ms, text), message_text(entry, "method"),
                  message_text(entry, "host"), message_text(entry, "path"));
    bool ok = edit_begin(&edit, state, sandbox, diag) &&
              add_grant(edit.policy, entry, grant_ms, diag) && edit_compile(&edit, diag) &&
              decide(state, "approve", id, diag) &&
              (edit_commit(&edit, summary, diag) ||
               diag_prefix(diag, "the request was approved, but the grant was not stored"));

    if (!ok)
        edit_blame_original(&edit, diag);
    edit_end(&edit);
    free(summary);
    return ok;
}

bool approvals_approve(const struct state *state, const char *id, int64_t grant_ms,
                       struct diag *diag)
{
    json_t *list = grant_ms ? approvals_list(state, NULL, diag) : NULL;
    const json_t *entry = approvals_find(list, id);
    bool ok = !grant_ms || list;

    /* For an id that is not there, the daemon has the explanation. */
    if (ok)
        ok = entry ? approve_and_grant(state, entry, grant_ms, diag)
                   : decide(state, "approve", id, diag);
    json_decref(list);
    return ok;
}
