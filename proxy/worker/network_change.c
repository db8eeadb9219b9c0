#include "proxy/worker/network_change.h"

#include "proxy/io/stream.h"
#include "proxy/origin/pool.h"

/* Each container that starts brings one. */
static bool is_link_local(const struct address *address)
{
    static const struct cidr range = {{AF_INET6, {0xfe, 0x80}}, 10};

    return cidr_contains(&range, address);
}

/* Whether `machine` has an address that `other` lacks, which is then in `*found`. Goes on from
 * `*next`. */
static bool next_difference(const struct machine *machine, const struct machine *other,
                            size_t *next, struct address *found)
{
    while (*next < machine->address_count) {
        size_t at = *next;
        bool shared = false;

        *found = machine->addresses[(*next)++];
        /* Nearly always the lists are the same, and the first look tells. */
        for (size_t i = 0; i < other->address_count && !shared; i++)
            shared = address_equals(found, &other->addresses[(at + i) % other->address_count]);
        if (!shared && !is_link_local(found))
            return true;
    }
    return false;
}

void network_change_follow(struct worker *worker, const struct machine *before)
{
    const struct machine *now = &worker->snapshot->machine;
    struct address address;
    bool changed = false;

    for (size_t next = 0; next_difference(before, now, &next, &address); changed = true)
        stream_address_lost(worker->io, &address, worker->settings->timeouts.connect_ms);
    for (size_t next = 0; next_difference(now, before, &next, &address); changed = true)
        stream_address_returned(worker->io, &address);
    /* A new address comes with new routes, which the old connections may not survive either. */
    if (changed)
        pool_retire_all(worker->pool);
}
