/* Making leaf certificates. They are written as DER directly, which leaves the signature as the
 * only real cost. */
#pragma once

#include "certs/ca_in_memory.h"
#include "certs/leaf_message.h"
#include "common/net/host.h"

struct mint;

/* Borrows `authority`, and makes the key that all leaves share. */
struct mint *mint_new(const struct authority *authority, struct diag *diag);
void mint_free(struct mint *mint);

const struct leaf_key *mint_key(const struct mint *mint);

/* Appends a certificate for `host`. Fails while the CA is not valid. */
bool mint_leaf(struct mint *mint, const struct host *host, struct buffer *out,
               struct leaf_term *term);
