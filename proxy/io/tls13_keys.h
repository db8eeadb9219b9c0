/* One direction's traffic keys in TLS 1.3, and the protection of one record with them. */
#pragma once

#include "proxy/io/aead.h"
#include "proxy/io/traffic_secrets.h"

enum { TLS13_HEADER_SIZE = 5, TLS13_TAG_SIZE = AEAD_TAG_SIZE };

struct tls13_keys {
    const struct tls13_suite *suite;
    struct aead cipher;
    uint64_t sequence;
    unsigned char iv[AEAD_NONCE_SIZE];
    bool encrypts;
    struct traffic_secret secret;
};

/* From `secret`. False for a suite that is not one of the three usual ones. */
bool tls13_keys_start(struct tls13_keys *keys, const SSL_CIPHER *suite, bool encrypts);
/* Moves on to the next generation (RFC 8446, section 7.2). */
bool tls13_keys_update(struct tls13_keys *keys);
void tls13_keys_free(struct tls13_keys *keys);

/* Writes a whole record: the header, the content, its type, and the tag. */
bool tls13_keys_seal(struct tls13_keys *keys, struct slice content, unsigned char type,
                     unsigned char *record);
/* Decrypts what lies between a whole record's header and its tag. False if it is not authentic. */
bool tls13_keys_open(struct tls13_keys *keys, struct slice record, unsigned char *into);
