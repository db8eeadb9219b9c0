/* Serves a client that speaks HTTP/1, one request at a time: on the proxy's own port, where it
 * names whole URLs or sends CONNECT, or inside a connection that leads to one host. */
#pragma once

#include "proxy/core/client.h"

void h1_front_start(struct client *client);
