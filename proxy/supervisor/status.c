#include "proxy/supervisor/status.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/units.h"
#include "proxy/confine/confine.h"

enum { CENSUS_MS = 2000 };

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

json_t *describe_machine(const struct supervisor *supervisor)
{
    const struct config *config = supervisor->config;
    const struct listening *socket;
    json_t *listeners = must(json_array());
    char range[CIDR_TEXT_SIZE];

    LIST_FOREACH (socket, &supervisor->registry.sockets.all, link)
        if (socket->address.port)
            json_array_append_new(listeners, endpoint_to_json(&socket->address));
    if (config->metrics.port)
        json_array_append_new(listeners, endpoint_to_json(&config->metrics));
    return json_pack("{so ss so so so}", "listeners", listeners, "synthetic",
                     cidr_format(&config->settings.synthetic, range), "policy_file",
                     path_to_json(config->policy_file), "config", path_to_json(config->file), "log",
                     path_to_json(config->log.file));
}

static void describe_entry(const struct registry *registry, const struct sandbox_entry *entry,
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
    uint64_t left = (*(struct sandbox_entry *const *)a)->id,
             right = (*(struct sandbox_entry *const *)b)->id;

    return (left > right) - (left < right);
}

static json_t *describe_sandboxes(const struct supervisor *supervisor)
{
    const struct registry *registry = &supervisor->registry;
    const struct sandbox_entry **entries =
        xcalloc(registry->entries.count + 1, sizeof(struct sandbox_entry *));
    const char *log_trouble = logger_trouble(supervisor->logger);
    json_t *listeners = must(json_array()), *faults = must(json_array());
    size_t cursor = 0, count = 0;

    if (log_trouble)
        json_array_append_new(faults, message_string(log_trouble));
    if (supervisor->watch.ca_health.fault)
        json_array_append_new(faults, message_string(supervisor->watch.ca_health.fault));
    if (*supervisor->children.signer_fault.text)
        json_array_append_new(faults, message_string(supervisor->children.signer_fault.text));
    while ((entries[count] = table_next(&registry->entries, &cursor)))
        count += !entries[count]->dropped;
    qsort(entries, count, sizeof(struct sandbox_entry *), compare_entries);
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

json_t *describe_status(const struct supervisor *supervisor)
{
    const struct config *config = supervisor->config;
    const struct parent_proxy *parent = &config->settings.parent;
    char started[TIME_TEXT_SIZE], authority[AUTHORITY_TEXT_SIZE];
    json_t *status =
        json_pack("{sb ss si so ss sb si so so so ss?}", "running", true, "version",
                  PACKAGE_VERSION, "pid", getpid(), "state", path_to_json(supervisor->state->path),
                  "started", time_format(supervisor->started_ms, started), "on_demand",
                  config->first_client >= 0, "workers", config->settings.workers, "log",
                  path_to_json(config->log.file), "policy_file", path_to_json(config->policy_file),
                  "metrics", endpoint_to_json(&config->metrics), "upstream_proxy",
                  parent->port ? authority_format(&parent->host, parent->port, authority) : NULL);

    if (logger_losses(supervisor->logger)->last_seq)
        json_object_set_new(status, "log_losses",
                            log_losses_to_json(logger_losses(supervisor->logger)));
    json_object_set_new(status, "draining", old_proxies_describe(&supervisor->old_proxies));
    json_object_set_new(status, "resolvers", describe_resolvers(&config->settings));
    json_object_update_new(status, describe_processes(&supervisor->children));
    json_object_update_new(status, describe_sandboxes(supervisor));
    return status;
}

static void on_census(void *context, const json_t *reply, struct completion *completion)
{
    struct supervisor *supervisor = context;
    json_t *shares = json_object_get(reply, "shares");

    logger_note_shares(supervisor->logger, shares);
    json_object_set(completion->result, "census", json_object_get(reply, "census"));
    json_object_set_new(completion->result, "shares",
                        logger_describe_shares(supervisor->logger, shares));
}

void status_take_census(struct supervisor *supervisor, struct completion *completion)
{
    if (!supervisor->children.proxy.pid)
        return;
    proxy_link_send(&supervisor->link, completion,
                    &(struct proxy_request){
                        .json = json_pack("{ss s{ss}}", "op", "query", "request", "op", "census"),
                        .answered = on_census,
                        .context = supervisor});
}

static void schedule_census(void *owner, struct completion *completion)
{
    struct supervisor *supervisor = owner;

    (void)completion;
    if (supervisor->phase != PHASE_STOPPING)
        timer_set(&supervisor->census, CENSUS_MS);
}

static void on_census_due(struct timer *timer)
{
    struct supervisor *supervisor = CONTAINER_OF(timer, struct supervisor, census);
    struct completion *completion = completion_new(schedule_census, supervisor);

    if (supervisor->phase == PHASE_SERVING)
        status_take_census(supervisor, completion);
    completion_release(completion);
}

void status_keep_census(struct supervisor *supervisor)
{
    timer_init(&supervisor->census, supervisor->loop, on_census_due);
    timer_set(&supervisor->census, 0);
}
