/* One thread's event loop, with deferred tasks and cheap timers. Only loop_call() may be used from
 * another thread. */
#pragma once

#include <event2/event.h>
#include <event2/event_struct.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct loop;

/* Work for the end of this turn of the loop, embedded in its owner. */
struct task {
    void (*run)(struct task *task);
    bool queued, slow;
    uint32_t round; /* of a slow task */
    TAILQ_ENTRY(task) link;
};

/* A one-shot timer, embedded in its owner. Pushing it back costs no more than a store. */
struct timer {
    struct event event;
    struct loop *loop;
    void (*expired)(struct timer *timer);
    int64_t due_ms, armed_ms; /* 0: not set; not in the event base */
};

/* NULL if descriptors have run out. */
struct loop *loop_new(void);
/* Runs the tasks that are still queued first. */
void loop_free(struct loop *loop);
struct event_base *loop_base(struct loop *loop);

/* Turns until loop_stop(). */
void loop_run(struct loop *loop);
/* One turn: the events that are ready, waiting for one if `wait`, then the tasks. */
void loop_turn(struct loop *loop, bool wait);
void loop_stop(struct loop *loop);

/* The steady clock, read once a turn. */
int64_t loop_now_ms(struct loop *loop);

/* From another thread: runs `function` on the loop's, and returns when it has. */
void loop_call(struct loop *loop, void (*function)(void *argument), void *argument);

/* Queues the task, unless it is queued. It may queue itself again, or free itself. */
void loop_defer(struct loop *loop, struct task *task);
/* The same for work that takes a millisecond or so. A turn does one such task, and more only in
 * proportion to its events, so that neither kind of work can hold up the other. */
void loop_defer_slow(struct loop *loop, struct task *task);
/* The same, but owners take turns: the task waits for one of each other owner's, not for all.
 * `last_round` is the owner's, and starts at any value. */
void loop_defer_slow_fairly(struct loop *loop, struct task *task, uint32_t *last_round);
void loop_cancel(struct loop *loop, struct task *task);
/* For the very end of an event's callback, which may be freed by it. Every few calls it runs the
 * tasks, so that a long turn finishes each request while that is still in the processor's cache. */
void loop_yield(struct loop *loop);
/* Runs tasks until only slow ones are left. Not for use from a task, or from an object's own
 * callback. */
void loop_settle(struct loop *loop);

void timer_init(struct timer *timer, struct loop *loop, void (*expired)(struct timer *timer));
/* Replaces any earlier setting. */
void timer_set(struct timer *timer, int64_t delay_ms);
/* Must be called before the timer's memory is freed. */
void timer_stop(struct timer *timer);
