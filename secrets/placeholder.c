#include "secrets/placeholder.h"

#include <stdlib.h>
#include <sys/random.h>

#include "secrets/leak_patterns.h"

/* So that a person who meets a placeholder can tell what it is. */
#define MARKER "EGRESS"

enum { FEWEST_RANDOM = 14, SHORTEST_HEX = 32 };

static bool is_hex(struct slice value)
{
    for (size_t i = 0; i < value.length; i++)
        if (!strchr("0123456789abcdef", value.data[i]))
            return false;
    return value.length >= SHORTEST_HEX;
}

/* The alphabet's size is a power of two, so each letter is as likely as any other. */
static void append_random(struct buffer *out, size_t count, struct slice alphabet)
{
    while (count--) {
        uint8_t byte;

        if (getrandom(&byte, 1, 0) != 1)
            abort();
        buffer_append_byte(out, alphabet.data[byte % alphabet.length]);
    }
}

void placeholder_make(struct buffer *out, struct slice value)
{
    /* Only a known prefix is copied: the start of another key may be as secret as the rest. */
    struct slice prefix = leak_patterns_prefix(leak_patterns_built_in(), value);
    size_t fixed = prefix.length + strlen(MARKER);

    if (is_hex(value)) {
        append_random(out, value.length, SLICE("0123456789abcdef"));
        return;
    }
    buffer_append(out, prefix);
    buffer_append(out, SLICE(MARKER));
    append_random(out, value.length > fixed + FEWEST_RANDOM ? value.length - fixed : FEWEST_RANDOM,
                  SLICE("ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"));
}
