#include "proxy/supervisor/takeover.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/store/file.h"
#include "proxy/supervisor/attached_run.h"
#include "proxy/supervisor/run_requests.h"
#include "proxy/supervisor/sandbox_handover.h"
#include "proxy/supervisor/supervisor.h"

struct takeover {
    int predecessor;
    struct message *items; /* "daemon" first */
    size_t count;
};

static bool is_op(const struct message *message, const char *op)
{
    return strcmp(message_text(message->json, "op"), op) == 0;
}

static json_int_t number_in(const struct message *message, const char *key)
{
    return json_integer_value(json_object_get(message->json, key));
}

static bool say(const struct takeover *takeover, json_t *json, struct diag *diag)
{
    bool sent = message_send(takeover->predecessor, must(json), NULL, 0);

    json_decref(json);
    return sent || diag_errno(diag, "cannot write to the running daemon");
}

static bool hear(const struct takeover *takeover, struct message *message, struct diag *diag)
{
    struct message_reader reader = {0};
    bool heard = message_read(takeover->predecessor, &reader, message, NULL) == MESSAGE_READY;

    message_reader_free(&reader);
    if (!heard)
        return diag_set(diag, "the running daemon gave up the restart");
    for (size_t i = 0; i < message->fd_count; i++)
        if (message->fds[i] < 0)
            return diag_set(diag, "the daemon is out of descriptors; raise its limit (ulimit -n)");
    return true;
}

struct takeover *takeover_new(int predecessor, struct diag *diag)
{
    struct takeover *takeover = xcalloc(1, sizeof(*takeover));

    takeover->predecessor = predecessor;

    bool ok = say(takeover, json_pack("{ss si}", "op", "hello", "version", HANDOVER_VERSION), diag);

    while (ok && !(takeover->count && is_op(&takeover->items[takeover->count - 1], "end"))) {
        takeover->items =
            xreallocarray(takeover->items, takeover->count + 1, sizeof(struct message));
        takeover->items[takeover->count] = (struct message){0};
        ok = hear(takeover, &takeover->items[takeover->count++], diag);
    }
    if (!ok) {
        takeover_free(takeover);
        return NULL;
    }

    int output = takeover_fd(takeover, HANDOVER_OUTPUT);

    dup2(output, STDOUT_FILENO); /* it may be the audit log */
    file_close(output);
    return takeover;
}

void takeover_free(struct takeover *takeover)
{
    if (!takeover)
        return;
    for (size_t i = 0; i < takeover->count; i++)
        message_free(&takeover->items[i]);
    free(takeover->items);
    free(takeover);
}

int takeover_fd(struct takeover *takeover, enum handover_fd which)
{
    const json_t *place =
        takeover ? json_array_get(json_object_get(takeover->items->json, "fds"), which) : NULL;

    return json_is_integer(place)
               ? message_take_fd(takeover->items, (size_t)json_integer_value(place))
               : -1;
}

/* The next item with this "op" after `item`, or the first if that is NULL. */
static struct message *next_item(const struct takeover *takeover, struct message *item,
                                 const char *op)
{
    for (item = item ? item + 1 : takeover->items; item < takeover->items + takeover->count; item++)
        if (is_op(item, op))
            return item;
    return NULL;
}

void takeover_sockets(struct supervisor *supervisor)
{
    struct takeover *takeover = supervisor->takeover;
    struct sockets *sockets = &supervisor->registry.sockets;
    struct listening metrics = sockets_read(json_object_get(takeover->items->json, "metrics"), -1);

    sockets->last_id = (uint64_t)number_in(takeover->items, "last_socket_id");
    for (struct message *item = NULL; (item = next_item(takeover, item, "socket"));) {
        struct listening socket = sockets_read(item->json, message_take_fd(item, 0));

        sockets_inherit(sockets, &socket);
    }
    if (sockets_match(&metrics, &supervisor->config->metrics)) {
        metrics.fd = takeover_fd(takeover, HANDOVER_METRICS);
        supervisor->metrics = metrics;
    }
}

