#include "proxy/supervisor/secret_service.h"

#include <stdlib.h>
#include <sys/socket.h>

#include "common/clock.h"
#include "common/store/file.h"
#include "common/text.h"
#include "proxy/supervisor/helper.h"
#include "proxy/supervisor/spawn.h"
#include "proxy/supervisor/supervisor.h"
#include "secrets/command_output.h"

enum {
    REST_MS =
        1000, /* after a command has failed, so that a sandbox cannot run it in a tight loop */
    HELPER_GRACE_MS = 5000,
};

struct worker_socket {
    struct secret_service *service;
    struct message_channel *channel;
    struct table requests; /* by id */
};

struct request {
    json_int_t id;
    struct worker_socket *worker;
    struct queue *queue;
    bool has_stored;
    TAILQ_ENTRY(request) link;
};

/* The requests about one secret. It exists while any waits, or it is busy. */
struct queue {
    struct secret_service *service;
    char *key, *sandbox, *name;
    enum { IDLE, RUNNING, RESTING, PUBLISHING, TAKEN } state; /* TAKEN: by the first request */
    json_t *entry;                                            /* the secret, when last idle */
    struct helper_job *job;
    struct timer rest;
    TAILQ_HEAD(, request) requests;
};

struct secret_service {
    struct supervisor *supervisor;
    /* This daemon's workers come first, then those of old proxy processes. */
    struct worker_socket workers[WORKERS_MAX * (1 + OLD_PROXIES_MAX)];
    struct table queues; /* by SANDBOX/NAME */
};

static void advance(struct queue *queue);

static struct slice key_of(const json_int_t *id)
{
    return (struct slice){(const char *)id, sizeof(*id)};
}

static void reply(const struct worker_socket *worker, json_int_t id, const char *error)
{
    json_t *json = error ? message_error("%s", error) : must(json_object());

    json_object_set_new(json, "id", json_integer(id));
    message_channel_send(worker->channel, json, SLICE(""), NULL, 0);
}

static void remove_request(struct queue *queue, struct request *request)
{
    TAILQ_REMOVE(&queue->requests, request, link);
    table_remove(&request->worker->requests, key_of(&request->id));
    free(request);
}

static void answer_all(struct queue *queue, const char *error)
{
    for (struct request *request = TAILQ_FIRST(&queue->requests), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        reply(request->worker, request->id, error);
        remove_request(queue, request);
    }
}

static void free_queue(void *object)
{
    struct queue *queue = object;

    if (queue->job)
        helper_cancel(queue->job);
    timer_stop(&queue->rest);
    json_decref(queue->entry);
    free(queue->key);
    free(queue->sandbox);
    free(queue->name);
    free(queue);
}

/* The secret as it is in force, which the caller frees; or NULL. */
static json_t *find_secret(const struct sandbox_entry *sandbox, const char *name)
{
    const struct text *text = sandbox ? &sandbox->good[PART_SECRETS] : NULL;
    json_t *document = text && text->length ? json_loadb(text->data, text->length, 0, NULL) : NULL;
    json_t *entry = json_incref(json_object_get(json_object_get(document, "secrets"), name));

    json_decref(document);
    return entry;
}

static void become_idle(struct queue *queue)
{
    queue->state = IDLE;
    advance(queue);
}

static void on_published(void *owner, struct completion *completion)
{
    struct queue *queue = owner;
    struct request *first = TAILQ_FIRST(&queue->requests);

    if (first && first->has_stored) {
        reply(first->worker, first->id, NULL);
        remove_request(queue, first);
    } else if (completion->faults) {
        answer_all(queue, "its value could not be put into force; see `egressctl status`");
    } else if (first && json_object_get(queue->entry, "oauth")) {
        queue->state = TAKEN;
        reply(first->worker, first->id, NULL);
        return;
    } else {
        answer_all(queue, NULL);
    }
    become_idle(queue);
}

static void publish(struct queue *queue)
{
    struct supervisor *supervisor = queue->service->supervisor;
    struct completion *completion = completion_new(on_published, queue);

    queue->state = PUBLISHING;
    if (supervisor->phase == PHASE_STOPPING) {
        completion_fail(completion, "the daemon is stopping");
    } else {
        registry_reload_secrets(&supervisor->registry, queue->sandbox, completion);
        proxy_link_order(&supervisor->link, completion, "publish");
    }
    completion_release(completion);
}

static void on_rested(struct timer *timer)
{
    become_idle(CONTAINER_OF(timer, struct queue, rest));
}

static json_t *read_output(const struct queue *queue, const struct message *result,
                           struct diag *diag)
{
    struct buffer output = {0};
    json_t *current = NULL;

