/* Reads the records of a worker that outlives a restart, and whose release packs them otherwise. */
#pragma once

#include "log/batch.h"

/* Takes the first record off `bytes`, which are packed as `layout` says, and appends it packed for
 * log_batch_unpack(). Members, texts and reasons are matched by name, and what either release lacks
 * is left out. The other enums only ever grow at their ends. False if the bytes are malformed. */
bool log_batch_convert(const json_t *layout, struct slice *bytes, struct buffer *out);
