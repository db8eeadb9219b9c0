/* The port behind --metrics, served by evhttp: one GET on each connection. One for the process. */
#pragma once

#include "common/buffer.h"
#include "proxy/io/loop.h"

enum { METRICS_CLIENTS_MAX = 16 }; /* one more ends the oldest */

/* Appends the body for `path`, and returns the status: 200, 404 or 503. */
typedef unsigned metrics_page(void *context, struct slice path, struct buffer *body);

/* Takes over `fd`, a listening socket. */
struct metrics_port *metrics_port_new(struct loop *loop, int fd, metrics_page *page, void *context);
/* Harmless on NULL. */
void metrics_port_free(struct metrics_port *port);
