#include "common/net/interfaces.h"

#include <ifaddrs.h>

static bool is_listed(const struct address *addresses, size_t count, const struct address *address)
{
    for (size_t i = 0; i < count; i++)
        if (address_equals(&addresses[i], address))
            return true;
    return false;
}

bool interfaces_addresses(struct address **addresses, size_t *count, struct diag *diag)
{
    struct ifaddrs *list;

    *addresses = NULL;
    *count = 0;
    if (getifaddrs(&list) != 0)
        return diag_errno(diag, "cannot list this machine's addresses");
    for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
        if (!entry->ifa_addr)
            continue;
        struct address address = endpoint_from_sockaddr(entry->ifa_addr).address;
        if (!address.family || is_listed(*addresses, *count, &address))
            continue;
        *addresses = xreallocarray(*addresses, *count + 1, sizeof(**addresses));
        (*addresses)[(*count)++] = address;
    }
    freeifaddrs(list);
    return true;
}
