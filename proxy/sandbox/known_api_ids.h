/* What an API's answers have told a sandbox about its opaque ids, such as which repository one
 * belongs to. It keeps the latest few hundred. Any worker may use it. */
#pragma once

#include "common/buffer.h"
#include "proxy/sandbox/snapshot.h"

void known_ids_put(const struct sandbox *sandbox, struct slice id, struct slice meaning);
/* Appends the meaning, if it is known. */
void known_ids_get(const struct sandbox *sandbox, struct slice id, struct buffer *out);
/* Harmless on NULL. */
void known_ids_free(struct known_ids *ids);
