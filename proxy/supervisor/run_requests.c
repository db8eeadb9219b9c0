#include "proxy/supervisor/run_requests.h"

#include <stdlib.h>

#include "common/store/file.h"
#include "log/run_counts.h"
#include "proxy/supervisor/attached_run.h"
#include "proxy/supervisor/change_log.h"
#include "proxy/supervisor/supervisor.h"

static void count_record(void *context, const struct record *record)
{
    const struct registry *registry = context;
    bool held = record->event == EVENT_APPROVAL && slice_equals(record->kind, SLICE("pending"));
    const struct sandbox_entry *entry =
        held || run_counts_wants(record) ? table_get(&registry->entries, record->sandbox) : NULL;

    if (entry && held)
        attached_run_hold(entry->run, record);
    else if (entry)
        attached_run_count(entry->run, record);
}

/* Completes a change to the client's sandbox, and writes it. */
static void log_change(const struct control_client *client, struct record record)
{
    record.sandbox = slice_of(client->sandbox->spec.name);
    change_log_write(client, record);
}

static void log_start(const struct control_client *client, const json_t *request)
{
    if (json_is_true(json_object_get(request, "resume")))
        log_change(client, (struct record){.detail = SLICE("run resumed")});
    else
        log_change(client, (struct record){.detail = SLICE(RUN_STARTED),
                                           .command = slice_of(message_text(request, "command")),
                                           .cwd = slice_of(message_text(request, "cwd"))});
}

void run_requests_log_end(struct control_client *client)
{
    int status;

    if (!attached_run_take_ending(client->sandbox->run, &status))
        return;
    logger_drain(client->supervisor->logger);
    log_change(client, (struct record){.detail = SLICE(RUN_ENDED),
                                       .kind = status < 0 ? SLICE("") : SLICE("exit"),
                                       .exit_status = (uint16_t)(status < 0 ? 0 : status)});
}

void run_requests_begin(struct control_client *client, int notices, bool resumed)
{
    struct supervisor *supervisor = client->supervisor;

    client->sandbox->run = attached_run_new(supervisor->state, supervisor->loop,
                                            client->sandbox->spec.name, notices, resumed);
    logger_set_observer(supervisor->logger, count_record, &supervisor->registry);
}

bool run_requests_attach(struct control_client *client, struct message *request,
                         struct completion *completion)
{
    struct supervisor *supervisor = client->supervisor;
    int notices = -1;

    if (json_is_true(json_object_get(request->json, "notices")) && request->fd_count) {
        notices = message_take_fd(request, request->fd_count - 1);
        request->fd_count--;
    }
    client->sandbox = registry_attach(&supervisor->registry, request, completion);
    if (!client->sandbox) {
        file_close(notices);
        return false;
    }
    run_requests_begin(client, notices, json_is_true(json_object_get(request->json, "resume")));
    log_start(client, request->json);
    json_object_set_new(completion->result, "on_demand",
                        json_boolean(supervisor->config->first_client >= 0));
    return true;
}

/* The workers have let go of the sandbox, so its last records are on their way. */
static void on_dropped(void *owner, struct completion *dropping)
{
    struct control_client *client = owner;
    struct completion *completion = client->detaching;

    logger_drain(client->supervisor->logger);
    run_requests_log_end(client);
    json_object_update_new(completion->result, attached_run_totals(client->sandbox->run));
    (void)dropping; /* if the proxy process has ended, so have the flows */
    client->detaching = NULL;
    completion_release(completion);
}

void run_requests_detach(struct control_client *client, struct message *request,
                         struct completion *completion)
{
    const json_t *status = json_object_get(request->json, "status");

    if (!client->sandbox) {
        completion_fail(completion, "this connection has no sandbox");
        return;
    }

    struct completion *dropping = completion_new(on_dropped, client);

    client->detaching = completion_hold(completion);
    attached_run_end(client->sandbox->run,
                     json_is_integer(status) ? (int)json_integer_value(status) : -1);
    sandbox_entry_drop(client->sandbox, dropping);
    proxy_link_order(&client->supervisor->link, dropping, "publish");
    completion_release(dropping);
}

void run_requests_publish(struct control_client *client, struct message *request,
                          struct completion *completion)
{
    const char *name = message_text(request->json, "sandbox");
    const struct sandbox_entry *entry = registry_find(&client->supervisor->registry, name);
    int port = (int)json_integer_value(json_object_get(request->json, "port"));

    if (!entry || !entry->run) {
        completion_fail(completion, "only a sandbox of `egressctl run` can publish a port");
        return;
    }
    if (request->fd_count != 1 || request->fds[0] < 0) {
        completion_fail(completion, "publishing a port takes one socket");
        return;
    }

    char *detail = xasprintf("publish %s:%d", message_text(request->json, "address"), port);

    change_log_write(client,
                     (struct record){.sandbox = slice_of(name), .detail = slice_of(detail)});
    attached_run_notify(entry->run, json_pack("{ss si}", "op", "publish", "port", port),
                        request->fds[0]);
    free(detail);
}

bool run_requests_leave_for_next_daemon(struct control_client *client)
{
    const struct supervisor *supervisor = client->supervisor;
    struct sandbox_entry *entry = client->sandbox;

    if (supervisor->handed_over)
        return true;
    if (supervisor->phase != PHASE_STOPPING || entry->dropped ||
        !attached_run_is_alive(supervisor->state, entry->spec.name))
        return false;
    logger_drain(supervisor->logger);
    attached_run_save(entry->run);
    return true;
}
