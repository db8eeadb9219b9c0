/* One worker's watch over every listener. All workers watch them all, and whichever is free takes
 * the next connection. */
#pragma once

#include "proxy/core/worker.h"

struct acceptor *acceptor_new(struct worker *worker);
/* Watches the listeners of worker->world, and no others. */
void acceptor_update(struct acceptor *acceptor);
void acceptor_free(struct acceptor *acceptor);
