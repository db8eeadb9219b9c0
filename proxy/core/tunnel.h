/* A flow that is not decrypted: `bypass` and `tcp` rules. */
#pragma once

#include "proxy/core/flow.h"

/* One of the two is called, from the loop, unless the client closes first. */
struct tunnel_hooks {
    /* The origin has answered, and the client is about to be joined to it. */
    void (*opened)(struct client *client);
    /* Nothing has been sent either way, and the client is still the caller's. */
    void (*failed)(struct client *client, const struct refusal *refusal);
};

/* Logs the connection and dials client->destination. The client's stream must be paused. */
void tunnel_open(struct client *client, const struct verdict *verdict,
                 const struct tunnel_hooks *hooks);
