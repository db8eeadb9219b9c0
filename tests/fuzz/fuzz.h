/* What every fuzz target shares. A target defines fuzz(), and states what must hold with REQUIRE.
 */
#pragma once

#include "common/buffer.h"
#include "common/net/host.h"
#include "tests/fuzz/require.h"

static void fuzz(struct slice input);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz((struct slice){(const char *)data, size});
    return 0;
}

static inline bool is_printable(struct slice text)
{
    for (size_t i = 0; i < text.length; i++)
        if (text.data[i] < ' ' || text.data[i] > '~')
            return false;
    return true;
}

static inline bool is_canonical(const struct host *host)
{
    struct host again;

    return host_parse(host_slice(host), &again, NULL) && host_equals(host, &again) &&
           address_equals(&host->address, &again.address);
}

static inline bool buffers_equal(const struct buffer *a, const struct buffer *b)
{
    return slice_equals(buffer_slice(a), buffer_slice(b));
}

/* A number below `bound` that any change to the input may change: a place to split it. */
static inline size_t pick(struct slice input, size_t bound)
{
    size_t sum = 0;

    for (size_t i = 0; i < input.length; i++)
        sum = sum * 31 + (uint8_t)input.data[i];
    return sum % bound;
}
