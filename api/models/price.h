/* What models cost: the package's data/prices.json, and the state directory's prices.json over it.
 *
 *     {"version": 1, "models": {NAME: {"input": 3, "output": 15, "cache_read": 0.3, ...}}}
 *
 * A table never changes, so threads may share it. */
#pragma once

#include <jansson.h>

#include "common/buffer.h"
#include "common/store/state.h"

#define PRICES_FILE "prices.json"

enum { PRICES_FILE_MAX = 8 << 20 };

struct token_counts {
    uint64_t input; /* without those that are cached */
    uint64_t output, cache_read, cache_write;
    uint64_t cache_write_1h; /* a part of `cache_write` */
    uint64_t searches;
};

static inline uint64_t token_counts_total(const struct token_counts *counts)
{
    return counts->input + counts->output + counts->cache_read + counts->cache_write;
}

/* Dollars a million tokens. */
struct rates {
    double input, output, cache_read, cache_write, cache_write_1h;
};

struct price {
    struct rates usual, long_context;
    uint64_t long_above; /* tokens of input; 0 if it has no such rates */
    double priority;     /* a factor; 0 if it is not known */
    double search;       /* dollars a thousand */
    uint64_t max_output; /* 0 if it is not known */
};

/* In NANO_DOLLARS, to the nearest. */
uint64_t price_cost(const struct price *price, const struct token_counts *counts, bool is_priority);

/* Reads the entry of one model, as it stands at `now_ms`. */
bool price_read(json_t *entry, int64_t now_ms, struct price *price, struct diag *diag);

/* A checked file, as JSON; one without models if there is none. Without `state`, the package's. */
json_t *prices_load(const struct state *state, struct diag *diag);
/* The entries of both files by model, as a new object. */
json_t *prices_in_force(const struct state *state, struct diag *diag);
/* The same in two steps, for the proxy process, which can open no file. To save time at the start,
 * the package's table is parsed only by the second, and an entry of it is checked when it is used.
 */
bool prices_pack(const struct state *state, struct buffer *out, struct diag *diag);
json_t *prices_unpack(struct slice text);
/* `models` is such an object. A name that ends in a date or "-latest" has the price of the rest. */
json_t *prices_entry(const json_t *models, struct slice model);
bool prices_find(const json_t *models, struct slice model, int64_t now_ms, struct price *price);
