/* One worker's watch over every listener. All workers watch them all, and whichever is free takes
 * the next connection. */
#pragma once

#include "proxy/core/worker.h"

struct listeners *listeners_new(struct worker *worker);
/* Watches the listeners of worker->snapshot, and no others. */
void listeners_update(struct listeners *listeners);
void listeners_free(struct listeners *listeners);
