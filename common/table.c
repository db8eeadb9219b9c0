#include "common/table.h"

#include <stdlib.h>
#include <sys/random.h>

#include "common/alloc.h"

/* Open addressing with linear probing; a slot without a value is free. */
struct table_slot {
    const char *key;
    void *value;
    uint32_t length, hash;
};

static uint64_t seed[2];

__attribute__((constructor)) static void choose_seed(void)
{
    if (getrandom(seed, sizeof(seed), 0) != (ssize_t)sizeof(seed))
        abort();
}

static uint64_t rotate(uint64_t word, int bits)
{
    return word << bits | word >> (64 - bits);
}

static inline void sip_round(uint64_t v[4])
{
    v[0] += v[1];
    v[2] += v[3];
    v[1] = rotate(v[1], 13) ^ v[0];
    v[3] = rotate(v[3], 16) ^ v[2];
    v[0] = rotate(v[0], 32) + v[3];
    v[2] += v[1];
    v[3] = rotate(v[3], 21) ^ v[0];
    v[1] = rotate(v[1], 17) ^ v[2];
    v[2] = rotate(v[2], 32);
}

static inline void sip_absorb(uint64_t v[4], uint64_t word)
{
    v[3] ^= word;
    sip_round(v);
    v[0] ^= word;
}

/* SipHash-1-3. OpenSSL's allocates a context for each use, which costs more than the hash. */
uint32_t table_hash(struct slice key)
{
    uint64_t v[4] = {seed[0] ^ 0x736f6d6570736575, seed[1] ^ 0x646f72616e646f6d,
                     seed[0] ^ 0x6c7967656e657261, seed[1] ^ 0x7465646279746573};
    uint64_t word, last = (uint64_t)key.length << 56;

    for (; key.length >= sizeof(word); key = slice_skip(key, sizeof(word))) {
        memcpy(&word, key.data, sizeof(word));
        sip_absorb(v, word);
    }
    for (size_t i = 0; i < key.length; i++)
        last |= (uint64_t)(unsigned char)key.data[i] << (8 * i);
    sip_absorb(v, last);
    v[2] ^= 0xff;
    for (int i = 0; i < 3; i++)
        sip_round(v);
    return (uint32_t)(v[0] ^ v[1] ^ v[2] ^ v[3]);
}

/* The slot that holds the key, or the free one where it belongs. */
static struct table_slot *find(const struct table *table, struct slice key, uint32_t hash)
{
    for (size_t i = hash;; i++) {
        struct table_slot *slot = &table->slots[i & (table->capacity - 1)];

        if (!slot->value ||
            (slot->hash == hash && slice_equals((struct slice){slot->key, slot->length}, key)))
            return slot;
    }
}

static void grow(struct table *table)
{
    struct table old = *table;

    table->capacity = old.capacity ? old.capacity * 2 : 4;
    table->slots = xcalloc(table->capacity, sizeof(*table->slots));
    for (size_t i = 0; i < old.capacity; i++) {
        const struct table_slot *slot = &old.slots[i];

        if (slot->value)
            *find(table, (struct slice){slot->key, slot->length}, slot->hash) = *slot;
    }
    free(old.slots);
}

void *table_get(const struct table *table, struct slice key)
{
    return table->count ? find(table, key, table_hash(key))->value : NULL;
}

void *table_put(struct table *table, struct slice key, void *value)
{
    if ((table->count + 1) * 4 > table->capacity * 3)
        grow(table);

    uint32_t hash = table_hash(key);
    struct table_slot *slot = find(table, key, hash);
    void *replaced = slot->value;

    *slot = (struct table_slot){key.data, value, (uint32_t)key.length, hash};
    table->count += !replaced;
    return replaced;
}

void *table_remove(struct table *table, struct slice key)
{
    if (table->count == 0)
        return NULL;

    size_t mask = table->capacity - 1;
    size_t hole = (size_t)(find(table, key, table_hash(key)) - table->slots);
    void *removed = table->slots[hole].value;

    if (!removed)
        return NULL;
    /* Entries that probed past the hole move back into it, so that no tombstone is needed. */
    for (size_t i = (hole + 1) & mask; table->slots[i].value; i = (i + 1) & mask) {
        if (((i - table->slots[i].hash) & mask) >= ((i - hole) & mask)) {
            table->slots[hole] = table->slots[i];
            hole = i;
        }
    }
    table->slots[hole].value = NULL;
    table->count--;
    return removed;
}

void *table_next(const struct table *table, size_t *cursor)
{
    while (*cursor < table->capacity) {
        void *value = table->slots[(*cursor)++].value;

        if (value)
            return value;
    }
    return NULL;
}

void table_free(struct table *table, void (*free_value)(void *))
{
    void *value;

    for (size_t cursor = 0; free_value && (value = table_next(table, &cursor));)
        free_value(value);
    free(table->slots);
    *table = (struct table){0};
}
