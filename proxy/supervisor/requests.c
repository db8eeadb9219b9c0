#include "proxy/supervisor/requests.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/control.h"
#include "common/units.h"
#include "proxy/admin/confine.h"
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

static json_t *endpoint_to_json(const struct endpoint *endpoint)
{
    char text[ENDPOINT_TEXT_SIZE];

    return endpoint->port ? json_string(endpoint_format(endpoint, text)) : json_null();
}

static json_t *path_to_json(const char *path)
{
    char *absolute = path ? realpath(path, NULL) : NULL;
    json_t *json = path ? message_string(absolute && *path != '/' ? absolute : path) : json_null();

    free(absolute);
    return json;
}

static void on_machine(struct control_client *client, struct message *request, struct job *job)
{
    const struct supervisor *supervisor = client->supervisor;
    const struct config *config = supervisor->config;
    const struct listening *socket;
    json_t *listeners = must(json_array());
    char range[CIDR_TEXT_SIZE];

    (void)request;
    LIST_FOREACH (socket, &supervisor->registry.sockets.all, link)
        if (socket->address.port)
            json_array_append_new(listeners, endpoint_to_json(&socket->address));
    if (config->metrics.port)
        json_array_append_new(listeners, endpoint_to_json(&config->metrics));
    json_object_update_new(job->result,
                           json_pack("{so ss so}", "listeners", listeners, "synthetic",
                                     cidr_format(&config->settings.synthetic, range), "policy_file",
                                     path_to_json(config->policy_file)));
}

static void describe_entry(const struct registry *registry, const struct entry *entry,
                           json_t *listeners, json_t *faults)
{
    struct diag orphaned;

    for (size_t i = 0; i < entry->sockets.count; i++)
        json_array_append_new(listeners,
                              json_pack("{ss ss so}", "sandbox", entry->spec.name, "kind",
                                        listener_kind_name(entry->sockets.at[i]->kind), "address",
                                        endpoint_to_json(&entry->sockets.at[i]->address)));
    for (size_t part = 0; part < PARTS; part++)
        if (entry->faults[part])
            json_array_append_new(faults, message_string(entry->faults[part]));
    if (!registry_check_ancestors(registry, &entry->spec, &orphaned))
        json_array_append_new(faults, message_string(orphaned.text));
}

static int compare_entries(const void *a, const void *b)
{
    uint64_t left = (*(struct entry *const *)a)->id, right = (*(struct entry *const *)b)->id;

    return (left > right) - (left < right);
}

static json_t *describe_sandboxes(const struct supervisor *supervisor)
{
    const struct registry *registry = &supervisor->registry;
    const struct entry **entries = xcalloc(registry->entries.count + 1, sizeof(struct entry *));
    const char *log_trouble = logger_trouble(supervisor->logger);
    json_t *listeners = must(json_array()), *faults = must(json_array());
    size_t cursor = 0, count = 0;

    if (log_trouble)
        json_array_append_new(faults, message_string(log_trouble));
    if (*supervisor->children.signer_fault.text)
        json_array_append_new(faults, message_string(supervisor->children.signer_fault.text));
    while ((entries[count] = table_next(&registry->entries, &cursor)))
        count += !entries[count]->dropped;
    qsort(entries, count, sizeof(struct entry *), compare_entries);
    for (size_t i = 0; i < count; i++)
        describe_entry(registry, entries[i], listeners, faults);
    free(entries);
    return json_pack("{sI so so}", "sandboxes", (json_int_t)count, "listeners", listeners, "faults",
                     faults);
}

static json_t *pid_to_json(pid_t pid)
{
    return pid ? json_integer(pid) : json_null();
}

static json_t *describe_processes(const struct children *children)
{
    return json_pack("{s{so so so} s{si si} s{so sO? sO?}}", "pids", "supervisor",
                     pid_to_json(getpid()), "signer", pid_to_json(children->signer.pid), "proxy",
                     pid_to_json(children->proxy.pid), "restarts", "signer",
                     children->signer.restarts, "proxy", children->proxy.restarts, "confinement",
                     "supervisor", confine_layers(), "signer", children->signer.confinement,
                     "proxy", children->proxy.confinement);
}

/* None if those of resolv.conf are in use. */
static json_t *describe_resolvers(const struct settings *settings)
{
    json_t *list = must(json_array());

    for (size_t i = 0; i < settings->resolver_count; i++)
        json_array_append_new(list, endpoint_to_json(&settings->resolvers[i]));
    return list;
}

static void relay(struct control_client *client, json_t *request, struct job *job)
{
    link_send(&client->supervisor->link, job,
              &(struct errand){.json = json_pack("{ss so}", "op", "query", "request", request)});
}

static void on_status(struct control_client *client, struct message *request, struct job *job)
{
    const struct supervisor *supervisor = client->supervisor;
    const struct config *config = supervisor->config;
    const struct parent_proxy *parent = &config->settings.parent;
    char started[TIME_TEXT_SIZE], authority[AUTHORITY_TEXT_SIZE];

    (void)request;
    json_object_update_new(
        job->result,
        json_pack("{sb ss si so ss sb si so so so ss?}", "running", true, "version",
                  PACKAGE_VERSION, "pid", getpid(), "state", path_to_json(supervisor->state->path),
                  "started", time_format(supervisor->started_ms, started), "on_demand",
                  config->first_client >= 0, "workers", config->settings.workers, "log",
                  path_to_json(config->log.file), "policy_file", path_to_json(config->policy_file),
                  "metrics", endpoint_to_json(&config->metrics), "upstream_proxy",
                  parent->port ? authority_format(&parent->host, parent->port, authority) : NULL));
    json_object_set_new(job->result, "resolvers", describe_resolvers(&config->settings));
    json_object_update_new(job->result, describe_processes(&supervisor->children));
    json_object_update_new(job->result, describe_sandboxes(supervisor));
    if (supervisor->children.proxy.pid)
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
