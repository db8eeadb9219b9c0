#include "secrets/placeholder.h"

#include <stdlib.h>
#include <sys/random.h>

/* So that a person who meets a placeholder can tell what it is. */
#define MARKER "EGRESS"

enum { FEWEST_RANDOM = 14, SHORTEST_HEX = 32 };

/* Only these are copied: the start of an unknown kind of key may be as secret as the rest. A prefix
 * stands before any that it begins with. */
static const char *const public_prefixes[] = {
    "sk-ant-api03-", "sk-ant-oat01-", "sk-ant-admin01-",
    "sk-ant-",       "sk-proj-",      "sk-svcacct-",
    "sk-admin-",     "sk-or-v1-",     "sk-",
    "sk_live_",      "sk_test_",      "rk_live_",
    "rk_test_",      "github_pat_",   "ghp_",
    "gho_",          "ghu_",          "ghs_",
    "ghr_",          "glpat-",        "xoxb-",
    "xoxp-",         "xapp-",         "npm_",
    "pypi-",         "hf_",           "gsk_",
    "xai-",          "dop_v1_",       "AKIA",
    "ASIA",          "AIza",          "ya29.",
    "SG.",           "Bearer ",
};

static struct slice public_prefix(struct slice value)
{
    for (size_t i = 0; i < COUNT_OF(public_prefixes); i++)
        if (slice_starts_with(value, slice_of(public_prefixes[i])))
            return slice_of(public_prefixes[i]);
    return SLICE("");
}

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
    struct slice prefix = public_prefix(value);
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
