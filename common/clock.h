/* The two clocks, in milliseconds. */
#pragma once

#include <stdint.h>

/* Since the Unix epoch. It can jump, so it dates things and never times them. */
int64_t clock_wall_ms(void);

/* Since some moment in the past. It never jumps. */
int64_t clock_steady_ms(void);
