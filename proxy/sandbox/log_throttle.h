/* The sandboxes that the log holds back on one worker: those that have filled their share of its
 * queue, and those that the supervisor paces for their share of its history. Their new work waits
 * here, and their records that a count can stand for are counted. Only log_queue.c uses it. */
#pragma once

#include "proxy/sandbox/log_queue.h"

struct log_throttle {
    struct log_queue *log_queue;
    struct timer timer;
    LIST_HEAD(, throttled) all;
};

void log_throttle_init(struct log_throttle *throttle, struct log_queue *log_queue,
                       struct loop *loop);
/* Nothing may be waiting. */
void log_throttle_free(struct log_throttle *throttle);

/* Whether the sandbox is paced, or has work waiting that new work must not overtake. */
bool log_throttle_holds(const struct log_throttle *throttle, const struct share *share);
/* The list on which the sandbox's work waits for its turn. */
struct log_queue_waits *log_throttle_waits(struct log_throttle *throttle, struct share *share);

/* None of the sandbox's work begins for this long. */
void log_throttle_pace(struct log_throttle *throttle, struct share *share, int64_t delay_ms);

/* Counts a mergeable record in place of queueing it. */
void log_throttle_count(struct log_throttle *throttle, struct share *share,
                        const struct record *record);
/* Queues all such counts now. Otherwise they follow when their sandbox has room. */
void log_throttle_emit_counts(struct log_throttle *throttle);
