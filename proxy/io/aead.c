#include "proxy/io/aead.h"

#include <openssl/core_names.h>
#include <openssl/provider.h>
#include <stdlib.h>

#include "common/alloc.h"

static const OSSL_DISPATCH *find_functions(const EVP_CIPHER *cipher)
{
    int no_cache;
    const OSSL_ALGORITHM *each =
        OSSL_PROVIDER_query_operation(EVP_CIPHER_get0_provider(cipher), OSSL_OP_CIPHER, &no_cache);

    for (; each && each->algorithm_names; each++) {
        struct slice names = slice_of(each->algorithm_names);

        if (slice_equals(slice_split(&names, ':'), slice_of(EVP_CIPHER_get0_name(cipher))))
            return each->implementation;
    }
    return NULL;
}

bool aead_algorithm_fetch(struct aead_algorithm *a, const char *name)
{
    *a = (struct aead_algorithm){.cipher = EVP_CIPHER_fetch(NULL, name, NULL)};
    if (!a->cipher)
        return false;
    a->provider_context = OSSL_PROVIDER_get0_provider_ctx(EVP_CIPHER_get0_provider(a->cipher));
    for (const OSSL_DISPATCH *each = find_functions(a->cipher); each && each->function_id; each++) {
        if (each->function_id == OSSL_FUNC_CIPHER_NEWCTX)
            a->create = OSSL_FUNC_cipher_newctx(each);
        else if (each->function_id == OSSL_FUNC_CIPHER_FREECTX)
            a->destroy = OSSL_FUNC_cipher_freectx(each);
        else if (each->function_id == OSSL_FUNC_CIPHER_ENCRYPT_INIT)
            a->encrypt_init = OSSL_FUNC_cipher_encrypt_init(each);
        else if (each->function_id == OSSL_FUNC_CIPHER_DECRYPT_INIT)
            a->decrypt_init = OSSL_FUNC_cipher_decrypt_init(each);
        else if (each->function_id == OSSL_FUNC_CIPHER_UPDATE)
            a->update = OSSL_FUNC_cipher_update(each);
        else if (each->function_id == OSSL_FUNC_CIPHER_FINAL)
            a->final = OSSL_FUNC_cipher_final(each);
        else if (each->function_id == OSSL_FUNC_CIPHER_GET_CTX_PARAMS)
            a->get_params = OSSL_FUNC_cipher_get_ctx_params(each);
    }
    return a->create && a->destroy && a->encrypt_init && a->decrypt_init && a->update && a->final &&
           a->get_params;
}

bool aead_set_key(struct aead *aead, const struct aead_algorithm *algorithm,
                  const unsigned char *key, bool encrypts)
{
    size_t size = (size_t)EVP_CIPHER_get_key_length(algorithm->cipher);

    if (!aead->context)
        *aead = (struct aead){algorithm, must(algorithm->create(algorithm->provider_context))};
    return (encrypts ? algorithm->encrypt_init : algorithm->decrypt_init)(aead->context, key, size,
                                                                          NULL, 0, NULL) == 1;
}

void aead_free(struct aead *aead)
{
    if (aead->context)
        aead->algorithm->destroy(aead->context);
    *aead = (struct aead){0};
}

/* Without `out`, the bytes are associated data. */
static bool feed(struct aead *aead, struct slice bytes, unsigned char *out)
{
    size_t written = 0;

    return !bytes.length ||
           (aead->algorithm->update(aead->context, out, &written, bytes.length,
                                    (const unsigned char *)bytes.data, bytes.length) == 1 &&
            (!out || written == bytes.length));
}

static bool finish(struct aead *aead, unsigned char *out)
{
    return aead->algorithm->final(aead->context, out, &(size_t){0}, 0) == 1;
}

bool aead_seal(struct aead *aead, const unsigned char *nonce, struct slice associated,
               const struct slice *parts, size_t count, unsigned char *out)
{
    bool ok =
        aead->algorithm->encrypt_init(aead->context, NULL, 0, nonce, AEAD_NONCE_SIZE, NULL) == 1 &&
        feed(aead, associated, NULL);

    for (size_t i = 0; ok && i < count; out += parts[i++].length)
        ok = feed(aead, parts[i], out);

    OSSL_PARAM tag[] = {OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, out, AEAD_TAG_SIZE),
                        OSSL_PARAM_END};

    return ok && finish(aead, out) && aead->algorithm->get_params(aead->context, tag) == 1;
}

bool aead_open(struct aead *aead, const unsigned char *nonce, struct slice associated,
               struct slice sealed, unsigned char *out)
{
    size_t size = sealed.length - AEAD_TAG_SIZE;
    OSSL_PARAM tag[] = {OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG,
                                                (void *)(sealed.data + size), AEAD_TAG_SIZE),
                        OSSL_PARAM_END};

    return aead->algorithm->decrypt_init(aead->context, NULL, 0, nonce, AEAD_NONCE_SIZE, tag) ==
               1 &&
           feed(aead, associated, NULL) && feed(aead, slice_take(sealed, size), out) &&
           finish(aead, out + size);
}
