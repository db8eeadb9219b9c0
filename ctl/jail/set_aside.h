/* Takes a file out of use without losing it: NAME becomes NAME.set-aside, in the same folder. */
#pragma once

#include <stdbool.h>

#define SET_ASIDE_SUFFIX ".set-aside"

/* Replaces nothing: a name that is taken gets a number. The caller frees `*new_name`, if it asks
 * for that. On failure errno tells why. */
bool set_aside_entry(int folder, const char *name, char **new_name);
