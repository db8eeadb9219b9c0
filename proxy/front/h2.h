/* Serves a client that speaks HTTP/2. Each stream is an exchange of its own. */
#pragma once

#include "proxy/core/client.h"

void h2_front_start(struct client *client);