    text_from_base64(&output, slice_of(message_text(result->json, "output")));
    if (json_object_get(result->json, "error"))
        diag_set(diag, "%s", message_text(result->json, "error"));
    else if (!(current = command_output_read(
                   buffer_slice(&output), json_object_get(queue->entry, "aws"),
                   json_integer_value(json_object_get(queue->entry, "ttl_ms")), diag)))
        diag_prefix(diag, "its command printed nothing usable");
    buffer_free(&output);
    return current;
}

static void on_command_done(void *context, const struct message *result)
{
    struct queue *queue = context;
    struct secret_values *values = &queue->service->supervisor->registry.values;
    struct diag diag;
    json_t *current = read_output(queue, result, &diag);

    queue->job = NULL;
    if (!current) {
        answer_all(queue, diag.text);
        queue->state = RESTING;
        timer_set(&queue->rest, REST_MS);
        return;
    }

    json_t *old = secret_values_get(values, queue->sandbox, queue->name, queue->entry);

    if (old)
        json_object_set(current, "previous", json_object_get(old, "value"));
    secret_values_put(values, queue->sandbox, queue->name, queue->entry, current, NULL);
    json_decref(old);
    json_decref(current);
    publish(queue);
}

static void run_command(struct queue *queue)
{
    const struct supervisor *supervisor = queue->service->supervisor;
    int64_t timeout_ms = supervisor->config->settings.timeouts.connect_ms;
    json_t *request =
        json_pack("{ss sO sI}", "op", "command", "command",
                  json_object_get(queue->entry, "command"), "timeout_ms", (json_int_t)timeout_ms);

    queue->state = RUNNING;
    queue->job = helper_run(supervisor->loop, request, SLICE(""), timeout_ms + HELPER_GRACE_MS,
                            on_command_done, queue);
}

static bool needs_command(const struct queue *queue)
{
    if (!json_object_get(queue->entry, "command"))
        return false;

    json_t *current = secret_values_get(&queue->service->supervisor->registry.values,
                                        queue->sandbox, queue->name, queue->entry);
    bool expired = json_integer_value(json_object_get(current, "expires")) <=
                   clock_boot_ms() + SECRET_RENEWAL_AHEAD_MS;

    json_decref(current);
    return expired;
}

/* May free the queue. */
static void advance(struct queue *queue)
{
    if (queue->state != IDLE)
        return;
    json_decref(queue->entry);
    queue->entry = find_secret(registry_find(&queue->service->supervisor->registry, queue->sandbox),
                               queue->name);
    if (!queue->entry)
        answer_all(queue, "it has been removed");
    if (TAILQ_EMPTY(&queue->requests))
        free_queue(table_remove(&queue->service->queues, slice_of(queue->key)));
    else if (needs_command(queue))
        run_command(queue);
    else
        publish(queue);
}

static struct queue *queue_for(struct secret_service *service, const char *sandbox,
                               const char *name)
{
    char *key = xasprintf("%s/%s", sandbox, name);
    struct queue *queue = table_get(&service->queues, slice_of(key));

    if (queue) {
        free(key);
        return queue;
    }
    queue = xmalloc(sizeof(*queue));
    *queue = (struct queue){
        .service = service, .key = key, .sandbox = xstrdup(sandbox), .name = xstrdup(name)};
    TAILQ_INIT(&queue->requests);
    timer_init(&queue->rest, service->supervisor->loop, on_rested);
    table_put(&service->queues, slice_of(key), queue);
    return queue;
}

static void open_request(struct worker_socket *worker, json_int_t id, const json_t *json)
{
    struct supervisor *supervisor = worker->service->supervisor;
    const char *name = message_text(json, "secret");

    /* The worker may have a snapshot whose acceptance has yet to be read here. */
    if (supervisor->link.channel)
        message_channel_poll(supervisor->link.channel);

    const struct sandbox_entry *sandbox =
        registry_find(&supervisor->registry, message_text(json, "sandbox"));
    json_t *entry = find_secret(sandbox, name);

    if (!entry) {
        reply(worker, id, "it has been removed");
        return;
    }

    bool borrowed = json_is_true(json_object_get(entry, "borrowed"));
    struct queue *queue =
        queue_for(worker->service, borrowed ? sandbox->spec.extends : sandbox->spec.name, name);
    struct request *request = xmalloc(sizeof(*request));

    json_decref(entry);
    *request = (struct request){.id = id, .worker = worker, .queue = queue};
    table_put(&worker->requests, key_of(&request->id), request);
    TAILQ_INSERT_TAIL(&queue->requests, request, link);
    advance(queue);
}

