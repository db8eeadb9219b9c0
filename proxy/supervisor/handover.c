#include "proxy/supervisor/handover.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/store/file.h"
#include "proxy/sandbox/shared_limits.h"
#include "proxy/supervisor/attached_run.h"
#include "proxy/supervisor/helper.h"
#include "proxy/supervisor/sandbox_handover.h"
#include "proxy/supervisor/supervisor.h"

enum {
    PREPARE_MS = 20000, /* for the hello, and for the requests in hand */
    READY_SECONDS = 8,  /* a worker waits 10 s for the log before it refuses traffic */
    IDLE_CHECK_MS = 1,
};

struct handover {
    struct supervisor *supervisor;
    struct control_client *client;
    struct completion *completion;
    struct message_channel *channel;
    struct timer step;
    int64_t deadline_ms;
    pid_t successor; /* 0 once it is known to be ending */
    pid_t proxy;     /* that was told to stop accepting; 0 before */
    bool greeted;
    struct diag fault; /* "" while all is well */
};

static void handover_free(struct handover *handover)
{
    handover->supervisor->handover = NULL;
    timer_stop(&handover->step);
    message_channel_free(handover->channel);
    completion_release(handover->completion);
    free(handover);
}

void handover_cancel(struct supervisor *supervisor, const char *why)
{
    struct handover *handover = supervisor->handover;
    struct diag diag;

    if (!handover)
        return;
    diag_set(&diag, "the restart failed, and the old daemon goes on: %s", why);
    if (handover->successor)
        kill(handover->successor, SIGKILL);
    if (handover->proxy) {
        struct completion *completion = supervisor_background_task(supervisor);

        supervisor_accept(supervisor, true, completion);
        completion_release(completion);
        control_clients_accept(&supervisor->clients, true);
    }
    supervisor_report(supervisor, "error", "%s", diag.text);
    completion_fail(handover->completion, diag.text);
    handover_free(handover);
    old_proxies_end_overlap(&supervisor->old_proxies);
}

/* Drops the reference to `json`. */
static bool send_item(const struct handover *handover, json_t *json, const int *fds, size_t count)
{
    bool sent = message_send(message_channel_fd(handover->channel), must(json), fds, count);

    json_decref(json);
    return sent;
}

static bool send_daemon(const struct handover *handover, int relay)
{
    const struct supervisor *supervisor = handover->supervisor;
    const int all[HANDOVER_FDS] = {
        [HANDOVER_LOCK] = supervisor->lock,
        [HANDOVER_LOG_LOCK] = logger_lock_fd(supervisor->logger),
        [HANDOVER_CONTROL] = supervisor->clients.listener,
        [HANDOVER_LIMITS] = supervisor->old_proxies.limits,
        [HANDOVER_OUTPUT] = STDOUT_FILENO,
        [HANDOVER_METRICS] = supervisor->metrics.fd,
        [HANDOVER_RELAY] = relay,
        [HANDOVER_PROBES] = supervisor->state_watch.probes,
    };
    json_t *places = must(json_array());
    int fds[HANDOVER_FDS], count = 0;

    for (size_t i = 0; i < HANDOVER_FDS; i++) {
        json_array_append_new(places, all[i] < 0 ? json_null() : json_integer(count));
        if (all[i] >= 0)
            fds[count++] = all[i];
    }
    return send_item(handover,
                     json_pack("{ss si ss sI so so}", "op", "daemon", "pid", getpid(), "release",
                               PACKAGE_VERSION, "last_socket_id",
                               (json_int_t)supervisor->registry.sockets.last_id, "fds", places,
                               "metrics", sockets_describe(&supervisor->metrics)),
                     fds, (size_t)count);
}

static bool send_sandboxes(const struct handover *handover)
{
    const struct registry *registry = &handover->supervisor->registry;
    const struct listening *socket;
    size_t cursor = 0;

    LIST_FOREACH (socket, &registry->sockets.all, link)
        if (!send_item(handover, sockets_describe(socket), &socket->fd, 1))
            return false;
    for (struct sandbox_entry *entry; (entry = table_next(&registry->entries, &cursor));)
        if (!send_item(handover, sandbox_handover_describe(entry), NULL, 0))
            return false;
    return true;
}

static bool send_clients(const struct handover *handover)
{
    const struct control_client *client;

    LIST_FOREACH (client, &handover->supervisor->clients.all, link) {
        const struct sandbox_entry *entry = client->sandbox;
        int fds[] = {message_channel_fd(client->channel),
                     entry ? attached_run_notices(entry->run) : -1};

        if (client != handover->client &&
            !send_item(handover,
                       json_pack("{ss sb ss* sb}", "op", "client", "holds", client->holds,
                                 "sandbox", entry ? entry->spec.name : NULL, "ended",
                                 entry && attached_run_has_ended(entry->run)),
                       fds, fds[1] < 0 ? 1 : 2))
            return false;
    }
    return true;
}

