#include "common/net/original_destination.h"

#include <linux/netfilter_ipv4.h>

bool original_destination(int fd, struct endpoint *arrival, struct endpoint *original)
{
    struct sockaddr_storage storage = {0};
    struct sockaddr *address = (struct sockaddr *)&storage;
    socklen_t size = sizeof(storage);

    if (getsockname(fd, address, &size) != 0)
        return false;
    *arrival = endpoint_from_sockaddr(address);
    /* IP6T_SO_ORIGINAL_DST has the same number. */
    size = sizeof(storage);
    getsockopt(fd, arrival->address.family == AF_INET ? SOL_IP : SOL_IPV6, SO_ORIGINAL_DST, address,
               &size);
    *original = endpoint_from_sockaddr(address);
    return true;
}
