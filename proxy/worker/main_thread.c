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

struct admin {
    const struct settings *settings;
    struct roster *roster;
    struct workers *workers;
    const struct world *world;
    json_t *greeting;
    int64_t published_ms;
    int64_t expiry_ms; /* when the next rule expires, or 0 */
    bool stopping;
};

static void publish(struct admin *admin)
{
    int64_t now_ms = clock_wall_ms();

    admin->world = roster_snapshot(admin->roster);
    workers_adopt(admin->workers, admin->world);
    roster_collect(admin->roster);
    admin->published_ms = now_ms;
    admin->expiry_ms = 0;
    for (size_t i = 0; i < admin->world->sandbox_count; i++) {
        int64_t expiry_ms = policy_next_expiry(admin->world->sandboxes[i]->rules.policy, now_ms);

        if (expiry_ms && (!admin->expiry_ms || expiry_ms < admin->expiry_ms))
            admin->expiry_ms = expiry_ms;
    }
}

static json_t *on_start(struct admin *admin, struct message *message)
{
    (void)message;
    return json_incref(admin->greeting);
}

static json_t *on_publish(struct admin *admin, struct message *message)
{
    (void)message;
    publish(admin);
    return json_object();
}

static json_t *on_resolver(struct admin *admin, struct message *message)
{
    struct slice text = buffer_slice(&message->bytes);
    size_t hosts = (size_t)json_integer_value(json_object_get(message->json, "hosts"));
    struct resolver_config config = {.servers = admin->settings->resolvers,
                                     .server_count = admin->settings->resolver_count,
                                     .resolv_conf = slice_take(text, hosts),
                                     .hosts = slice_skip(text, hosts),
                                     .timeout_ms = admin->settings->timeouts.dns_ms};

    workers_use_resolver(admin->workers, &config);
    return json_object();
}

/* Closing the sockets instead ends the signer, and the supervisor then tries another. */
static json_t *on_signer(struct admin *admin, struct message *message)
{
    if (message->fd_count != admin->settings->workers || message->fds[message->fd_count - 1] < 0)
        return message_error("the daemon is out of descriptors for a new signer");
    workers_use_signer(admin->workers, message->fds);
    message->fd_count = 0;
    return json_object();
}

static json_t *on_query(struct admin *admin, struct message *message)
{
    return queries_answer(&(struct query_context){admin->workers, admin->world},
                          json_object_get(message->json, "request"));
}

static json_t *on_stop(struct admin *admin, struct message *message)
{
    (void)message;
    admin->stopping = true;
    return json_object();
}

static const struct {
    const char *op;
    json_t *(*act)(struct admin *admin, struct message *message);
    bool (*edit)(struct roster *roster, struct message *message, struct diag *diag);
} handlers[] = {
    {"start", .act = on_start},
    {"sandbox", .edit = roster_put},
    {"drop", .edit = roster_drop},
    {"policy", .edit = roster_set_policy},
    {"secrets", .edit = roster_set_secrets},
    {"formats", .edit = roster_set_formats},
    {"machine", .edit = roster_set_machine},
    {"publish", .act = on_publish},
    {"resolver", .act = on_resolver},
    {"signer", .act = on_signer},
    {"query", .act = on_query},
    {"stop", .act = on_stop},
};

static json_t *handle(struct admin *admin, struct message *message)
{
    const char *op = message_text(message->json, "op");
    struct diag diag = {"unknown request"};

    for (size_t i = 0; i < COUNT_OF(handlers); i++) {
        if (strcmp(op, handlers[i].op) != 0)
            continue;
        if (handlers[i].act)
            return handlers[i].act(admin, message);
        if (handlers[i].edit(admin->roster, message, &diag))
            return json_object();
    }
    return message_error("%s", diag.text);
}

/* A new snapshot is what makes the workers cut the flows of a rule that has expired. A clock
 * that goes back may revive a rule, whose expiry must then be awaited again. */
static void await_message(struct admin *admin, int supervisor)
{
    while (admin->world) {
        int64_t now_ms = clock_wall_ms();
        int64_t left_ms = admin->expiry_ms ? admin->expiry_ms - now_ms : CLOCK_CHECK_MS;

        if (left_ms <= 0 || now_ms < admin->published_ms)
            publish(admin);
        else if (poll(&(struct pollfd){.fd = supervisor, .events = POLLIN}, 1,
                      left_ms < CLOCK_CHECK_MS ? (int)left_ms : CLOCK_CHECK_MS) > 0)
            return;
    }
}

static void serve(struct admin *admin, int supervisor)
{
    struct message_reader reader = {0};
    struct message message;

    while (!admin->stopping) {
        await_message(admin, supervisor);
        if (message_read(supervisor, &reader, &message, NULL) != MESSAGE_READY)
            break;

        json_t *reply = must(handle(admin, &message));

        message_free(&message);
        message_send(supervisor, reply, NULL, 0);
        json_decref(reply);
    }
    message_reader_free(&reader);
}

/* Other processes hold these sockets too, so closing them would leave new clients waiting. */
static void refuse_new_clients(const struct world *world)
{
    for (size_t i = 0; world && i < world->listener_count; i++)
        if (world->listeners[i].kind != LISTENER_DNS_UDP &&
            world->listeners[i].kind != LISTENER_PACKETS)
            shutdown(world->listeners[i].fd, SHUT_RD);
}

int admin_run(const struct settings *settings, bool confined, int supervisor, const int *audit_fds)
{
    struct diag diag;
    struct admin admin = {.settings = settings, .workers = workers_new(settings, audit_fds, &diag)};

    if (admin.workers && confined)
        confine(ROLE_PROXY);
    if (!admin.workers || !workers_start(admin.workers, &diag)) {
        message_send(supervisor, message_error("%s", diag.text), NULL, 0);
        _exit(EXIT_FAILURE);
    }
    admin.greeting = must(json_pack("{so}", "confinement", confine_layers()));
    admin.roster = roster_new(settings);
    serve(&admin, supervisor);
    refuse_new_clients(admin.world);
    workers_stop(admin.workers);
    roster_free(admin.roster);
    json_decref(admin.greeting);
    return EXIT_SUCCESS;
}
