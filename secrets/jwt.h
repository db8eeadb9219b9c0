/* JSON Web Tokens (RFC 7519). Clients read their claims, so the placeholder of one keeps its header
 * and claims, and replaces only the signature, without which no server takes it. */
#pragma once

#include "common/buffer.h"

/* The last part of a signed token; the empty slice for any other text. */
struct slice jwt_signature(struct slice token);
/* Appends the claim "sub", if this is a token that has one. */
void jwt_subject(struct slice token, struct buffer *out);
/* The length of the "HEADER.CLAIMS." that `text` ends with, or 0. */
size_t jwt_unsigned_tail(struct slice text);
