/* One worker's connections to origins, and their TLS sessions. Sandboxes share none of them. */
#pragma once

#include "proxy/core/exchange.h"

struct pool *pool_new(struct worker *worker);
/* No exchange may be left. */
void pool_free(struct pool *pool);

/* For worker->find_origin. */
void pool_find_origin(struct exchange *exchange);

/* Drops the idle connections and the sessions of sandboxes that are gone or paused. */
void pool_review(struct pool *pool);

/* No connection that is open now gets another request: the network has changed under them. */
void pool_retire_all(struct pool *pool);

size_t pool_idle_count(const struct pool *pool);
