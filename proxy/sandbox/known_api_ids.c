#include "proxy/sandbox/known_api_ids.h"

#include <pthread.h>
#include <stdlib.h>

enum { IDS_MAX = 512, TEXT_MAX = 256 };

struct known_id {
    char *id, *meaning;
    uint64_t used;
};

struct known_ids {
    struct known_id entries[IDS_MAX];
    uint64_t uses;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* The entry of that id, or else the one that has gone longest without use. */
static struct known_id *find(struct known_ids *ids, struct slice id)
{
    struct known_id *oldest = ids->entries;

    for (struct known_id *entry = oldest; entry < ids->entries + IDS_MAX; entry++) {
        if (slice_equals(slice_of(entry->id), id))
            return entry;
        if (entry->used < oldest->used)
            oldest = entry;
    }
    return oldest;
}

void known_ids_put(const struct sandbox *sandbox, struct slice id, struct slice meaning)
{
    if (id.length > TEXT_MAX || meaning.length > TEXT_MAX)
        return;
    pthread_mutex_lock(&lock);
    if (!sandbox->runtime->known_ids)
        sandbox->runtime->known_ids = xcalloc(1, sizeof(struct known_ids));

    struct known_ids *ids = sandbox->runtime->known_ids;
    struct known_id *entry = find(ids, id);

    free(entry->id);
    free(entry->meaning);
    *entry = (struct known_id){slice_dup(id), slice_dup(meaning), ++ids->uses};
    pthread_mutex_unlock(&lock);
}

void known_ids_get(const struct sandbox *sandbox, struct slice id, struct buffer *out)
{
    pthread_mutex_lock(&lock);

    struct known_ids *ids = sandbox->runtime->known_ids;
    struct known_id *entry = ids ? find(ids, id) : NULL;

    if (entry && slice_equals(slice_of(entry->id), id)) {
        entry->used = ++ids->uses;
        buffer_append(out, slice_of(entry->meaning));
    }
    pthread_mutex_unlock(&lock);
}

void known_ids_free(struct known_ids *ids)
{
    for (size_t i = 0; ids && i < IDS_MAX; i++) {
        free(ids->entries[i].id);
        free(ids->entries[i].meaning);
    }
    free(ids);
}
