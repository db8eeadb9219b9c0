/* The environment variables that send clients to the proxy and make them trust its CA. */
#pragma once

#include <jansson.h>

#include "common/net/host.h"
#include "ctl/client_setup/trust_files.h"

/* The proxy's URL once more, where it cannot be mistaken for that of another proxy. */
#define PROXY_VARIABLE "EGRESS_PROXY"

/* How a sandbox's clients reach the proxy. */
struct proxy_access {
    struct host host;
    uint16_t port;
    const char *user, *token; /* the sandbox's name and token; NULL if it has no token */
};

/* A new object of names and string values, in the order to print them. Without `proxy`, it holds
 * only those that concern trust. NULL if the folder's path cannot be put into them. */
json_t *trust_variables(const struct proxy_access *proxy, const struct trust_place *place,
                        struct diag *diag);

/* True if it names a proxy, or the hosts that skip one. */
bool variable_is_proxy_setting(struct slice name);
