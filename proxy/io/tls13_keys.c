#include "proxy/io/tls13_keys.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <pthread.h>

#include "common/alloc.h"

static struct tls13_suite {
    uint32_t id;
    const char *cipher_name, *digest_name;
    size_t key_size, secret_size;
    EVP_MAC_CTX *hmac; /* without a key, to be copied */
    struct aead_algorithm cipher;
    bool is_usable;
} suites[] = {
    {TLS1_3_CK_AES_128_GCM_SHA256, "AES-128-GCM", "SHA256", .key_size = 16, .secret_size = 32},
    {TLS1_3_CK_AES_256_GCM_SHA384, "AES-256-GCM", "SHA384", .key_size = 32, .secret_size = 48},
    {TLS1_3_CK_CHACHA20_POLY1305_SHA256, "ChaCha20-Poly1305", "SHA256", .key_size = 32,
     .secret_size = 32},
};

static void fetch_algorithms(void)
{
    EVP_MAC *hmac = EVP_MAC_fetch(NULL, "HMAC", NULL);

    for (size_t i = 0; hmac && i < COUNT_OF(suites); i++) {
        struct tls13_suite *suite = &suites[i];
        OSSL_PARAM digest[] = {
            OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, (char *)suite->digest_name, 0),
            OSSL_PARAM_END};

        suite->hmac = EVP_MAC_CTX_new(hmac);
        suite->is_usable = suite->hmac && EVP_MAC_CTX_set_params(suite->hmac, digest) &&
                           aead_algorithm_fetch(&suite->cipher, suite->cipher_name);
    }
    EVP_MAC_free(hmac);
    ERR_clear_error();
}

/* The caller frees it. NULL on failure. */
static EVP_MAC_CTX *hmac_of_secret(const struct tls13_keys *keys)
{
    EVP_MAC_CTX *hmac = EVP_MAC_CTX_dup(keys->suite->hmac);

    if (hmac && EVP_MAC_init(hmac, keys->secret.bytes, keys->secret.size, NULL))
        return hmac;
    EVP_MAC_CTX_free(hmac);
    return NULL;
}

/* HKDF-Expand-Label with an empty context (RFC 8446, section 7.1). Nothing asked for is longer than
 * the hash, so it is one round of HMAC. */
static bool expand(EVP_MAC_CTX *hmac, struct slice label, unsigned char *out, size_t size)
{
    const unsigned char lengths[] = {0, (unsigned char)size, (unsigned char)label.length};
    const unsigned char no_context_and_round[] = {0, 1};
    unsigned char block[TRAFFIC_SECRET_MAX];
    size_t written;
    bool ok = hmac && EVP_MAC_update(hmac, lengths, sizeof(lengths)) &&
              EVP_MAC_update(hmac, (const unsigned char *)label.data, label.length) &&
              EVP_MAC_update(hmac, no_context_and_round, sizeof(no_context_and_round)) &&
              EVP_MAC_final(hmac, block, &written, sizeof(block));

    if (ok)
        memcpy(out, block, size);
    OPENSSL_cleanse(block, sizeof(block));
    return ok;
}

static bool derive(struct tls13_keys *keys)
{
    unsigned char key[EVP_MAX_KEY_LENGTH];
    EVP_MAC_CTX *hmac = hmac_of_secret(keys);
    bool ok = expand(hmac, SLICE("tls13 key"), key, keys->suite->key_size) &&
              EVP_MAC_init(hmac, keys->secret.bytes, keys->secret.size, NULL) &&
              expand(hmac, SLICE("tls13 iv"), keys->iv, sizeof(keys->iv)) &&
              aead_set_key(&keys->cipher, &keys->suite->cipher, key, keys->encrypts);

    EVP_MAC_CTX_free(hmac);
    OPENSSL_cleanse(key, sizeof(key));
    keys->sequence = 0;
    return ok;
}

bool tls13_keys_start(struct tls13_keys *keys, const SSL_CIPHER *suite, bool encrypts)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, fetch_algorithms);
    for (size_t i = 0; i < COUNT_OF(suites); i++)
        if (suites[i].id == SSL_CIPHER_get_id(suite))
            keys->suite = &suites[i];
    keys->encrypts = encrypts;
    return keys->suite && keys->suite->is_usable && keys->secret.size == keys->suite->secret_size &&
           derive(keys);
}

bool tls13_keys_update(struct tls13_keys *keys)
{
    EVP_MAC_CTX *hmac = hmac_of_secret(keys);
    bool ok = expand(hmac, SLICE("tls13 traffic upd"), keys->secret.bytes, keys->secret.size);

    EVP_MAC_CTX_free(hmac);
    return ok && derive(keys);
}

void tls13_keys_free(struct tls13_keys *keys)
{
    aead_free(&keys->cipher);
    OPENSSL_cleanse(keys, sizeof(*keys));
}

/* Each call uses up one sequence number, so no nonce is used twice (RFC 8446, section 5.3). */
static const unsigned char *next_nonce(struct tls13_keys *keys, unsigned char *nonce)
{
    uint64_t sequence = keys->sequence++;

    memcpy(nonce, keys->iv, sizeof(keys->iv));
    for (size_t i = sizeof(keys->iv); sequence; sequence >>= 8)
        nonce[--i] ^= (unsigned char)sequence;
    return nonce;
}

bool tls13_keys_seal(struct tls13_keys *keys, struct slice content, unsigned char type,
                     unsigned char *record)
{
    size_t size = content.length + 1 + TLS13_TAG_SIZE;
    const char header[] = {SSL3_RT_APPLICATION_DATA, 3, 3, (char)(size >> 8), (char)size};
    const struct slice parts[] = {content, {(const char *)&type, 1}};
    unsigned char nonce[AEAD_NONCE_SIZE];

    memcpy(record, header, sizeof(header));
    return aead_seal(&keys->cipher, next_nonce(keys, nonce), (struct slice){header, sizeof(header)},
                     parts, COUNT_OF(parts), record + sizeof(header));
}

bool tls13_keys_open(struct tls13_keys *keys, struct slice record, unsigned char *into)
{
    unsigned char nonce[AEAD_NONCE_SIZE];

    return aead_open(&keys->cipher, next_nonce(keys, nonce), slice_take(record, TLS13_HEADER_SIZE),
                     slice_skip(record, TLS13_HEADER_SIZE), into);
}
