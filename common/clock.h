/* The clocks, in milliseconds. */
#pragma once

#include <stdint.h>

/* Since the Unix epoch. It can jump, so it dates things and never times them. */
int64_t clock_wall_ms(void);

/* Since some moment in the past. It never jumps. */
int64_t clock_steady_ms(void);

/* Since the machine started, with the time that it slept. */
int64_t clock_boot_ms(void);
/* Differs after each start of the machine. 0 if it cannot be told. */
uint64_t clock_boot_id(void);
