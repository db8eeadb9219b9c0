#include "ctl/log/attempt_count.h"

#include <stdlib.h>

#include "common/alloc.h"

struct pending {
    uint64_t conn;
    uint64_t *count;
};

static struct slice key_of(const uint64_t *conn)
{
    return (struct slice){(const char *)conn, sizeof(*conn)};
}

void attempt_count_count(struct attempt_count *pairing, uint64_t conn, uint64_t *count)
{
    if (!count) {
        free(table_remove(&pairing->open, key_of(&conn)));
        return;
    }
    ++*count;
    if (conn == 0)
        return;
    if (pairing->open.count >= PAIRING_MAX)
        attempt_count_free(pairing);

    struct pending *pending = xmalloc(sizeof(*pending));

    *pending = (struct pending){conn, count};
    free(table_put(&pairing->open, key_of(&pending->conn), pending));
}

bool attempt_count_take_back(struct attempt_count *pairing, uint64_t conn)
{
    struct pending *pending = table_remove(&pairing->open, key_of(&conn));

    if (!pending)
        return false;
    --*pending->count;
    free(pending);
    return true;
}

void attempt_count_free(struct attempt_count *pairing)
{
    table_free(&pairing->open, free);
}
