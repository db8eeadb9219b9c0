/* The limits of a policy. */
#pragma once

#include <jansson.h>

#include "common/diag.h"

struct limit_set;

/* Reads the value of a policy's "limits" key, which may be NULL for none. The diagnostic names
 * the key at fault. */
struct limit_set *limit_set_compile(const json_t *limits, struct diag *diag);
void limit_set_free(struct limit_set *set);
