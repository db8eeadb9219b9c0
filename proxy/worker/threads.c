#include "proxy/worker/threads.h"

#include <pthread.h>
#include <stdlib.h>

#include "proxy/front/listeners.h"
#include "proxy/front/dns.h"
#include "proxy/io/tls_context.h"
#include "proxy/origin/pool.h"

enum { STACK_SIZE = 1024 * 1024 };

struct thread {
    struct worker worker;
    struct acceptor *acceptor;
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
                   int audit_fd)
{
    struct worker *worker = &thread->worker;
    struct loop *loop = loop_new();

    if (!loop)
        return false;
    *worker = (struct worker){
        .loop = loop,
        .io = io_new(loop),
        .tls = tls,
        .settings = settings,
        .audit = audit_new(loop, audit_fd),
        .resolver = resolver_new(loop),
        .leaves = leaves_new(loop),
        .find_origin = pool_find_origin,
    };
    worker->pool = pool_new(worker);
    TAILQ_INIT(&worker->clients);
    thread->acceptor = acceptor_new(worker);
    timer_init(&thread->grace, loop, on_grace_over);
    return true;
}

static void tear_down(struct thread *thread)
{
    struct worker *worker = &thread->worker;
    struct client *client;

    acceptor_free(thread->acceptor);
    TAILQ_FOREACH (client, &worker->clients, link)
        client_fail(client, CLOSE_DROP, REASON_SHUTTING_DOWN, "the proxy is stopping");
    loop_settle(worker->loop);
    pool_free(worker->pool);
    loop_settle(worker->loop);
    stream_abandon_closing(worker->io);
    timer_stop(&thread->grace);
    leaves_free(worker->leaves);
    resolver_free(worker->resolver);
    audit_free(worker->audit);
    io_free(worker->io);
    loop_free(worker->loop);
}

static void *run(void *argument)
{
    struct thread *thread = argument;
    struct worker *worker = &thread->worker;

    loop_run(worker->loop);
    while (thread->grace.due_ms && (worker->client_count || worker->io->flushing_count))
        loop_turn(worker->loop, true);
    return NULL;
}

struct workers *workers_new(const struct settings *settings, const int *audit_fds,
                            struct diag *diag)
{
    struct tls *tls = tls_new(settings->upstream_cas, settings->upstream_ca_count, diag);

    if (!tls)
        return NULL;

    struct workers *workers =
        xcalloc(1, sizeof(*workers) + settings->workers * sizeof(struct thread));

    workers->tls = tls;
    for (; workers->count < settings->workers; workers->count++) {
        if (!set_up(&workers->threads[workers->count], settings, tls, audit_fds[workers->count])) {
            diag_errno(diag, "cannot set up a worker");
            workers_stop(workers);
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

struct errand {
    struct worker *worker;
    void (*function)(struct worker *worker, void *argument);
    void *argument;
};

static void run_errand(void *argument)
{
    const struct errand *errand = argument;

    errand->function(errand->worker, errand->argument);
}

void workers_call(struct workers *workers, void (*function)(struct worker *worker, void *argument),
                  void *argument)
{
    for (size_t i = 0; i < workers->count; i++) {
        struct errand errand = {&workers->threads[i].worker, function, argument};

        if (workers->threads[i].started)
            loop_call(errand.worker->loop, run_errand, &errand);
        else
            run_errand(&errand);
    }
}

static void adopt(struct worker *worker, void *world)
{
    struct client *client;

    worker->world = world;
    acceptor_update(thread_of(worker)->acceptor);
    TAILQ_FOREACH (client, &worker->clients, link)
        client_review(client);
    /* What was cut still points into the old snapshot, until its last task has run. */
    loop_settle(worker->loop);
    pool_review(worker->pool);
    loop_settle(worker->loop);
    audit_flush(worker->audit);
}

void workers_adopt(struct workers *workers, const struct world *world)
{
    workers_call(workers, adopt, (void *)world);
}

static void use_signer(struct worker *worker, void *argument)
{
    const int **next_fd = argument;

    leaves_connect(worker->leaves, *(*next_fd)++);
}

void workers_use_signer(struct workers *workers, const int *fds)
{
    workers_call(workers, use_signer, &fds);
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
    struct census *census = argument;

    census->clients += worker->client_count;
    census->exchanges += worker->exchange_count;
    census->tunnels += worker->tunnel_count;
    census->sockets += worker->io->sockets;
    census->pooled += pool_idle_count(worker->pool);
    census->buffered_bytes += worker->io->queued;
}

void workers_count(struct workers *workers, struct census *census)
{
    *census = (struct census){0};
    workers_call(workers, count, census);
}

static void wind_down(struct worker *worker, void *unused)
{
    struct thread *thread = thread_of(worker);
    struct client *client;

    (void)unused;
    acceptor_free(thread->acceptor);
    thread->acceptor = NULL;
    dns_close_connections(worker);
    TAILQ_FOREACH (client, &worker->clients, link)
        if (!client->closed && client->ops->wind_down)
            client->ops->wind_down(client);
    timer_set(&thread->grace, worker->settings->timeouts.shutdown_ms);
    loop_stop(worker->loop);
}

void workers_stop(struct workers *workers)
{
    workers_call(workers, wind_down, NULL);
    for (size_t i = 0; i < workers->count; i++) {
        if (workers->threads[i].started)
            pthread_join(workers->threads[i].id, NULL);
        tear_down(&workers->threads[i]);
    }
    tls_free(workers->tls);
    free(workers);
}
