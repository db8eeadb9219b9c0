/* Before 3.2, OpenSSL compares the names of all its decoders with each other for every certificate
 * that it parses, and walks the names of all its algorithms for every operation on a key. So the
 * default provider is replaced by one that lists fewer of the same implementations. */
#include "proxy/io/openssl_algorithms.h"

#include <openssl/core_dispatch.h>
#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/provider.h>

#include "common/alloc.h"
#include "common/slice.h"
#include "proxy/io/traffic_secrets.h"

#define PROVIDER_NAME "egressd"

enum { FIRST_MINOR_WITH_DECODER_CACHE = 2, LISTED_MAX = 32 };

/* Each algorithm goes by the first of its names. Operations that are not here keep all of theirs.
 */
static const struct wanted {
    int operation;
    const char *property, *names;
} wanted[] = {
    /* Those of every suite that libssl has, and then those of the random generator. */
    {OSSL_OP_CIPHER, "",
     "AES-128-GCM AES-256-GCM ChaCha20-Poly1305 AES-128-CCM AES-256-CCM AES-128-CBC AES-256-CBC "
     "AES-128-CBC-HMAC-SHA1 AES-256-CBC-HMAC-SHA1 AES-128-CBC-HMAC-SHA256 AES-256-CBC-HMAC-SHA256 "
     "ARIA-128-GCM ARIA-256-GCM CAMELLIA-128-CBC CAMELLIA-256-CBC DES-EDE3-CBC NULL "
     "AES-128-CTR AES-192-CTR AES-256-CTR AES-128-ECB AES-192-ECB AES-256-ECB"},
    {OSSL_OP_DIGEST, "",
     "MD5 MD5-SHA1 SHA1 SHA2-224 SHA2-256 SHA2-384 SHA2-512 SHA2-512/224 SHA2-512/256 "
     "SHA3-224 SHA3-256 SHA3-384 SHA3-512 SHAKE-256 RIPEMD-160"},
    {OSSL_OP_MAC, "", "HMAC"},
    {OSSL_OP_KDF, "", "TLS13-KDF TLS1-PRF"},
    {OSSL_OP_KEYMGMT, "", "EC RSA RSA-PSS ED25519 ED448 DSA X25519 X448 DH HMAC"},
    /* The keys that can sign in a chain, and then the private keys that our CA can have. */
    {OSSL_OP_DECODER, "structure=SubjectPublicKeyInfo", "EC RSA RSA-PSS ED25519 ED448 DSA"},
    {OSSL_OP_DECODER, "structure=PrivateKeyInfo", "EC RSA"},
    {OSSL_OP_DECODER, "structure=type-specific", "EC RSA"},
    {OSSL_OP_DECODER, "input=pem", "DER"},
};

/* By operation. Each list ends with an empty entry. */
static OSSL_ALGORITHM listed[OSSL_OP__HIGHEST + 1][LISTED_MAX + 1];

/* Once deactivated it answers no fetch, but the library context keeps it alive. */
static OSSL_PROVIDER *original;
/* Never unloaded. */
static OSSL_PROVIDER *volatile replacement;

static bool is_wanted(const OSSL_ALGORITHM *algorithm, const struct wanted *row)
{
    struct slice aliases = slice_of(algorithm->algorithm_names), name = slice_split(&aliases, ':');

    for (struct slice rest = slice_of(row->names); rest.length;)
        if (slice_equals(slice_split(&rest, ' '), name))
            return strstr(algorithm->property_definition, row->property) != NULL;
    return false;
}

static void list_algorithms(const struct wanted *row)
{
    OSSL_ALGORITHM *list = listed[row->operation];
    size_t count = 0;
    int no_cache;
    const OSSL_ALGORITHM *each = OSSL_PROVIDER_query_operation(original, row->operation, &no_cache);

    while (list[count].algorithm_names)
        count++;
    for (; each && each->algorithm_names && count < LISTED_MAX; each++) {
        if (!is_wanted(each, row))
            continue;
        list[count++] = *each;
        if (strcmp(each->algorithm_names, OSSL_KDF_NAME_TLS1_3_KDF) == 0)
            list[count - 1].implementation = traffic_secrets_tap(each->implementation);
    }
}

static const OSSL_ALGORITHM *query_operation(void *context, int operation, int *no_cache)
{
    (void)context;
    *no_cache = 0;
    if ((size_t)operation < COUNT_OF(listed) && listed[operation]->algorithm_names)
        return listed[operation];
    return OSSL_PROVIDER_query_operation(original, operation, no_cache);
}

static int get_capabilities(void *context, const char *capability, OSSL_CALLBACK *callback,
                            void *argument)
{
    (void)context;
    return OSSL_PROVIDER_get_capabilities(original, capability, callback, argument);
}

static int start_provider(const OSSL_CORE_HANDLE *core, const OSSL_DISPATCH *offered,
                          const OSSL_DISPATCH **functions, void **context)
{
    static const OSSL_DISPATCH ours[] = {
        {OSSL_FUNC_PROVIDER_QUERY_OPERATION, (void (*)(void))query_operation},
        {OSSL_FUNC_PROVIDER_GET_CAPABILITIES, (void (*)(void))get_capabilities},
        {0, NULL}};

    (void)core, (void)offered;
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        list_algorithms(&wanted[i]);
    *functions = ours;
    *context = OSSL_PROVIDER_get0_provider_ctx(original);
    return 1;
}

static int count_provider(OSSL_PROVIDER *provider, void *count)
{
    (void)provider;
    ++*(int *)count;
    return 1;
}

/* Loading the null provider keeps the question from activating the default one. */
static bool has_configured_providers(void)
{
    OSSL_PROVIDER *null = must(OSSL_PROVIDER_load(NULL, "null"));
    int count = 0;

    OSSL_PROVIDER_do_all(NULL, count_provider, &count);
    OSSL_PROVIDER_unload(null);
    return count != 1;
}

bool openssl_narrow_algorithms(void)
{
    if (OPENSSL_version_major() != 3 || OPENSSL_version_minor() >= FIRST_MINOR_WITH_DECODER_CACHE ||
        !OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CONFIG, NULL) || has_configured_providers())
        return false;
    /* Nor are the other ciphers to be named in the table of OpenSSL 1.1's interface. */
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ADD_ALL_CIPHERS, NULL);
    original = must(OSSL_PROVIDER_load(NULL, "default"));
    OSSL_PROVIDER_add_builtin(NULL, PROVIDER_NAME, start_provider);
    replacement = must(OSSL_PROVIDER_load(NULL, PROVIDER_NAME));
    OSSL_PROVIDER_unload(original);
    return true;
}
