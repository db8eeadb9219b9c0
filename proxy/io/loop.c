#include "proxy/io/loop.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/clock.h"

/* So that tasks which keep queueing each other cannot starve the sockets. */
enum { TASKS_PER_TURN = 16384, EVENTS_PER_BREATH = 8, EVENTS_PER_SLOW_TASK = 16 };

struct call {
    void (*function)(void *argument);
    void *argument;
    sem_t done;
};

struct loop {
    struct event_base *base;
    TAILQ_HEAD(tasks, task) tasks, slow_tasks; /* the slow ones by round */
    int64_t now_ms;                            /* 0 until someone asks in this turn */
    unsigned events;                           /* in this turn */
    uint32_t round;                            /* of the last slow task that ran */
    bool turning, stopped;

    pthread_mutex_t caller; /* one loop_call() at a time */
    _Atomic(struct call *) call;
    int bell;
    struct event bell_event;
};

static void answer_call(evutil_socket_t fd, short what, void *argument)
{
    struct loop *loop = argument;
    eventfd_t rings;

    (void)what;
    eventfd_read(fd, &rings);

    struct call *call = atomic_exchange(&loop->call, NULL);

    if (call) {
        call->function(call->argument);
        sem_post(&call->done);
    }
}

struct loop *loop_new(void)
{
    struct loop *loop = xcalloc(1, sizeof(*loop));
    struct event_config *config = must(event_config_new());

    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
    loop->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    loop->base = loop->bell < 0 ? NULL : event_base_new_with_config(config);
    event_config_free(config);
    if (!loop->base) {
        if (loop->bell >= 0)
            close(loop->bell);
        free(loop);
        return NULL;
    }
    TAILQ_INIT(&loop->tasks);
    TAILQ_INIT(&loop->slow_tasks);
    pthread_mutex_init(&loop->caller, NULL);
    event_assign(&loop->bell_event, loop->base, loop->bell, EV_READ | EV_PERSIST, answer_call,
                 loop);
    event_add(&loop->bell_event, NULL);
    return loop;
}

static void run_tasks(struct loop *loop)
{
    struct task *task;

    for (int i = 0; i < TASKS_PER_TURN && (task = TAILQ_FIRST(&loop->tasks)); i++) {
        loop_cancel(loop, task);
        task->run(task);
    }
}

static void run_slow_tasks(struct loop *loop)
{
    unsigned share = 1 + loop->events / EVENTS_PER_SLOW_TASK;

    for (struct task *task; share-- && (task = TAILQ_FIRST(&loop->slow_tasks));) {
        loop->round = task->round;
        loop_cancel(loop, task);
        task->run(task);
        run_tasks(loop);
    }
}

void loop_yield(struct loop *loop)
{
    if (++loop->events % EVENTS_PER_BREATH == 0)
        run_tasks(loop);
}

void loop_settle(struct loop *loop)
{
    while (!TAILQ_EMPTY(&loop->tasks))
        run_tasks(loop);
}

void loop_free(struct loop *loop)
{
    if (!loop)
        return;
    loop_settle(loop);
    event_del(&loop->bell_event);
    close(loop->bell);
    event_base_free(loop->base);
    pthread_mutex_destroy(&loop->caller);
    free(loop);
}

struct event_base *loop_base(struct loop *loop)
{
    return loop->base;
}

void loop_turn(struct loop *loop, bool wait)
{
    bool idle = wait && TAILQ_EMPTY(&loop->tasks) && TAILQ_EMPTY(&loop->slow_tasks);

    loop->turning = true;
    loop->now_ms = 0;
    loop->events = 0;
    event_base_loop(loop->base, idle ? EVLOOP_ONCE : EVLOOP_ONCE | EVLOOP_NONBLOCK);
    run_tasks(loop);
    run_slow_tasks(loop);
    loop->turning = false;
}

void loop_run(struct loop *loop)
{
    while (!loop->stopped)
        loop_turn(loop, true);
    loop->stopped = false;
}

