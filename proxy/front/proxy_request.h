/* What is special about a request on the proxy's own port: its credentials, and CONNECT. */
#pragma once

#include "proxy/core/client.h"
#include "proxy/wire/http.h"

enum proxy_request {
    PROXY_REQUEST_REFUSED,   /* answer it with `refusal` */
    PROXY_REQUEST_FORWARD,   /* an ordinary request, from a known sandbox */
    PROXY_REQUEST_CONNECTED, /* a CONNECT: the client has been handed over */
};

enum proxy_request proxy_request_take(struct client *client, const struct http_head *request,
                                      struct refusal *refusal);
