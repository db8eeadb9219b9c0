#include "proxy/supervisor/clock_watch.h"

#include <errno.h>

#include "common/clock.h"
#include "common/store/rule_clock.h"
#include "proxy/supervisor/supervisor.h"

/* So that the next boot knows roughly how late it was. */
enum { NOTE_MS = 10 * 60 * 1000 };

bool clock_watch_look(struct clock_watch *watch, struct supervisor *supervisor)
{
    int64_t boot_ms = clock_boot_ms(), booted_ms = clock_wall_ms() - boot_ms;
    bool set_back = watch->booted_ms - booted_ms >= CLOCK_JUMP_MS;
    struct diag diag;

    if (set_back || !watch->noted_ms || boot_ms - watch->noted_ms >= NOTE_MS) {
        bool followed = rule_clock_follow(supervisor->state, CLOCK_OF_DAEMON, &diag);

        if (!followed && errno == EWOULDBLOCK)
            return false;
        if (!followed)
            supervisor_report(supervisor, "error", "the clock was set back: %s", diag.text);
        watch->noted_ms = boot_ms;
    }
    watch->booted_ms = booted_ms;
    return set_back;
}
