#include "proxy/supervisor/control_requests.h"

#include <stdlib.h>

#include "common/control/socket.h"
#include "proxy/supervisor/change_log.h"
#include "proxy/supervisor/handover.h"
#include "proxy/supervisor/run_requests.h"
#include "proxy/supervisor/status.h"
#include "proxy/supervisor/supervisor.h"

static void log_change(const struct control_client *client, const char *sandbox,
                       const char *summary)
{
    change_log_write(client,
                     (struct record){.sandbox = slice_of(sandbox), .detail = slice_of(summary)});
}

static void on_reload(struct control_client *client, struct message *request,
                      struct completion *completion)
{
    struct supervisor *supervisor = client->supervisor;
    const char *name = message_text(request->json, "sandbox");
    const char *found = message_text(request->json, "found");
    struct diag diag;

    if (*name && !sandbox_name_check(name, &diag)) {
        completion_fail(completion, diag.text);
        return;
    }
    if (*name && *found)
        change_log_policy(supervisor->logger, supervisor->state, name, slice_of(found), NULL);
    change_log_begin(client, request->json, completion);
    if (!*name || !json_is_true(json_object_get(request->json, "edits_policy")))
        change_log_end(supervisor->logger, completion);
    if (!*name) {
        supervisor_reload(supervisor, completion);
        return;
    }
    registry_reload(&supervisor->registry, name,
                    json_is_true(json_object_get(request->json, "spec_only")), completion);
    /* Its files may be as they were, as after `usage --reset`, and its flows be due a new look. */
    proxy_link_send(
        &supervisor->link, completion,
        &(struct proxy_request){.json = json_pack("{ss ss}", "op", "publish", "name", name)});
}

static struct sandbox_entry *find_sandbox(struct control_client *client, const json_t *request,
                                          struct completion *completion)
{
    struct sandbox_entry *entry =
        registry_find(&client->supervisor->registry, message_text(request, "sandbox"));

    if (!entry)
        completion_fail(completion, "the daemon serves no such sandbox");
    return entry;
}

/* An end to the pause takes effect with the next reload. */
static void on_pause(struct control_client *client, struct message *request,
                     struct completion *completion)
{
    struct sandbox_entry *entry = find_sandbox(client, request->json, completion);

    if (entry && *message_text(request->json, "summary"))
        log_change(client, entry->spec.name, message_text(request->json, "summary"));
    if (!entry || !(entry->pause_unsaved = json_is_true(json_object_get(request->json, "paused"))))
        return;
    entry->spec.paused = true;
    sandbox_entry_send_spec(entry, completion);
    proxy_link_order(entry->link, completion, "publish");
}

static void on_enforce(struct control_client *client, struct message *request,
                       struct completion *completion)
{
    struct sandbox_entry *entry = find_sandbox(client, request->json, completion);

    if (!entry)
        return;
    change_log_begin(client, request->json, completion);
    sandbox_entry_enforce(entry, slice_of(message_text(request->json, "policy")), completion);
    proxy_link_order(entry->link, completion, "publish");
}

static void on_unsaved(struct control_client *client, struct message *request,
                       struct completion *completion)
{
    const struct sandbox_entry *entry =
        registry_find(&client->supervisor->registry, message_text(request->json, "sandbox"));
    struct slice policy = entry ? sandbox_entry_unsaved_policy(entry) : SLICE("");

    json_object_set_new(completion->result, "paused", json_boolean(entry && entry->pause_unsaved));
    if (policy.length)
        json_object_set_new(completion->result, "policy", json_stringn(policy.data, policy.length));
}

static void on_room(struct control_client *client, struct message *request,
                    struct completion *completion)
{
    const char *name = message_text(request->json, "name");
    struct sandbox_spec spec;
    struct diag diag;

    if (!sandbox_name_check(name, &diag) ||
        !sandbox_from_json(name, json_object_get(request->json, "spec"), &spec, &diag) ||
        !registry_check_room_for(&client->supervisor->registry, &spec, &diag)) {
        completion_fail(completion, diag.text);
        completion_set_code(completion, diag.code);
    }
}

