/* Making leaf certificates. They are written as DER directly, which leaves the signature as the
 * only real cost. */
#pragma once

#include "certs/ca_in_memory.h"
#include "certs/leaf_message.h"
#include "common/net/host.h"

struct leaf_issuer;

/* Borrows `authority`, and makes the key that all leaves share. */
struct leaf_issuer *leaf_issuer_new(const struct authority *authority, struct diag *diag);
void leaf_issuer_free(struct leaf_issuer *mint);

const struct leaf_key *leaf_issuer_key(const struct leaf_issuer *mint);

/* Appends a certificate for `host`. Fails while the CA is not valid. */
bool leaf_issuer_issue(struct leaf_issuer *mint, const struct host *host, struct buffer *out,
                       struct leaf_term *term);
