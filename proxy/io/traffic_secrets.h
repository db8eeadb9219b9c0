/* Learns the first traffic secrets of a TLS 1.3 handshake from OpenSSL. Any version tells them to a
 * key log. But 3.0 prints five secrets there with a call of sprintf() for each byte, so where the
 * provider is ours (openssl_algorithms.h), they are taken as its key derivation gives them. */
#pragma once

#include <openssl/ssl.h>

enum { TRAFFIC_SECRET_MAX = 48 };

struct traffic_secret {
    unsigned char bytes[TRAFFIC_SECRET_MAX];
    size_t size; /* 0 until it is known */
};

/* Returns the functions to offer in the place of those of TLS13-KDF. Call it once at most. */
const OSSL_DISPATCH *traffic_secrets_tap(const OSSL_DISPATCH *functions);
void traffic_secrets_prepare_context(SSL_CTX *context);

/* SSL_do_handshake(), which fills in each secret that it derives. */
int traffic_secrets_handshake(SSL *ssl, struct traffic_secret *of_client,
                              struct traffic_secret *of_server);
