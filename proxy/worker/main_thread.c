#include "proxy/worker/main_thread.h"

#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "proxy/confine/confine.h"
#include "proxy/worker/control_queries.h"
#include "proxy/worker/sandbox_table.h"

/* How soon a jump of the wall clock is noticed. */
enum { CLOCK_CHECK_MS = 1000 };
/* While it retires: how often it looks whether it is done, and how often it tells its clients. */
enum { DRAIN_CHECK_MS = 100, RETIRE_STEP_MS = 2000 };

struct main_thread {
    const struct settings *settings;
    struct sandbox_table *table;
    struct workers *workers;
    const struct snapshot *snapshot;
    json_t *greeting;
    int64_t published_ms;
    int64_t expiry_ms;                      /* when the next rule expires, or 0 */
    int64_t drain_until_ms, retire_step_ms; /* on the steady clock; 0 unless it retires */
    int64_t grace_ms;
    bool accepts, stopping;
};

static void publish(struct main_thread *thread)
{
    int64_t now_ms = clock_wall_ms();

    sandbox_table_follow_clock(thread->table, thread->published_ms, now_ms);
    thread->snapshot = sandbox_table_snapshot(thread->table);
    workers_adopt(thread->workers, thread->snapshot);
    sandbox_table_collect(thread->table);
    thread->published_ms = now_ms;
    thread->expiry_ms = 0;
    for (size_t i = 0; i < thread->snapshot->sandbox_count; i++) {
        int64_t expiry_ms =
            policy_next_expiry(thread->snapshot->sandboxes[i]->rules.policy, now_ms);

        if (expiry_ms && (!thread->expiry_ms || expiry_ms < thread->expiry_ms))
            thread->expiry_ms = expiry_ms;
    }
}

static json_t *on_start(struct main_thread *thread, struct message *message)
{
    if (message->fd_count == thread->settings->workers &&
        message->fds[message->fd_count - 1] >= 0) {
        workers_use_capture_store(thread->workers, message->fds);
        message->fd_count = 0;
    }
    return json_incref(thread->greeting);
}

static json_t *on_publish(struct main_thread *thread, struct message *message)
{
    sandbox_table_touch(thread->table, message_text(message->json, "name"));
    publish(thread);
    return json_object();
}

static json_t *on_resolver(struct main_thread *thread, struct message *message)
{
    struct slice text = buffer_slice(&message->bytes);
    size_t hosts = (size_t)json_integer_value(json_object_get(message->json, "hosts"));
    struct resolver_config config = {.servers = thread->settings->resolvers,
                                     .server_count = thread->settings->resolver_count,
                                     .resolv_conf = slice_take(text, hosts),
                                     .hosts = slice_skip(text, hosts),
                                     .timeout_ms = thread->settings->timeouts.dns_ms};

    workers_use_resolver(thread->workers, &config);
    return json_object();
}

static bool has_fd_for_each_worker(const struct main_thread *thread, const struct message *message)
{
    return message->fd_count == thread->settings->workers &&
           message->fds[message->fd_count - 1] >= 0;
}

/* Closing the sockets instead ends the signer, and the supervisor then tries another. */
static json_t *on_signer(struct main_thread *thread, struct message *message)
{
    if (!has_fd_for_each_worker(thread, message))
        return message_error("the daemon is out of descriptors for a new signer");
    workers_use_signer(thread->workers, message->fds);
    message->fd_count = 0;
    return json_object();
}

static json_t *on_secret_sockets(struct main_thread *thread, struct message *message)
{
    if (!has_fd_for_each_worker(thread, message))
        return message_error("the daemon is out of descriptors; raise its limit (ulimit -n)");
    workers_use_secret_sockets(thread->workers, message->fds);
    message->fd_count = 0;
    return json_object();
}

static json_t *on_query(struct main_thread *thread, struct message *message)
{
    return control_queries_answer(&(struct query_context){thread->workers, thread->snapshot},
                                  json_object_get(message->json, "request"));
}

static json_t *on_accept(struct main_thread *thread, struct message *message)
{
    thread->accepts = json_is_true(json_object_get(message->json, "on"));
    workers_accept(thread->workers, thread->accepts);
    return json_object();
}

static void retire_clients(struct main_thread *thread)
{
    workers_retire_clients(thread->workers);
    thread->retire_step_ms = clock_steady_ms() + RETIRE_STEP_MS;
}

/* `egressctl restart` returns on this answer, so the clients are told first. */
static json_t *on_retire(struct main_thread *thread, struct message *message)
{
    thread->drain_until_ms =
        clock_steady_ms() + json_integer_value(json_object_get(message->json, "drain_ms"));
    retire_clients(thread);
    return json_object();
}

static json_t *on_stop(struct main_thread *thread, struct message *message)
{
    (void)message;
    thread->stopping = true;
    return json_object();
}