void loop_stop(struct loop *loop)
{
    loop->stopped = true;
}

int64_t loop_now_ms(struct loop *loop)
{
    if (!loop->now_ms || !loop->turning)
        loop->now_ms = clock_steady_ms();
    return loop->now_ms;
}

void loop_call(struct loop *loop, void (*function)(void *argument), void *argument)
{
    struct call call = {.function = function, .argument = argument};

    sem_init(&call.done, 0, 0);
    pthread_mutex_lock(&loop->caller);
    atomic_store(&loop->call, &call);
    eventfd_write(loop->bell, 1);
    while (sem_wait(&call.done) != 0)
        continue;
    pthread_mutex_unlock(&loop->caller);
    sem_destroy(&call.done);
}

void loop_defer(struct loop *loop, struct task *task)
{
    if (!task->queued)
        TAILQ_INSERT_TAIL(&loop->tasks, task, link);
    task->queued = true;
}

void loop_defer_slow(struct loop *loop, struct task *task)
{
    const struct task *last = TAILQ_LAST(&loop->slow_tasks, tasks);

    loop_defer_slow_fairly(loop, task, &(uint32_t){last ? last->round : 0});
}

/* Rounds wrap around. */
static bool is_later(uint32_t round, uint32_t other)
{
    return (int32_t)(round - other) > 0;
}

void loop_defer_slow_fairly(struct loop *loop, struct task *task, uint32_t *last_round)
{
    struct task *before = TAILQ_LAST(&loop->slow_tasks, tasks);

    if (task->queued)
        return;
    task->queued = task->slow = true;
    if (!before || !is_later(*last_round, loop->round))
        *last_round = loop->round;
    else if (is_later(*last_round, before->round))
        *last_round = before->round;
    task->round = ++*last_round;
    while (before && is_later(before->round, task->round))
        before = TAILQ_PREV(before, tasks, link);
    if (before)
        TAILQ_INSERT_AFTER(&loop->slow_tasks, before, task, link);
    else
        TAILQ_INSERT_HEAD(&loop->slow_tasks, task, link);
}

void loop_cancel(struct loop *loop, struct task *task)
{
    if (task->queued)
        TAILQ_REMOVE(task->slow ? &loop->slow_tasks : &loop->tasks, task, link);
    task->queued = task->slow = false;
}

static void arm(struct timer *timer)
{
    int64_t delay_ms = timer->due_ms - loop_now_ms(timer->loop);

    timer->armed_ms = timer->due_ms;
    event_add(&timer->event, &(struct timeval){delay_ms / 1000, delay_ms % 1000 * 1000});
}

static void check_timer(evutil_socket_t fd, short what, void *argument)
{
    struct timer *timer = argument;

    (void)fd;
    (void)what;
    if (timer->due_ms > timer->armed_ms && timer->due_ms > loop_now_ms(timer->loop)) {
        arm(timer);
        return;
    }
    timer->due_ms = timer->armed_ms = 0;
    timer->expired(timer);
}

void timer_init(struct timer *timer, struct loop *loop, void (*expired)(struct timer *timer))
{
    timer->loop = loop;
    timer->expired = expired;
    timer->due_ms = timer->armed_ms = 0;
    event_assign(&timer->event, loop->base, -1, 0, check_timer, timer);
}

void timer_set(struct timer *timer, int64_t delay_ms)
{
    static const int64_t ten_years_ms = 315360000000;

    delay_ms = delay_ms < 0 ? 0 : delay_ms > ten_years_ms ? ten_years_ms : delay_ms;
    timer->due_ms = loop_now_ms(timer->loop) + delay_ms;
    if (!timer->armed_ms || timer->due_ms < timer->armed_ms)
        arm(timer);
}

void timer_stop(struct timer *timer)
{
    if (timer->armed_ms)
        event_del(&timer->event);
    timer->due_ms = timer->armed_ms = 0;
}
