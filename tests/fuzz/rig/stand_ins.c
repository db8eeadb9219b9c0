/* Stands in for the kernel's NAT and for the passing of time. tests/fuzz/fuzz.mk has the linker
 * send the proxy's calls here. */
#include "tests/fuzz/rig/rig.h"

#include <netinet/in.h>

#include <linux/netfilter_ipv4.h>

enum { HOUR_MS = 3600000, TIMERS_MAX = 1024 };

int __real_getsockopt(int fd, int level, int name, void *value, socklen_t *size);
int __wrap_getsockopt(int fd, int level, int name, void *value, socklen_t *size);
int64_t __real_clock_steady_ms(void);
int64_t __wrap_clock_steady_ms(void);

static struct endpoint redirected_from;
static _Atomic int64_t passed_ms;

void rig_redirect_from(const struct endpoint *original)
{
    redirected_from = *original;
}

int __wrap_getsockopt(int fd, int level, int name, void *value, socklen_t *size)
{
    if (level != SOL_IP || name != SO_ORIGINAL_DST)
        return __real_getsockopt(fd, level, name, value, size);
    *size = endpoint_to_sockaddr(&redirected_from, value);
    return 0;
}

int64_t __wrap_clock_steady_ms(void)
{
    return __real_clock_steady_ms() + passed_ms;
}

struct due_timers {
    struct timer *items[TIMERS_MAX];
    size_t count;
};

/* A timer's event has no descriptor, and the timer for its argument. */
static int note_if_due(const struct event_base *base, const struct event *event, void *context)
{
    struct timer *timer = event_get_callback_arg(event);
    struct due_timers *due = context;

    (void)base;
    if (event_get_fd(event) < 0 && (const void *)timer == event &&
        timer->armed_ms <= __wrap_clock_steady_ms())
        due->items[due->count++] = timer;
    return due->count == TIMERS_MAX;
}

/* libevent keeps the true time, so it has to be told. */
void rig_pass_hours(struct rig *rig, int hours)
{
    struct due_timers due = {0};

    passed_ms += (int64_t)hours * HOUR_MS;
    event_base_foreach_event(loop_base(rig->worker->loop), note_if_due, &due);
    for (size_t i = 0; i < due.count; i++)
        event_active(&due.items[i]->event, EV_TIMEOUT, 1);
}