static void on_hold(struct control_client *client, struct message *request,
                    struct completion *completion)
{
    (void)request;
    (void)completion;
    client->holds = true;
}

static void on_attach(struct control_client *client, struct message *request,
                      struct completion *completion)
{
    struct supervisor *supervisor = client->supervisor;

    if (client->sandbox) {
        completion_fail(completion, "this connection has a sandbox already");
        return;
    }
    if (!run_requests_attach(client, request, completion))
        return;
    client->holds = true;

    /* The run has its record already, so this one is only for its rules. */
    json_t *rules =
        json_pack("{ss ss sb sb}", "summary", "rules of the run", "login",
                  message_text(request->json, "login"), "edits_policy", true, "logged", true);

    change_log_begin(client, rules, completion);
    json_decref(rules);
    json_object_set_new(completion->result, "name", json_string(client->sandbox->spec.name));
    proxy_link_order(&supervisor->link, completion, "publish");
}

static void on_packets(struct control_client *client, struct message *request,
                       struct completion *completion)
{
    struct registry *registry = &client->supervisor->registry;
    struct sandbox_entry *entry = registry_find(registry, message_text(request->json, "sandbox"));

    if (!entry || !entry->spec.packet_group || request->fd_count != 1 || request->fds[0] < 0) {
        completion_fail(completion,
                        "a packet log takes one socket, and a sandbox with a \"packet_group\"");
        return;
    }
    sockets_release(&entry->handed);
    sockets_adopt(&registry->sockets, LISTENER_PACKETS, message_take_fd(request, 0),
                  &entry->handed);
    sandbox_entry_send_spec(entry, completion);
    proxy_link_order(registry->link, completion, "publish");
}

static void on_ports(struct control_client *client, struct message *request,
                     struct completion *completion)
{
    const struct sandbox_entry *entry =
        registry_find(&client->supervisor->registry, message_text(request->json, "sandbox"));

    for (size_t kind = 0; entry && kind < PORT_KINDS; kind++)
        json_object_set_new(completion->result, port_kind_names[kind],
                            ports_to_json(&entry->spec.ports[kind]));
}

static void on_machine(struct control_client *client, struct message *request,
                       struct completion *completion)
{
    (void)request;
    json_object_update_new(completion->result, describe_machine(client->supervisor));
}

static void on_restart(struct control_client *client, struct message *request,
                       struct completion *completion)
{
    (void)request;
    log_change(client, NULL, "restart");
    handover_begin(client, completion);
}

static void on_status(struct control_client *client, struct message *request,
                      struct completion *completion)
{
    (void)request;
    json_object_update_new(completion->result, describe_status(client->supervisor));
    status_take_census(client->supervisor, completion);
}

static const struct {
    const char *op;
    void (*handle)(struct control_client *client, struct message *request,
                   struct completion *completion);
} handlers[] = {
    {"reload", on_reload},
    {"status", on_status},
    {"machine", on_machine},
    {"ports", on_ports},
    {"hold", on_hold},
    {"attach", on_attach},
    {"detach", run_requests_detach},
    {"packets", on_packets},
    {"publish-port", run_requests_publish},
    {"pause", on_pause},
    {"enforce", on_enforce},
    {"unsaved", on_unsaved},
    {"room", on_room},
    {"restart", on_restart},
    {"lend-watch", workspace_watches_lend},
    {"keep-watch", workspace_watches_keep},
};

void control_requests_handle(struct control_client *client, struct message *request,
                             struct completion *completion)
{
    const char *op = message_text(request->json, "op");

    for (size_t i = 0; i < COUNT_OF(handlers); i++)
        if (strcmp(op, handlers[i].op) == 0) {
            handlers[i].handle(client, request, completion);
            return;
        }

    char *user = control_user_name(client->uid);

    json_object_set_new(request->json, "user", message_string(user));
    old_proxies_query(&client->supervisor->old_proxies, request->json, completion);
    free(user);
}
