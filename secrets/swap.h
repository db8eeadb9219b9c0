/* Credentials in a request's head: puts values in the place of placeholders, and tells those from
 * anyone else's. `chosen` is from secrets_sent_to(). */
#pragma once

#include "common/buffer.h"
#include "secrets/secrets.h"

/* Appends the decoded user:password, if `value` holds Basic credentials (RFC 7617). */
bool swap_decode_basic(struct slice value, struct buffer *out);

/* Appends a field's value with its placeholders swapped, and returns whose they were. If it has
 * none, returns 0 and appends nothing. */
uint64_t swap_value(const struct secrets *secrets, uint64_t chosen, struct slice value,
                    struct buffer *out);

/* The same for a request target, in the parameters that --in-query names. */
uint64_t swap_query(const struct secrets *secrets, uint64_t chosen, struct slice target,
                    struct buffer *out);

/* The --aws secret with whose placeholder an Authorization field is signed, or NULL. */
const struct secret *swap_find_signer(const struct secrets *secrets, uint64_t chosen,
                                      struct slice value);

/* True if a field of this name carries credentials, and its value is more than a placeholder. */
bool swap_is_foreign_field(const struct secrets *secrets, uint64_t chosen, struct slice name,
                           struct slice value);
/* True if the query of a request target has a parameter that carries credentials: by a well-known
 * name, or by one that a chosen secret gives. A placeholder of `own`, which may be NULL, is none
 * in its own parameter. */
bool swap_is_foreign_query(const struct secrets *own, const struct secrets *secrets,
                           uint64_t chosen, struct slice target);