static bool send_proxy(const struct handover *handover, const struct proxy_link *link, pid_t pid,
                       int64_t until_ms)
{
    return send_item(
        handover,
        json_pack("{ss si sI}", "op", "proxy", "pid", pid, "until_ms", (json_int_t)until_ms),
        &(int){message_channel_fd(link->channel)}, 1);
}

static bool send_worker(void *handover, int fd, json_t *layout)
{
    return send_item(handover, json_pack("{ss sO}", "op", "worker", "layout", layout), &fd, 1);
}

static bool send_capture_socket(void *handover, int fd)
{
    return send_item(handover, json_pack("{ss}", "op", "captures"), &fd, 1);
}

static bool send_secret_socket(void *handover, int fd)
{
    return send_item(handover, json_pack("{ss}", "op", "secrets"), &fd, 1);
}

static bool send_all(struct handover *handover, int relay)
{
    const struct supervisor *supervisor = handover->supervisor;
    const struct old_proxy *old;
    bool sent = send_daemon(handover, relay) && send_sandboxes(handover) &&
                send_clients(handover) &&
                send_proxy(handover, &supervisor->link, handover->proxy, 0);

    LIST_FOREACH (old, &supervisor->old_proxies.list, siblings)
        sent = sent && send_proxy(handover, &old->link, old->pid, old->until_ms);
    return sent && logger_each_worker(supervisor->logger, send_worker, handover) &&
           logger_each_capture_socket(supervisor->logger, send_capture_socket, handover) &&
           secret_service_each_socket(supervisor->secret_service, send_secret_socket, handover) &&
           send_item(handover,
                     json_pack("{ss sO*}", "op", "end", "values", supervisor->registry.values.held),
                     NULL, 0);
}

static void on_closed(void *owner)
{
    struct handover *handover = owner;

    handover->successor = 0;
    if (!*handover->fault.text)
        diag_set(&handover->fault, "the new egressd ended as it started; see the daemon's output");
    timer_set(&handover->step, 0);
}

static void on_message(void *owner, struct message *message)
{
    struct handover *handover = owner;
    const char *op = message_text(message->json, "op");
    json_int_t version = json_integer_value(json_object_get(message->json, "version"));

    if (json_object_get(message->json, "error"))
        diag_set(&handover->fault, "%s", message_text(message->json, "error"));
    else if (strcmp(op, "launched") == 0)
        handover->successor = (pid_t)json_integer_value(json_object_get(message->json, "pid"));
    else if (strcmp(op, "hello") == 0 && version == HANDOVER_VERSION)
        handover->greeted = true;
    else
        diag_set(&handover->fault,
                 "the installed release cannot take over from this one; stop and start egressd");
    timer_set(&handover->step, 0);
}

/* True once the new daemon has been told to go. */
static bool talk(struct handover *handover, int relay, int64_t *drain_ms)
{
    const struct timeval patience = {.tv_sec = READY_SECONDS};
    int fd = message_channel_fd(handover->channel);
    struct message_reader reader = {0};
    struct message reply = {0};

    message_channel_hold(handover->channel);
    fcntl(fd, F_SETFL, 0);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));

    /* One that has hung up may have said why first. */
    bool stalled = !send_all(handover, relay) && errno == EAGAIN;
    enum message_status status =
        stalled ? MESSAGE_PARTIAL : message_read(fd, &reader, &reply, NULL);
    bool ready = status == MESSAGE_READY && strcmp(message_text(reply.json, "op"), "ready") == 0;
    bool told = ready && send_item(handover, json_pack("{ss}", "op", "go"), NULL, 0);

    *drain_ms = json_integer_value(json_object_get(reply.json, "drain_ms"));
    if (status == MESSAGE_PARTIAL)
        diag_set(&handover->fault, "the new egressd was not ready within %d seconds",
                 READY_SECONDS);
    else if (status == MESSAGE_READY && !ready)
        on_message(handover, &reply);
    else if (!told)
        on_closed(handover);
    message_free(&reply);
    message_reader_free(&reader);
    return told;
}

/* If it returns true, `handover` is gone. Nobody waits for a daemon that a run started, so its
 * first process need not stay. */
