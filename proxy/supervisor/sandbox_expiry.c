#include "proxy/supervisor/sandbox_expiry.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/store/change_lock.h"
#include "common/store/file.h"
#include "proxy/supervisor/log/logger.h"

/* Each removal waits for the disk, and traffic waits for the supervisor. */
enum { REMOVALS_PER_CHECK = 32 };

static bool has_children(const struct registry *registry, const char *name)
{
    size_t cursor = 0;

    for (const struct sandbox_entry *other; (other = table_next(&registry->entries, &cursor));)
        if (strcmp(other->spec.extends, name) == 0)
            return true;
    return false;
}

/* A firewall still sends its traffic to the sandbox's ports, which no other may therefore get. */
static bool is_removable(const struct registry *registry, const struct sandbox_entry *entry)
{
    return !entry->attached && !sandbox_is_default(entry->spec.name) &&
           !entry->spec.ports[PORT_TRANSPARENT].count && !has_children(registry, entry->spec.name);
}

/* The file has the last word, since a command may just have made the sandbox anew. */
static void remove_expired(struct registry *registry, const char *name,
                           struct completion *completion)
{
    const struct state *state = registry->state;
    int lock =
        change_lock(state, change_lock_open(state, NULL), change_lock_place(name), 2, false, NULL);
    struct sandbox_spec spec;
    char *kept = NULL;

    lock = change_lock(state, lock, 0, 1, false, NULL);
    if (lock >= 0 && sandbox_load(state, name, &spec, NULL) &&
        sandbox_has_expired(&spec, clock_wall_ms()))
        kept = sandbox_set_aside(state, name, NULL);
    if (kept) {
        char *detail = xasprintf("its time is up; its files are kept in %s", kept);

        logger_write(registry->logger, &(struct record){.event = EVENT_CHANGE,
                                                        .sandbox = slice_of(name),
                                                        .kind = SLICE("expired"),
                                                        .detail = slice_of(detail)});
        registry_reload(registry, name, true, completion);
        proxy_link_order(registry->link, completion, "publish");
        free(detail);
    }
    free(kept);
    file_close(lock);
}

void sandbox_expiry_check(struct registry *registry, struct completion *completion)
{
    char due[REMOVALS_PER_CHECK][SANDBOX_NAME_MAX + 1];
    size_t cursor = 0, count = 0, paused = 0;
    int64_t now_ms = clock_wall_ms();

    for (struct sandbox_entry *entry; (entry = table_next(&registry->entries, &cursor));) {
        if (entry->dropped || !sandbox_has_expired(&entry->spec, now_ms))
            continue;
        if (!entry->spec.paused) {
            entry->spec.paused = true;
            sandbox_entry_send_spec(entry, completion);
            paused++;
        }
        if (count < REMOVALS_PER_CHECK && is_removable(registry, entry))
            memcpy(due[count++], entry->spec.name, sizeof(*due));
    }
    if (paused)
        proxy_link_order(registry->link, completion, "publish");
    while (count)
        remove_expired(registry, due[--count], completion);
}
