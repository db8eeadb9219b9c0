/* Notices that the wall clock has been set back, and has the rules' expiries follow it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct supervisor;

/* A zeroed one has yet to look. */
struct clock_watch {
    int64_t booted_ms; /* the wall clock less the time since boot, at the last look */
    int64_t noted_ms;  /* the time since boot, when the clock was last stored */
};

/* For each second, and once before the policies are read. True if they must be read again. */
bool clock_watch_look(struct clock_watch *watch, struct supervisor *supervisor);
