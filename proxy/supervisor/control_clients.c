#include "proxy/supervisor/control_clients.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/control/socket.h"
#include "proxy/supervisor/change_log.h"
#include "proxy/supervisor/control_requests.h"
#include "proxy/supervisor/run_requests.h"
#include "proxy/supervisor/supervisor.h"

enum { ACCEPTS_PER_TURN = 32, RETRY_MS = 100 };

static void free_client(struct control_client *client)
{
    struct supervisor *supervisor = client->supervisor;

    if (client->sandbox && !run_requests_leave_for_next_daemon(client)) {
        struct completion *completion = supervisor_background_task(supervisor);
        bool served = !client->sandbox->dropped;

        run_requests_log_end(client);
        registry_discard(&supervisor->registry, client->sandbox, completion);
        if (served)
            proxy_link_order(&supervisor->link, completion, "publish");
        completion_release(completion);
    }
    workspace_watches_forget_borrower(&supervisor->workspace_watches, client);
    LIST_REMOVE(client, link);
    supervisor->clients.count--;
    message_channel_free(client->channel);
    free(client);
}

static bool is_needed(const struct supervisor *supervisor)
{
    const struct control_client *client;

    LIST_FOREACH (client, &supervisor->clients.all, link)
        if (client->holds)
            return true;
    return supervisor->config->first_client < 0;
}

static void on_closed(void *client)
{
    struct supervisor *supervisor = ((struct control_client *)client)->supervisor;

    free_client(client);
    if (!is_needed(supervisor))
        supervisor_stop(supervisor);
}

static void on_answer(void *owner, struct completion *completion)
{
    struct control_client *client = owner;
    json_t *reply = completion->faults ? message_error("%s", completion->fault.text)
                                       : json_incref(completion->result);

    if (completion->interrupted)
        json_object_set_new(reply, "again", json_true());
    if (completion->faults)
        json_object_set_new(reply, "code", json_string(error_code_name(completion->fault.code)));
    change_log_end(client->supervisor->logger, completion);
    /* The caller may read the log next, and must find there what its request brought about. */
    logger_drain(client->supervisor->logger);
    message_channel_send(client->channel, reply, SLICE(""), &completion->fd, completion->fd >= 0);
    message_channel_resume(client->channel);
}

/* The directory's mode keeps others out too, but someone may have widened it. */
static bool is_trusted(const struct control_client *client)
{
    return client->uid == 0 || client->uid == geteuid() ||
           client->uid == client->supervisor->state->owner;
}

static void on_request(void *owner, struct message *request)
{
    struct control_client *client = owner;
    struct completion *completion = completion_new(on_answer, client);

    message_channel_pause(client->channel);
    snprintf(client->login, sizeof(client->login), "%s", message_text(request->json, "login"));
    completion->interrupted = client->supervisor->phase == PHASE_STOPPING;
    if (completion->interrupted)
        completion_fail(completion, "the daemon is stopping");
    else
        control_requests_handle(client, request, completion);
    completion_release(completion);
}

static void turn_away(int fd, const char *why)
{
    json_t *reply = message_error("%s", why);

    evutil_make_socket_nonblocking(fd);
    message_send(fd, reply, NULL, 0);
    json_decref(reply);
    close(fd);
}

struct control_client *control_clients_admit(struct control_clients *clients, int fd, bool holds)
{
    static const struct channel_handler handler = {on_request, on_closed};
    struct ucred peer = {.uid = (uid_t)-1};

    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});

    struct control_client arrived = {
        .supervisor = clients->supervisor, .uid = peer.uid, .holds = holds};

    if (!is_trusted(&arrived)) {
        turn_away(fd, "only root and the daemon's own user may control it");
    } else if (clients->count == CLIENTS_MAX) {
        turn_away(fd, "the daemon has too many control connections");
    } else {
        struct control_client *client = xmalloc(sizeof(*client));

        *client = arrived;
        client->channel = message_channel_new(clients->supervisor->loop, fd, &handler, client);
        LIST_INSERT_HEAD(&clients->all, client, link);
        clients->count++;
        return client;
    }
    return NULL;
}

static void on_arrival(evutil_socket_t listener, short what, void *argument)
{
    struct control_clients *clients = argument;

    (void)what;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

        if (fd >= 0) {
            control_clients_admit(clients, fd, false);
            continue;
        }
        if (errno != EAGAIN) {
            event_del(&clients->arrival);
            timer_set(&clients->retry, RETRY_MS);
        }
        return;
    }
}

static void on_retry(struct timer *timer)
{
    event_add(&CONTAINER_OF(timer, struct control_clients, retry)->arrival, NULL);
}

void control_clients_init(struct control_clients *clients, struct supervisor *supervisor,
                          int listener)
{
    *clients = (struct control_clients){.supervisor = supervisor, .listener = listener};
    event_assign(&clients->arrival, loop_base(supervisor->loop), listener, EV_READ | EV_PERSIST,
                 on_arrival, clients);
    timer_init(&clients->retry, supervisor->loop, on_retry);
}

void control_clients_accept(struct control_clients *clients, bool accepts)
{
    timer_stop(&clients->retry);
    if (accepts && clients->listener >= 0)
        event_add(&clients->arrival, NULL);
    else
        event_del(&clients->arrival);
}

void control_clients_stop_listening(struct control_clients *clients)
{
    if (clients->listener < 0)
        return;
    control_clients_accept(clients, false);
    if (clients->owns_path)
        unlinkat(clients->supervisor->state->fd, CONTROL_SOCKET, 0);
    close(clients->listener);
    clients->listener = -1;
}

void control_clients_close(struct control_clients *clients)
{
    control_clients_stop_listening(clients);
    for (struct control_client *client = LIST_FIRST(&clients->all), *next; client; client = next) {
        next = LIST_NEXT(client, link);
        free_client(client);
    }
}
