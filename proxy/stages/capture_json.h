/* Turns the parts of a request into the JSON of a capture, with every secret masked. */
#pragma once

#include <jansson.h>

#include "proxy/sandbox/snapshot.h"
#include "proxy/wire/http.h"

/* Every set of secrets that a sandbox and its ancestors have had during one request. A zeroed one
 * is empty. */
struct held_secrets {
    struct secrets **sets;
    size_t count;
};

void held_secrets_add(struct held_secrets *held, const struct sandbox *sandbox);
void held_secrets_free(struct held_secrets *held);

/* Each returns a new reference. In text, bytes that are not UTF-8 become U+FFFD. */
json_t *capture_json_text(const struct held_secrets *held, struct slice text);
/* A list of [name, value]. */
json_t *capture_json_fields(const struct held_secrets *held, const struct http_fields *fields);
/* `start` is what was kept of `size` bytes. Unless those are `complete`, more may have followed. */
json_t *capture_json_body(const struct held_secrets *held, struct slice start, uint64_t size,
                          bool complete, bool is_binary);
