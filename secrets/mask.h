/* Overwrites secrets in what an origin sends back, with as many asterisks, so that every length
 * stays true. `chosen` is from secrets_for(). */
#pragma once

#include "common/buffer.h"
#include "secrets/secrets.h"

/* Appends a whole text, masked. If it needs no masking, returns false and appends nothing. */
bool mask_text(const struct secrets *secrets, uint64_t chosen, struct slice text,
               struct buffer *out);

/* For a stream. Set the first two members and zero the rest. */
struct masker {
    const struct secrets *secrets;
    uint64_t chosen;

    struct buffer seen, shown; /* the same stretch of the stream, as it came and as it leaves */
    size_t held;               /* how much of its end may be the start of a secret */
};

/* Returns the bytes to pass on, valid until the next call and for as long as `bytes`. All that is
 * held back is what may be the start of a secret; with `last`, nothing. */
struct slice masker_feed(struct masker *masker, struct slice bytes, bool last);
void masker_free(struct masker *masker);