void takeover_sandboxes(struct supervisor *supervisor, struct completion *vital,
                        struct completion *others)
{
    struct takeover *takeover = supervisor->takeover;
    struct old_proxies *old = &supervisor->old_proxies;

    supervisor->registry.values.held =
        json_incref(json_object_get(next_item(takeover, NULL, "end")->json, "values"));
    supervisor_accept(supervisor, false, vital);
    old->limits = takeover_fd(takeover, HANDOVER_LIMITS);
    old_proxies_share_limits(old, vital);
    for (struct message *item = NULL; (item = next_item(takeover, item, "proxy"));)
        old_proxies_add(old, (pid_t)number_in(item, "pid"), number_in(item, "until_ms"),
                        message_take_fd(item, 0));
    for (struct message *item = NULL; (item = next_item(takeover, item, "sandbox"));)
        sandbox_handover_restore(&supervisor->registry, item->json, others);
}

static void admit_client(struct supervisor *supervisor, struct message *item)
{
    struct control_client *client =
        control_clients_admit(&supervisor->clients, message_take_fd(item, 0),
                              json_is_true(json_object_get(item->json, "holds")));
    struct sandbox_entry *entry =
        table_get(&supervisor->registry.entries, slice_of(message_text(item->json, "sandbox")));

    if (!client || !entry)
        return;
    client->sandbox = entry;
    run_requests_begin(client, message_take_fd(item, 1), true);
    if (json_is_true(json_object_get(item->json, "ended")))
        attached_run_take_ending(entry->run, &(int){0}); /* the log has it already */
}

/* A command that follows the restart finds its files in force in the old processes too. */
static void on_caught_up(void *owner, struct completion *completion)
{
    struct supervisor *supervisor = owner;

    (void)completion;
    control_clients_accept(&supervisor->clients, !supervisor->handover);
}

static void begin_serving(struct supervisor *supervisor)
{
    struct takeover *takeover = supervisor->takeover;
    struct completion *completion = completion_new(on_caught_up, supervisor);
    char *detail = xasprintf("took over from egressd %s, process %lld",
                             message_text(takeover->items->json, "release"),
                             (long long)number_in(takeover->items, "pid"));

    logger_resume(supervisor->logger);
    if (supervisor->metrics.fd >= 0)
        logger_serve_metrics(supervisor->logger, supervisor->metrics.fd);
    supervisor_record(supervisor, "restart", detail);
    supervisor_accept(supervisor, true, completion);
    for (struct message *item = NULL; (item = next_item(takeover, item, "client"));)
        admit_client(supervisor, item);
    for (struct message *item = NULL; (item = next_item(takeover, item, "worker"));)
        logger_attach(supervisor->logger, message_take_fd(item, 0),
                      json_object_get(item->json, "layout"));
    for (struct message *item = NULL; (item = next_item(takeover, item, "secrets"));)
        secret_service_adopt(supervisor->secret_service, message_take_fd(item, 0));
    for (struct message *item = NULL; (item = next_item(takeover, item, "captures"));)
        logger_attach_captures(supervisor->logger, message_take_fd(item, 0));
    old_proxies_start(&supervisor->old_proxies, completion);
    sockets_shut_inherited(&supervisor->registry.sockets);
    completion_release(completion);
    free(detail);
}

bool takeover_commit(struct supervisor *supervisor, struct diag *diag)
{
    const struct takeover *takeover = supervisor->takeover;
    json_int_t drain_ms = supervisor->config->settings.timeouts.drain_ms;
    struct message reply = {0};
    bool go = sandbox_handover_check(&supervisor->registry, diag) &&
              say(takeover, json_pack("{ss sI}", "op", "ready", "drain_ms", drain_ms), diag) &&
              hear(takeover, &reply, diag);

    message_free(&reply);
    if (go)
        begin_serving(supervisor);
    return go;
}
