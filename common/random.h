/* Numbers that nobody can predict. */
#pragma once

#include <stdint.h>

/* Never 0. */
uint64_t random_number(void);
