#include "log/hash.h"

#include <openssl/evp.h>
#include <stdlib.h>

#include "common/text.h"

struct log_hash log_hash_origin(void)
{
    struct log_hash hash = {0};

    memset(hash.text, '0', LOG_HASH_LENGTH);
    return hash;
}

void log_hash_line(struct log_hasher *hasher, struct slice line, struct log_hash *hash)
{
    static const char digits[] = "0123456789abcdef";
    unsigned char sum[LOG_HASH_LENGTH / 2];

    if (!hasher->digest) {
        hasher->digest = must(EVP_MD_fetch(NULL, "SHA256", NULL));
        hasher->context = must(EVP_MD_CTX_new());
    }
    if (!EVP_DigestInit_ex2(hasher->context, hasher->digest, NULL) ||
        !EVP_DigestUpdate(hasher->context, line.data, line.length) ||
        !EVP_DigestFinal_ex(hasher->context, sum, NULL))
        abort(); /* out of memory */
    for (size_t i = 0; i < sizeof(sum); i++) {
        hash->text[2 * i] = digits[sum[i] >> 4];
        hash->text[2 * i + 1] = digits[sum[i] & 15];
    }
    hash->text[LOG_HASH_LENGTH] = '\0';
}

void log_hasher_free(struct log_hasher *hasher)
{
    EVP_MD_CTX_free(hasher->context);
    EVP_MD_free(hasher->digest);
    *hasher = (struct log_hasher){0};
}

bool log_hash_parse(struct slice text, struct log_hash *hash)
{
    if (text.length != LOG_HASH_LENGTH)
        return false;
    for (size_t i = 0; i < text.length; i++) {
        if (text_hex_digit(text.data[i]) < 0)
            return false;
        hash->text[i] = ascii_lower(text.data[i]);
    }
    hash->text[LOG_HASH_LENGTH] = '\0';
    return true;
}