static bool hand_over(struct handover *handover)
{
    struct supervisor *supervisor = handover->supervisor;
    bool is_first = supervisor->relay < 0 && supervisor->config->first_client < 0;
    int pair[2] = {-1, -1};
    int64_t drain_ms;

    if (is_first && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0)
        return diag_errno(&handover->fault, "cannot make a socket pair");

    bool held = logger_hold(supervisor->logger, &handover->fault);
    bool done = held && talk(handover, is_first ? pair[1] : supervisor->relay, &drain_ms);

    file_close(pair[1]);
    if (done) {
        logger_detach_workers(supervisor->logger); /* before the answer, which drains them */
        handover_free(handover);
        supervisor_retire(supervisor, pair[0], drain_ms);
        return true;
    }
    file_close(pair[0]);
    if (held)
        logger_resume(supervisor->logger);
    return false;
}

static bool is_idle(const struct handover *handover)
{
    const struct supervisor *supervisor = handover->supervisor;
    const struct control_client *client;

    LIST_FOREACH (client, &supervisor->clients.all, link)
        if (client != handover->client && !message_channel_is_idle(client->channel))
            return false;
    return proxy_link_is_idle(&supervisor->link) && !supervisor->children.candidate.channel &&
           old_proxies_are_idle(&supervisor->old_proxies) &&
           secret_service_is_idle(supervisor->secret_service);
}

static void on_paused(void *owner, struct completion *completion)
{
    struct supervisor *supervisor = owner;

    if (completion->faults && supervisor->handover)
        supervisor->handover->fault = completion->fault;
}

static void stop_accepting(struct handover *handover)
{
    struct supervisor *supervisor = handover->supervisor;
    struct old_proxies *old = &supervisor->old_proxies;

    if (old->limits < 0 && (old->limits = shared_limits_create(&handover->fault)) < 0)
        return;

    struct completion *completion = completion_new(on_paused, supervisor);

    handover->proxy = supervisor->children.proxy.pid;
    control_clients_accept(&supervisor->clients, false);

    old_proxies_share_limits(old, completion);
    proxy_link_order(&supervisor->link, completion, "publish");
    supervisor_accept(supervisor, false, completion);
    completion_release(completion);
}

/* True if `handover` is gone. The renewal of a secret can take long, and no client is to wait for
 * it. */
static bool advance(struct handover *handover)
{
    if (handover->proxy)
        return is_idle(handover) && hand_over(handover);
    if (secret_service_is_idle(handover->supervisor->secret_service))
        stop_accepting(handover);
    return false;
}

static void step(struct timer *timer)
{
    struct handover *handover = CONTAINER_OF(timer, struct handover, step);
    struct supervisor *supervisor = handover->supervisor;
    pid_t proxy = supervisor->children.proxy.pid;
    int64_t left_ms = handover->deadline_ms - clock_steady_ms();

    if (*handover->fault.text)
        handover_cancel(supervisor, handover->fault.text);
    else if (left_ms <= 0)
        handover_cancel(supervisor,
                        handover->greeted
                            ? "it is busy with another command, or with renewing a secret"
                            : "the new egressd does not answer");
    else if (!proxy || (handover->proxy && handover->proxy != proxy))
        handover_cancel(supervisor, "its proxy process is being replaced; try again");
    else if (!handover->greeted)
        timer_set(timer, left_ms);
    else if (!advance(handover))
        timer_set(timer, IDLE_CHECK_MS);
}

static bool may_begin(const struct control_client *client, struct diag *diag)
{
    const struct supervisor *supervisor = client->supervisor;

    if (supervisor->handover)
        return diag_set(diag, "another restart is under way");
    if (client->sandbox)
        return diag_set(diag, "this connection has a sandbox");
    return supervisor->old_proxies.count < OLD_PROXIES_MAX ||
           diag_set(diag, "%d old daemons are still finishing their flows; wait for one to end",
                    OLD_PROXIES_MAX);
}

void handover_begin(struct control_client *client, struct completion *completion)
{
    static const struct channel_handler handler = {on_message, on_closed};
    struct supervisor *supervisor = client->supervisor;
    struct diag diag;
    int fd = may_begin(client, &diag) ? helper_start_daemon(&diag) : -1;

    if (fd < 0) {
        completion_fail(completion, diag.text);
        return;
    }

    struct handover *handover = xmalloc(sizeof(*handover));

    *handover = (struct handover){.supervisor = supervisor,
                                  .client = client,
                                  .completion = completion_hold(completion),
                                  .deadline_ms = clock_steady_ms() + PREPARE_MS};
    handover->channel = message_channel_new(supervisor->loop, fd, &handler, handover);
    timer_init(&handover->step, supervisor->loop, step);
    timer_set(&handover->step, PREPARE_MS);
    supervisor->handover = handover;
}
