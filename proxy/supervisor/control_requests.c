#include "proxy/supervisor/control_requests.h"

#include <stdlib.h>

#include "common/control/socket.h"
#include "proxy/supervisor/status.h"
#include "proxy/supervisor/supervisor.h"

static void log_change(const struct control_client *client, const char *sandbox,
                       const char *summary)
{
    char *user = control_user_name(client->uid);

    logger_write(client->supervisor->logger, &(struct record){.event = EVENT_CHANGE,
                                                              .sandbox = slice_of(sandbox),
                                                              .user = slice_of(user),
                                                              .detail = slice_of(summary)});
    free(user);
}

static void on_reload(struct control_client *client, struct message *request, struct job *job)
{
    struct supervisor *supervisor = client->supervisor;
    const char *name = message_text(request->json, "sandbox");
    const char *summary = message_text(request->json, "summary");
    struct diag diag;

    if (*name && !sandbox_name_check(name, &diag)) {
        job_fail(job, diag.text);
        return;
    }
    if (*summary)
        log_change(client, name, summary);
    if (!*name) {
        supervisor_reload(supervisor, job);
        return;
    }
    registry_reload(&supervisor->registry, name,
                    json_is_true(json_object_get(request->json, "spec_only")), job);
    link_order(&supervisor->link, job, "publish");
}

static void on_hold(struct control_client *client, struct message *request, struct job *job)
{
    (void)request;
    (void)job;
    client->holds = true;
}

static void on_attach(struct control_client *client, struct message *request, struct job *job)
{
    struct supervisor *supervisor = client->supervisor;

    if (client->sandbox) {
        job_fail(job, "this connection has a sandbox already");
        return;
    }
    client->sandbox = registry_attach(&supervisor->registry, request, job);
    if (!client->sandbox)
        return;
    client->holds = true;
    log_change(client, client->sandbox->spec.name, "run");
    json_object_set_new(job->result, "name", json_string(client->sandbox->spec.name));
    link_order(&supervisor->link, job, "publish");
}

static void on_detach(struct control_client *client, struct message *request, struct job *job)
{
    (void)request;
    if (!client->sandbox) {
        job_fail(job, "this connection has no sandbox");
        return;
    }
    entry_drop(client->sandbox, job);
    link_order(&client->supervisor->link, job, "publish");
}

static void on_packets(struct control_client *client, struct message *request, struct job *job)
{
    struct registry *registry = &client->supervisor->registry;
    struct entry *entry = registry_find(registry, message_text(request->json, "sandbox"));

    if (!entry || !entry->spec.packet_group || request->fd_count != 1 || request->fds[0] < 0) {
        job_fail(job, "a packet log takes one socket, and a sandbox with a \"packet_group\"");
        return;
    }
    sockets_release(&entry->handed);
    sockets_adopt(&registry->sockets, LISTENER_PACKETS, message_take_fd(request, 0),
                  &entry->handed);
    entry_send_spec(entry, job);
    link_order(registry->link, job, "publish");
}

static void on_ports(struct control_client *client, struct message *request, struct job *job)
{
    const struct entry *entry =
        registry_find(&client->supervisor->registry, message_text(request->json, "sandbox"));

    for (size_t kind = 0; entry && kind < PORT_KINDS; kind++)
        json_object_set_new(job->result, port_kind_names[kind],
                            ports_to_json(&entry->spec.ports[kind]));
}

static void on_machine(struct control_client *client, struct message *request, struct job *job)
{
    (void)request;
    json_object_update_new(job->result, describe_machine(client->supervisor));
}

static void relay(struct control_client *client, json_t *request, struct job *job)
{
    link_send(&client->supervisor->link, job,
              &(struct errand){.json = json_pack("{ss so}", "op", "query", "request", request)});
}

static void on_status(struct control_client *client, struct message *request, struct job *job)
{
    (void)request;
    json_object_update_new(job->result, describe_status(client->supervisor));
    if (client->supervisor->children.proxy.pid)
        relay(client, json_pack("{ss}", "op", "census"), job);
}

static const struct {
    const char *op;
    void (*handle)(struct control_client *client, struct message *request, struct job *job);
} handlers[] = {
    {"reload", on_reload}, {"status", on_status}, {"machine", on_machine}, {"ports", on_ports},
    {"hold", on_hold},     {"attach", on_attach}, {"detach", on_detach},   {"packets", on_packets},
};

void requests_handle(struct control_client *client, struct message *request, struct job *job)
{
    const char *op = message_text(request->json, "op");

    for (size_t i = 0; i < COUNT_OF(handlers); i++)
        if (strcmp(op, handlers[i].op) == 0) {
            handlers[i].handle(client, request, job);
            return;
        }

    char *user = control_user_name(client->uid);

    json_object_set_new(request->json, "user", message_string(user));
    relay(client, json_incref(request->json), job);
    free(user);
}
