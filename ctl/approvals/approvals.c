#include "ctl/approvals/approvals.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/control/message.h"
#include "common/units.h"
#include "ctl/daemon/client.h"
#include "ctl/rules/policy_file.h"
#include "ctl/rules/policy_json.h"

json_t *approvals_list(const struct state *state, const char *sandbox, struct diag *diag)
{
    json_t *reply = daemon_ask(state, must(json_pack("{s:s}", "op", "pending")), diag), *entry;
    size_t index;

    if (!reply)
        return NULL;

    json_t *list = must(json_array());

    json_array_foreach (json_object_get(reply, "pending"), index, entry)
        if (!sandbox || strcmp(message_text(entry, "sandbox"), sandbox) == 0)
            json_array_append(list, entry);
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

/* The entry comes from the process that parses traffic, so each part of it is checked. */
static bool add_grant(json_t *policy, const json_t *entry, int64_t grant_ms, struct diag *diag)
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
    struct host host;

    return (host_parse(slice_of(message_text(entry, "host")), &host, diag) &&
            policy_json_grant(policy, &host, port, &facts, expires_ms, NULL, diag)) ||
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
              add_grant(edit.policy, entry, grant_ms, diag) && decide(state, "approve", id, diag) &&
              (edit_commit(&edit, summary, diag) ||
               diag_prefix(diag, "the request was approved, but the grant was not stored"));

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
