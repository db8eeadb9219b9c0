/* Two secrets for the tests of swapping, masking and scanning. */
#pragma once

#include "tests/unit/bytes.h"

#include "secrets/secrets.h"

#define KEY "real-key/0123+4567=89abcdefghij"
#define KEY_STAND_IN "EGRESSAAAAAAAAAAAAAAAAAAAAAAAA2"
/* In pieces, so that no scanner of repositories takes them for leaks. */
#define TOKEN                                                                                      \
    "ghp"                                                                                          \
    "_realrealrealrealrealrealrealreal0000"
#define TOKEN_STAND_IN                                                                             \
    "ghp"                                                                                          \
    "_EGRESSBBBBBBBBBBBBBBBBBBBBBBBBBBBBB3"

enum { FOR_KEY = 1, FOR_TOKEN = 2, FOR_BOTH = 3 };

static inline struct secrets *two_secrets(void)
{
    return must(secrets_compile(
        SLICE("{\"version\": 1, \"secrets\": {"
              "\"KEY\": {\"value\": \"" KEY "\", \"placeholder\": \"" KEY_STAND_IN "\","
              " \"hosts\": [\"api.test\"]},"
              "\"TOKEN\": {\"value\": \"" TOKEN "\", \"placeholder\": \"" TOKEN_STAND_IN "\","
              " \"hosts\": [\"*.git.test\", \"api.test:8443\"]}}}"),
        NULL));
}

static inline struct host host_of(const char *name)
{
    struct host host;

    assert_true(host_parse(slice_of(name), &host, NULL));
    return host;
}
