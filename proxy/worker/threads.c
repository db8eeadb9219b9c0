#include "proxy/worker/threads.h"

#include <pthread.h>
#include <stdlib.h>

#include "proxy/front/dns.h"
#include "proxy/front/listeners.h"
#include "proxy/io/tls_context.h"
#include "proxy/origin/pool.h"
#include "proxy/sandbox/capture_queue.h"
#include "proxy/sandbox/secret_requests.h"
#include "proxy/stages/stages.h"
#include "proxy/worker/network_change.h"

enum { STACK_SIZE = 1024 * 1024 };
/* A request for a secret waits this long, beyond the time that two runs of a command may take. */
enum { SECRET_GRACE_MS = 10000 };

struct thread {
    struct worker worker;
    struct listeners *listeners; /* NULL while it does not accept */
    struct timer grace;
    pthread_t id;
    bool started;
};

struct workers {
    struct tls *tls;
    size_t count;
    struct thread threads[];
};

static struct thread *thread_of(struct worker *worker)
{
    return CONTAINER_OF(worker, struct thread, worker);
}

/* Its passing shows in grace.due_ms. */
static void on_grace_over(struct timer *timer)
{
    (void)timer;
}

static bool set_up(struct thread *thread, const struct settings *settings, const struct tls *tls,
                   int log_queue_fd)
{
    struct worker *worker = &thread->worker;
    struct loop *loop = loop_new();

    if (!loop)
        return false;

    struct share_table *shares = shares_new(settings);

    *worker = (struct worker){
        .loop = loop,
        .io = io_new(loop),
        .tls = tls,
        .settings = settings,
        .shares = shares,
        .log_queue = log_queue_new(loop, log_queue_fd, shares),
        .resolver = resolver_new(loop),
        .leaf_cache = leaf_cache_new(loop),
        .secret_requests =
            secret_requests_new(loop, 2 * settings->timeouts.connect_ms + SECRET_GRACE_MS),
        .stages = all_stages,
        .find_origin = pool_find_origin,
    };
    worker->pool = pool_new(worker);
    TAILQ_INIT(&worker->clients);
    TAILQ_INIT(&worker->unidentified);
    thread->listeners = listeners_new(worker);
    timer_init(&thread->grace, loop, on_grace_over);
    return true;
}

static void each_client(struct worker *worker, void (*visit)(struct client *client))
{
    struct client *client;

    TAILQ_FOREACH (client, &worker->clients, link)
        visit(client);
    TAILQ_FOREACH (client, &worker->unidentified, link)
        visit(client);
}

static void drop_client(struct client *client)
{
    client_fail(client, CLOSE_DROP, REASON_SHUTTING_DOWN, "the proxy is stopping");
}

static void wind_down_client(struct client *client)
{
    if (!client->closed && client->ops->wind_down)
        client->ops->wind_down(client);
}

static void tear_down(struct thread *thread)
{
    struct worker *worker = &thread->worker;

    listeners_free(thread->listeners);
    each_client(worker, drop_client);
    loop_settle(worker->loop);
    pool_free(worker->pool);
    loop_settle(worker->loop);
    stream_abandon_closing(worker->io);
    timer_stop(&thread->grace);
    leaf_cache_free(worker->leaf_cache);
    secret_requests_free(worker->secret_requests);
    resolver_free(worker->resolver);
    log_queue_free(worker->log_queue);
    capture_queue_free(worker->capture_queue);
    io_free(worker->io);
    loop_free(worker->loop);
    shares_free(worker->shares);
}

static bool is_busy(const struct worker *worker)
{
    return worker->client_count || worker->io->flushing_count;
}

static void *run(void *argument)
{
    struct thread *thread = argument;
    struct worker *worker = &thread->worker;

    loop_run(worker->loop);
    while (thread->grace.due_ms && is_busy(worker))
        loop_turn(worker->loop, true);
    return NULL;
}

struct workers *workers_new(const struct settings *settings, const int *log_queue_fds,
                            struct diag *diag)
{
    struct tls *tls = tls_new(settings->upstream_cas, settings->upstream_ca_count, diag);

    if (!tls)
        return NULL;

    struct workers *workers =
        xcalloc(1, sizeof(*workers) + settings->workers * sizeof(struct thread));

    workers->tls = tls;
    for (; workers->count < settings->workers; workers->count++) {
        if (!set_up(&workers->threads[workers->count], settings, tls,
                    log_queue_fds[workers->count])) {
            diag_errno(diag, "cannot set up a worker");
            workers_stop(workers, 0);
            return NULL;
        }
    }
    return workers;
}

bool workers_start(struct workers *workers, struct diag *diag)
{
    pthread_attr_t attributes;
    int error = pthread_attr_init(&attributes);

    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    for (size_t i = 0; i < workers->count && !error; i++) {
        struct thread *thread = &workers->threads[i];

        error = pthread_create(&thread->id, &attributes, run, thread);
        thread->started = !error;
    }
    pthread_attr_destroy(&attributes);
    return !error || diag_set(diag, "cannot start a worker: %s", strerror(error));
}

struct worker_call {
    struct worker *worker;
    void (*function)(struct worker *worker, void *argument);
    void *argument;
};

