/* OpenSSL's authenticated ciphers, called through their provider's own functions: see
 * provider-cipher(7). EVP would ask the provider by name for the nonce's length at each record,
 * which takes as long as to encrypt a short one. */
#pragma once

#include <openssl/core_dispatch.h>
#include <openssl/evp.h>

#include "common/slice.h"

enum { AEAD_NONCE_SIZE = 12, AEAD_TAG_SIZE = 16 };

struct aead_algorithm {
    EVP_CIPHER *cipher; /* keeps the provider loaded */
    void *provider_context;
    OSSL_FUNC_cipher_newctx_fn *create;
    OSSL_FUNC_cipher_freectx_fn *destroy;
    OSSL_FUNC_cipher_encrypt_init_fn *encrypt_init;
    OSSL_FUNC_cipher_decrypt_init_fn *decrypt_init;
    OSSL_FUNC_cipher_update_fn *update;
    OSSL_FUNC_cipher_final_fn *final;
    OSSL_FUNC_cipher_get_ctx_params_fn *get_params;
};

/* For the life of the process. */
bool aead_algorithm_fetch(struct aead_algorithm *algorithm, const char *name);

/* A key for one direction. A zeroed one has none. */
struct aead {
    const struct aead_algorithm *algorithm;
    void *context;
};

bool aead_set_key(struct aead *aead, const struct aead_algorithm *algorithm,
                  const unsigned char *key, bool encrypts);
void aead_free(struct aead *aead);

/* Writes the encrypted parts and then the tag. */
bool aead_seal(struct aead *aead, const unsigned char *nonce, struct slice associated,
               const struct slice *parts, size_t count, unsigned char *out);
/* `sealed` ends with the tag. False if it is not authentic, and then `out` must not be used. */
bool aead_open(struct aead *aead, const unsigned char *nonce, struct slice associated,
               struct slice sealed, unsigned char *out);
