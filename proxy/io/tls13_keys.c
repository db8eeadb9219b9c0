#include "proxy/io/tls13_keys.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <pthread.h>

#include "common/alloc.h"

static struct tls13_suite {
    uint32_t id;
    const char *cipher_name, *digest_name;
    size_t key_size, secret_size;
    EVP_CIPHER *cipher;
    EVP_MAC_CTX *hmac; /* without a key, to be copied */
} suites[] = {
    {TLS1_3_CK_AES_128_GCM_SHA256, "AES-128-GCM", "SHA256", 16, 32, NULL, NULL},
    {TLS1_3_CK_AES_256_GCM_SHA384, "AES-256-GCM", "SHA384", 32, 48, NULL, NULL},
    {TLS1_3_CK_CHACHA20_POLY1305_SHA256, "ChaCha20-Poly1305", "SHA256", 32, 32, NULL, NULL},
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
        if (suite->hmac && EVP_MAC_CTX_set_params(suite->hmac, digest))
            suite->cipher = EVP_CIPHER_fetch(NULL, suite->cipher_name, NULL);
    }
    EVP_MAC_free(hmac);
    ERR_clear_error();
}

/* HKDF-Expand-Label with an empty context (RFC 8446, section 7.1). Nothing asked for is longer than
 * the hash, so it is one round of HMAC. */
static bool expand(const struct tls13_keys *keys, struct slice label, unsigned char *out,
                   size_t size)
{
    const unsigned char lengths[] = {0, (unsigned char)size, (unsigned char)label.length};
    const unsigned char no_context_and_round[] = {0, 1};
    unsigned char block[TLS13_SECRET_MAX];
    EVP_MAC_CTX *hmac = EVP_MAC_CTX_dup(keys->suite->hmac);
    size_t written;
    bool ok = hmac && EVP_MAC_init(hmac, keys->secret, keys->secret_size, NULL) &&
              EVP_MAC_update(hmac, lengths, sizeof(lengths)) &&
              EVP_MAC_update(hmac, (const unsigned char *)label.data, label.length) &&
              EVP_MAC_update(hmac, no_context_and_round, sizeof(no_context_and_round)) &&
              EVP_MAC_final(hmac, block, &written, sizeof(block));

    if (ok)
        memcpy(out, block, size);
    OPENSSL_cleanse(block, sizeof(block));
    EVP_MAC_CTX_free(hmac);
    return ok;
}

static bool derive(struct tls13_keys *keys, bool encrypts)
{
    unsigned char key[EVP_MAX_KEY_LENGTH];
    bool ok = expand(keys, SLICE("tls13 key"), key, keys->suite->key_size) &&
              expand(keys, SLICE("tls13 iv"), keys->iv, sizeof(keys->iv)) &&
              EVP_CipherInit_ex2(keys->cipher, keys->suite->cipher, key, NULL, encrypts, NULL);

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
    if (!keys->suite || !keys->suite->cipher || keys->secret_size != keys->suite->secret_size)
        return false;
    keys->cipher = must(EVP_CIPHER_CTX_new());
    return derive(keys, encrypts);
}

bool tls13_keys_update(struct tls13_keys *keys)
{
    return expand(keys, SLICE("tls13 traffic upd"), keys->secret, keys->secret_size) &&
           derive(keys, EVP_CIPHER_CTX_is_encrypting(keys->cipher));
}

void tls13_keys_free(struct tls13_keys *keys)
{
    EVP_CIPHER_CTX_free(keys->cipher);
    OPENSSL_cleanse(keys, sizeof(*keys));
}

/* Each call uses up one sequence number, so no nonce is used twice (RFC 8446, section 5.3). */
static bool begin_record(struct tls13_keys *keys, const unsigned char *header,
                         const OSSL_PARAM *tag)
{
    unsigned char nonce[TLS13_NONCE_SIZE];
    uint64_t sequence = keys->sequence++;
    int length;

    memcpy(nonce, keys->iv, sizeof(nonce));
    for (size_t i = sizeof(nonce); sequence; sequence >>= 8)
        nonce[--i] ^= (unsigned char)sequence;
    return EVP_CipherInit_ex2(keys->cipher, NULL, NULL, nonce, -1, tag) &&
           EVP_CipherUpdate(keys->cipher, NULL, &length, header, TLS13_HEADER_SIZE);
}

bool tls13_keys_seal(struct tls13_keys *keys, struct slice content, unsigned char type,
                     unsigned char *record)
{
    size_t size = content.length + 1 + TLS13_TAG_SIZE;
    unsigned char *body = record + TLS13_HEADER_SIZE, *tag = body + content.length + 1;
    const unsigned char header[] = {SSL3_RT_APPLICATION_DATA, 3, 3, (unsigned char)(size >> 8),
                                    (unsigned char)size};
    OSSL_PARAM wanted[] = {OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, tag, TLS13_TAG_SIZE),
                           OSSL_PARAM_END};
    int length;

    memcpy(record, header, sizeof(header));
    return begin_record(keys, header, NULL) &&
           EVP_EncryptUpdate(keys->cipher, body, &length, (const unsigned char *)content.data,
                             (int)content.length) &&
           EVP_EncryptUpdate(keys->cipher, tag - 1, &length, &type, 1) &&
           EVP_EncryptFinal_ex(keys->cipher, tag, &length) &&
           EVP_CIPHER_CTX_get_params(keys->cipher, wanted);
}

bool tls13_keys_open(struct tls13_keys *keys, struct slice record, unsigned char *into)
{
    const unsigned char *header = (const unsigned char *)record.data;
    const unsigned char *body = header + TLS13_HEADER_SIZE;
    size_t size = record.length - TLS13_HEADER_SIZE - TLS13_TAG_SIZE;
    OSSL_PARAM tag[] = {
        OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, (void *)(body + size), TLS13_TAG_SIZE),
        OSSL_PARAM_END};
    int length;

    return begin_record(keys, header, tag) &&
           EVP_DecryptUpdate(keys->cipher, into, &length, body, (int)size) &&
           EVP_DecryptFinal_ex(keys->cipher, into + size, &length) == 1;
}
