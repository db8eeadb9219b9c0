/* The only code that connects out for a sandbox: resolve, check each address, connect, pass the
 * parent proxy if there is one, and verify TLS. */
#pragma once

#include "proxy/core/flow.h"
#include "proxy/io/tls_context.h"

struct dial_result {
    struct stream *stream; /* the owner's from now on */
    bool forwarding;       /* it ends at the parent proxy, which needs whole URLs */
};

struct dial_order {
    bool tls;
    enum alpn offer;
    SSL_SESSION **session; /* see tls_connect() */
    bool may_forward;      /* it is for cleartext HTTP/1 requests */

    /* Called once, from the loop, unless cancelled. `result` is NULL if the flow has closed, which
     * is how a failure is reported. flow->address holds the address that was reached. */
    void (*done)(void *owner, const struct dial_result *result);
    void *owner;
};

/* The dialer frees itself when it is done. */
struct dialer *dial_start(struct flow *flow, const struct dial_order *order);
/* `dialer` may be NULL. */
void dial_cancel(struct dialer *dialer);
