/* The head that a registry receives. It is written afresh, so that no field can carry data. */
#pragma once

#include "proxy/core/exchange.h"

struct package_head {
    const struct destination *to;
    bool tls;
    struct slice path;
    const char *accept;
    bool gzip;
};

/* Makes `head`, which is the exchange's own request or an empty one, a request for `wanted`. Of
 * the exchange's fields only an Authorization goes in, if that holds nothing but placeholders of
 * secrets for that destination. Returns false if another was left out. */
bool package_head_write(const struct exchange *exchange, const struct package_head *wanted,
                        struct http_head *head);