static bool has_turn(const struct request *request)
{
    return request->queue->state == TAKEN && request == TAILQ_FIRST(&request->queue->requests);
}

static void store_tokens(struct request *request, json_t *tokens)
{
    struct queue *queue = request->queue;
    struct supervisor *supervisor = queue->service->supervisor;
    json_t *entry = find_secret(registry_find(&supervisor->registry, queue->sandbox), queue->name);
    bool is_same = json_equal(json_object_get(entry, "refresh_placeholder"),
                              json_object_get(queue->entry, "refresh_placeholder"));
    struct diag diag;

    json_decref(entry);
    if (!is_same || !has_turn(request) || !secret_check_current(tokens, NULL)) {
        reply(request->worker, request->id, "it has been changed");
        return;
    }
    if (!secret_values_put(&supervisor->registry.values, queue->sandbox, queue->name, queue->entry,
                           tokens, &diag))
        supervisor_report(supervisor, "error", "the login %s lasts only until egressd stops: %s",
                          queue->name, diag.text);
    request->has_stored = true;
    publish(queue);
}

static void close_request(struct request *request)
{
    struct queue *queue = request->queue;
    bool frees_turn = has_turn(request);

    remove_request(queue, request);
    if (frees_turn)
        become_idle(queue);
}

static void on_message(void *owner, struct message *message)
{
    struct worker_socket *worker = owner;
    json_int_t id = json_integer_value(json_object_get(message->json, "id"));
    struct request *request = table_get(&worker->requests, key_of(&id));
    const char *op = message_text(message->json, "op");

    if (!request && strcmp(op, "open") == 0)
        open_request(worker, id, message->json);
    else if (request && strcmp(op, "store") == 0)
        store_tokens(request, json_object_get(message->json, "tokens"));
    else if (request)
        close_request(request);
}

static void disconnect(void *owner)
{
    struct worker_socket *worker = owner;

    for (struct request *request; (request = table_next(&worker->requests, &(size_t){0}));)
        close_request(request);
    table_free(&worker->requests, NULL);
    message_channel_free(worker->channel);
    worker->channel = NULL;
}

struct secret_service *secret_service_new(struct supervisor *supervisor)
{
    struct secret_service *service = xcalloc(1, sizeof(*service));

    service->supervisor = supervisor;
    return service;
}

void secret_service_free(struct secret_service *service)
{
    if (!service)
        return;
    for (size_t i = 0; i < COUNT_OF(service->workers); i++) {
        table_free(&service->workers[i].requests, free);
        message_channel_free(service->workers[i].channel);
    }
    table_free(&service->queues, free_queue);
    free(service);
}

static void connect_worker(struct secret_service *service, struct worker_socket *worker, int fd)
{
    static const struct channel_handler handler = {on_message, disconnect};

    worker->service = service;
    worker->channel = message_channel_new(service->supervisor->loop, fd, &handler, worker);
}

bool secret_service_is_idle(const struct secret_service *service)
{
    for (size_t i = 0; i < COUNT_OF(service->workers); i++)
        if (service->workers[i].channel && !message_channel_is_idle(service->workers[i].channel))
            return false;
    return service->queues.count == 0;
}

bool secret_service_each_socket(const struct secret_service *service,
                                bool (*visit)(void *context, int fd), void *context)
{
    for (size_t i = 0; i < COUNT_OF(service->workers); i++)
        if (service->workers[i].channel &&
            !visit(context, message_channel_fd(service->workers[i].channel)))
            return false;
    return true;
}

void secret_service_adopt(struct secret_service *service, int fd)
{
    size_t i = service->supervisor->config->settings.workers;

    while (i < COUNT_OF(service->workers) && service->workers[i].channel)
        i++;
    if (i < COUNT_OF(service->workers))
        connect_worker(service, &service->workers[i], fd);
    else
        file_close(fd);
}

void secret_service_connect(struct secret_service *service, struct completion *completion)
{
    struct supervisor *supervisor = service->supervisor;
    size_t count = 0;
    int far[WORKERS_MAX], pair[2];

    for (; count < supervisor->config->settings.workers; count++) {
        struct worker_socket *worker = &service->workers[count];

        /* The last process may have been given tokens just before it ended. */
        if (worker->channel)
            message_channel_poll(worker->channel);
        disconnect(worker);
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
            break;
        connect_worker(service, worker, pair[0]);
        far[count] = pair[1];
    }
    proxy_link_send(&supervisor->link, completion,
                    &(struct proxy_request){.json = json_pack("{ss}", "op", "secret_sockets"),
                                            .fds = far,
                                            .fd_count = count});
    spawn_close_all(far, count);
}