static const struct {
    const char *op;
    json_t *(*act)(struct main_thread *thread, struct message *message);
    bool (*edit)(struct sandbox_table *table, struct message *message, struct diag *diag);
} handlers[] = {
    {"start", .act = on_start},
    {"sandbox", .edit = sandbox_table_put},
    {"drop", .edit = sandbox_table_drop},
    {"policy", .edit = sandbox_table_set_policy},
    {"secrets", .edit = sandbox_table_set_secrets},
    {"prices", .edit = sandbox_table_set_prices},
    {"leak_patterns", .edit = sandbox_table_set_leak_patterns},
    {"machine", .edit = sandbox_table_set_machine},
    {"share-limits", .edit = sandbox_table_share_limits},
    {"accept", .act = on_accept},
    {"retire", .act = on_retire},
    {"publish", .act = on_publish},
    {"resolver", .act = on_resolver},
    {"signer", .act = on_signer},
    {"secret_sockets", .act = on_secret_sockets},
    {"query", .act = on_query},
    {"stop", .act = on_stop},
};

static json_t *handle(struct main_thread *thread, struct message *message)
{
    const char *op = message_text(message->json, "op");
    struct diag diag = {.text = "unknown request"};

    for (size_t i = 0; i < COUNT_OF(handlers); i++) {
        if (strcmp(op, handlers[i].op) != 0)
            continue;
        if (handlers[i].act)
            return handlers[i].act(thread, message);
        if (handlers[i].edit(thread->table, message, &diag))
            return json_object();
    }
    return message_error("%s", diag.text);
}

/* A process that has stopped hears of no change in policy, so its last flows get no more time. */
static bool has_drained(struct main_thread *thread)
{
    int64_t now_ms = clock_steady_ms();

    if (now_ms >= thread->retire_step_ms)
        retire_clients(thread);
    if (now_ms < thread->drain_until_ms && workers_are_busy(thread->workers))
        return false;
    thread->grace_ms = 0;
    return true;
}

/* A new snapshot is what makes the workers cut the flows of a rule that has expired. A clock
 * that goes back may revive a rule, whose expiry must then be awaited again. Returns false if the
 * process has retired instead. */
static bool await_message(struct main_thread *thread, int supervisor)
{
    int nap_ms = thread->drain_until_ms ? DRAIN_CHECK_MS : CLOCK_CHECK_MS;

    while (thread->snapshot) {
        if (thread->drain_until_ms && has_drained(thread))
            return false;

        int64_t now_ms = clock_wall_ms();
        int64_t left_ms = thread->expiry_ms ? thread->expiry_ms - now_ms : CLOCK_CHECK_MS;

        if (left_ms <= 0 || now_ms < thread->published_ms)
            publish(thread);
        else if (poll(&(struct pollfd){.fd = supervisor, .events = POLLIN}, 1,
                      left_ms < nap_ms ? (int)left_ms : nap_ms) > 0)
            break;
    }
    return true;
}

static void serve(struct main_thread *thread, int supervisor)
{
    struct message_reader reader = {0};
    struct message message;

    while (!thread->stopping && await_message(thread, supervisor)) {
        if (message_read(supervisor, &reader, &message, NULL) != MESSAGE_READY)
            break;

        json_t *reply = must(handle(thread, &message));

        message_free(&message);
        message_send(supervisor, reply, NULL, 0);
        json_decref(reply);
    }
    message_reader_free(&reader);
}

/* Other processes hold these sockets too, so closing them would leave new clients waiting. A run
 * keeps its own open for the next daemon. */
static void refuse_new_clients(const struct snapshot *snapshot)
{
    for (size_t i = 0; snapshot && i < snapshot->listener_count; i++)
        if (!snapshot->listeners[i].jailed && snapshot->listeners[i].kind != LISTENER_DNS_UDP &&
            snapshot->listeners[i].kind != LISTENER_PACKETS)
            shutdown(snapshot->listeners[i].fd, SHUT_RD);
}

int main_thread_run(const struct settings *settings, bool confined, int supervisor,
                    const int *log_queue_fds)
{
    struct diag diag;
    struct main_thread thread = {.settings = settings,
                                 .grace_ms = settings->timeouts.shutdown_ms,
                                 .accepts = true,
                                 .workers = workers_new(settings, log_queue_fds, &diag)};

    if (!thread.workers || (confined && !confine(ROLE_PROXY, &diag)) ||
        !workers_start(thread.workers, &diag)) {
        message_send(supervisor, message_error("%s", diag.text), NULL, 0);
        _exit(EXIT_FAILURE);
    }
    thread.greeting = must(json_pack("{so}", "confinement", confine_layers()));
    thread.table = sandbox_table_new(settings);
    serve(&thread, supervisor);
    if (thread.accepts)
        refuse_new_clients(thread.snapshot);
    workers_stop(thread.workers, thread.grace_ms);
    sandbox_table_free(thread.table);
    json_decref(thread.greeting);
    return EXIT_SUCCESS;
}
