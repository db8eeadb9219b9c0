/* A connection that has just been accepted: finds its sandbox, and how it will name its
 * destination. */
#pragma once

#include "proxy/core/client.h"

/* Takes over `fd`, from a proxy or a transparent listener, and `program`, which may be NULL. */
void accept_start(struct worker *worker, const struct listener *listener, int fd,
                  const struct endpoint *peer, struct client_program *program);

/* The `ended` handler of a stream, owned by its client, that has not yet named a destination. */
void accept_ended(struct stream *stream);
