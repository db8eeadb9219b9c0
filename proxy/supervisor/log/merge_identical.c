#include "proxy/supervisor/log/merge_identical.h"

#include <stdlib.h>

#include "log/batch.h"

struct identical {
    uint64_t count, bytes_up, bytes_down, ms; /* of those after the first */
    size_t length;
    char packed[]; /* what they have in common */
};

static struct slice pack_common_part(struct merge_identical *merger, const struct record *record)
{
    struct record common = *record;

    common.conn = common.bytes_up = common.bytes_down = common.ms = common.count = 0;
    common.client.port = 0;
    buffer_clear(&merger->key);
    log_batch_pack(&common, &merger->key);
    return buffer_slice(&merger->key);
}

static void remember(struct merge_identical *merger, struct slice key)
{
    struct identical *group = xcalloc(1, sizeof(*group) + key.length);

    group->length = key.length;
    memcpy(group->packed, key.data, key.length);
    table_put(&merger->groups, (struct slice){group->packed, group->length}, group);
    merger->size += key.length;
}

bool merge_identical_absorb(struct merge_identical *merger, const struct record *record)
{
    if (record->event > EVENT_CLOSE || record->usage.model.length)
        return false;

    struct slice key = pack_common_part(merger, record);
    struct identical *group = table_get(&merger->groups, key);

    if (!group) {
        if (merger->size < IDENTICAL_BYTES_MAX)
            remember(merger, key);
        return false;
    }
    group->count += record_weight(record);
    group->bytes_up += record->bytes_up;
    group->bytes_down += record->bytes_down;
    group->ms += record->ms;
    return true;
}

void merge_identical_release(struct merge_identical *merger)
{
    size_t cursor = 0;

    for (const struct identical *group; (group = table_next(&merger->groups, &cursor));) {
        struct record record;

        if (!group->count ||
            !log_batch_unpack(&(struct slice){group->packed, group->length}, &record))
            continue;
        record.client = (struct endpoint){0};
        record.count = group->count;
        record.bytes_up = group->bytes_up;
        record.bytes_down = group->bytes_down;
        record.ms = group->ms;
        if (record.kind.length == 0)
            record.kind = SLICE("merged");
        merger->emit(merger->context, &record);
    }
    table_free(&merger->groups, free);
    buffer_free(&merger->key);
    merger->size = 0;
}