static void run_call(void *argument)
{
    const struct worker_call *call = argument;

    call->function(call->worker, call->argument);
}

void workers_call(struct workers *workers, void (*function)(struct worker *worker, void *argument),
                  void *argument)
{
    for (size_t i = 0; i < workers->count; i++) {
        struct worker_call call = {&workers->threads[i].worker, function, argument};

        if (workers->threads[i].started)
            loop_call(call.worker->loop, run_call, &call);
        else
            run_call(&call);
    }
}

static void adopt(struct worker *worker, void *snapshot)
{
    const struct snapshot *before = worker->snapshot;
    struct client *client;

    worker->snapshot = snapshot;
    if (thread_of(worker)->listeners)
        listeners_update(thread_of(worker)->listeners);
    /* A sandbox that no change has touched is the same object in the new snapshot. */
    TAILQ_FOREACH (client, &worker->clients, link)
        if (client->sandbox && client->sandbox != snapshot_sandbox(snapshot, client->sandbox->id))
            client_review(client);
    /* What was cut still points into the old snapshot, until its last task has run. */
    loop_settle(worker->loop);
    pool_review(worker->pool);
    if (before)
        network_change_follow(worker, &before->machine);
    loop_settle(worker->loop);
    log_queue_flush(worker->log_queue);
    shares_review(worker->shares, snapshot);
}

void workers_adopt(struct workers *workers, const struct snapshot *snapshot)
{
    workers_call(workers, adopt, (void *)snapshot);
}

static void use_signer(struct worker *worker, void *argument)
{
    const int **next_fd = argument;

    leaf_cache_connect(worker->leaf_cache, *(*next_fd)++);
}

void workers_use_signer(struct workers *workers, const int *fds)
{
    workers_call(workers, use_signer, &fds);
}

static void use_secret_socket(struct worker *worker, void *argument)
{
    const int **next_fd = argument;

    secret_requests_connect(worker->secret_requests, *(*next_fd)++);
}

void workers_use_secret_sockets(struct workers *workers, const int *fds)
{
    workers_call(workers, use_secret_socket, &fds);
}

static void use_capture_store(struct worker *worker, void *argument)
{
    const int **next_fd = argument;

    capture_queue_free(worker->capture_queue);
    worker->capture_queue = capture_queue_new(worker->loop, *(*next_fd)++);
}

void workers_use_capture_store(struct workers *workers, const int *fds)
{
    workers_call(workers, use_capture_store, &fds);
}

static void use_resolver(struct worker *worker, void *config)
{
    resolver_configure(worker->resolver, config);
}

void workers_use_resolver(struct workers *workers, const struct resolver_config *config)
{
    workers_call(workers, use_resolver, (void *)config);
}

static void count(struct worker *worker, void *argument)
{
    struct object_counts *counts = argument;

    counts->clients += worker->client_count;
    counts->exchanges += worker->exchange_count;
    counts->tunnels += worker->tunnel_count;
    counts->sockets += worker->io->sockets;
    counts->pooled += pool_idle_count(worker->pool);
    counts->buffered_bytes += worker->shares->pools[RESOURCE_MEMORY].used;
}

void workers_count(struct workers *workers, struct object_counts *counts)
{
    *counts = (struct object_counts){0};
    workers_call(workers, count, counts);
}

static void start_accepting(struct worker *worker, void *unused)
{
    struct thread *thread = thread_of(worker);

    (void)unused;
    if (!thread->listeners)
        thread->listeners = listeners_new(worker);
    if (worker->snapshot)
        listeners_update(thread->listeners);
}

/* A lookup may add to the file of names, which only one process can do. */
static void stop_accepting(struct worker *worker, void *unused)
{
    struct thread *thread = thread_of(worker);

    (void)unused;
    listeners_free(thread->listeners);
    thread->listeners = NULL;
    dns_close_connections(worker);
}

void workers_accept(struct workers *workers, bool accepts)
{
    workers_call(workers, accepts ? start_accepting : stop_accepting, NULL);
}

static void retire_client(struct client *client)
{
    if (!client->closed && client->ops->retire)
        client->ops->retire(client);
}

static void retire_clients(struct worker *worker, void *unused)
{
    (void)unused;
    each_client(worker, retire_client);
}

void workers_retire_clients(struct workers *workers)
{
    workers_call(workers, retire_clients, NULL);
}

static void note_if_busy(struct worker *worker, void *busy)
{
    *(bool *)busy |= is_busy(worker);
}

bool workers_are_busy(struct workers *workers)
{
    bool busy = false;

    workers_call(workers, note_if_busy, &busy);
    return busy;
}

static void wind_down(struct worker *worker, void *grace_ms)
{
    struct thread *thread = thread_of(worker);

    stop_accepting(worker, NULL);
    each_client(worker, wind_down_client);
    timer_set(&thread->grace, *(const int64_t *)grace_ms);
    loop_stop(worker->loop);
}

void workers_stop(struct workers *workers, int64_t grace_ms)
{
    workers_call(workers, wind_down, &grace_ms);
    for (size_t i = 0; i < workers->count; i++) {
        if (workers->threads[i].started)
            pthread_join(workers->threads[i].id, NULL);
        tear_down(&workers->threads[i]);
    }
    tls_free(workers->tls);
    free(workers);
}
