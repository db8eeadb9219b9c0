#include "certs/leaf_issuer.h"

#include <stdlib.h>
#include <time.h>

#include <openssl/core_names.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include "certs/der.h"
#include "common/clock.h"

enum {
    BACKDATED_SECONDS = 7 * DAY_SECONDS, /* for clients whose clocks are behind */
    LIFETIME_SECONDS = 30 * DAY_SECONDS,
    SERVED_SECONDS = 14 * DAY_SECONDS, /* the rest is for those whose clocks are ahead */
    SERIAL_BYTES = 16,
    COMMON_NAME_MAX = 64, /* RFC 5280, appendix A */
    GENERAL_NAME_DNS = 2,
    GENERAL_NAME_IP = 7,
};

struct leaf_issuer {
    struct leaf_key key;
    int64_t start, end; /* of the CA's validity */
    EVP_MD *digest;
    EVP_PKEY_CTX *signing;
    /* The parts that all leaves share. */
    struct buffer algorithm, issuer, public_key, extensions;
};

static struct slice bytes_of(const void *data, size_t length)
{
    return (struct slice){data, length};
}

static bool generate_key(struct leaf_key *raw)
{
    EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    BIGNUM *secret = NULL;
    size_t length = 0;
    bool ok = key && EVP_PKEY_get_bn_param(key, OSSL_PKEY_PARAM_PRIV_KEY, &secret) &&
              BN_bn2binpad(secret, raw->secret, sizeof raw->secret) > 0 &&
              EVP_PKEY_get_octet_string_param(key, OSSL_PKEY_PARAM_PUB_KEY, raw->point,
                                              sizeof raw->point, &length) &&
              length == sizeof raw->point;

    BN_clear_free(secret);
    EVP_PKEY_free(key);
    return ok;
}

static bool prepare_signing(struct leaf_issuer *mint, EVP_PKEY *key)
{
    int type = EVP_PKEY_get_base_id(key), algorithm;
    bool large_curve = type == EVP_PKEY_EC && EVP_PKEY_get_bits(key) > 256;

    mint->digest = EVP_MD_fetch(NULL, large_curve ? "SHA384" : "SHA256", NULL);
    mint->signing = EVP_PKEY_CTX_new_from_pkey(NULL, key, NULL);
    if (!mint->digest || !mint->signing || EVP_PKEY_sign_init(mint->signing) <= 0 ||
        EVP_PKEY_CTX_set_signature_md(mint->signing, mint->digest) <= 0 ||
        !OBJ_find_sigid_by_algs(&algorithm, EVP_MD_get_type(mint->digest), type))
        return false;

    size_t mark = der_open(&mint->algorithm, DER_SEQUENCE);
    der_put_oid(&mint->algorithm, algorithm);
    if (type == EVP_PKEY_RSA) /* RFC 4055, section 5 */
        der_put(&mint->algorithm, V_ASN1_NULL, SLICE(""));
    der_close(&mint->algorithm, mark);
    return true;
}

static void put_public_key(struct buffer *out, const struct leaf_key *key)
{
    size_t info = der_open(out, DER_SEQUENCE);
    size_t algorithm = der_open(out, DER_SEQUENCE);

    der_put_oid(out, NID_X9_62_id_ecPublicKey);
    der_put_oid(out, NID_X9_62_prime256v1);
    der_close(out, algorithm);
    der_put_bits(out, bytes_of(key->point, sizeof key->point));
    der_close(out, info);
}

enum extension_form { PLAIN = 0, CRITICAL = 1, LISTED = 2 /* the value stands in a SEQUENCE */ };

static void put_extension(struct buffer *out, int nid, unsigned form, unsigned tag,
                          struct slice value)
{
    size_t extension = der_open(out, DER_SEQUENCE);

    der_put_oid(out, nid);
    if (form & CRITICAL)
        der_put(out, DER_BOOLEAN, SLICE("\xff"));

    size_t wrapper = der_open(out, DER_OCTET_STRING);
    size_t list = form & LISTED ? der_open(out, DER_SEQUENCE) : 0;
    der_put(out, tag, value);
    if (list)
        der_close(out, list);
    der_close(out, wrapper);
    der_close(out, extension);
}

static bool put_shared_extensions(struct buffer *out, const struct leaf_key *key, X509 *issuer)
{
    const ASN1_OCTET_STRING *stated = X509_get0_subject_key_id(issuer);
    const ASN1_OBJECT *server = OBJ_nid2obj(NID_server_auth);
    uint8_t own_id[SHA_DIGEST_LENGTH], issuer_id[SHA_DIGEST_LENGTH];

    /* RFC 5280, section 4.2.1.2, method 1. */
    if (!SHA1(key->point, sizeof key->point, own_id) ||
        !X509_pubkey_digest(issuer, EVP_sha1(), issuer_id, NULL))
        return false;

    put_extension(out, NID_basic_constraints, CRITICAL, DER_SEQUENCE, SLICE(""));
    put_extension(out, NID_key_usage, CRITICAL, DER_BIT_STRING,
                  SLICE("\x07\x80")); /* digitalSignature alone */
    put_extension(out, NID_ext_key_usage, LISTED, DER_OID,
                  bytes_of(OBJ_get0_data(server), OBJ_length(server)));
    put_extension(out, NID_subject_key_identifier, PLAIN, DER_OCTET_STRING,
                  bytes_of(own_id, sizeof own_id));
    put_extension(out, NID_authority_key_identifier, LISTED, DER_IMPLICIT,
                  stated
                      ? bytes_of(ASN1_STRING_get0_data(stated), (size_t)ASN1_STRING_length(stated))
                      : bytes_of(issuer_id, sizeof issuer_id));
    return true;
}

struct leaf_issuer *leaf_issuer_new(const struct authority *authority, struct diag *diag)
{
    struct leaf_issuer *mint = xcalloc(1, sizeof *mint);
    const uint8_t *name;
    size_t name_length;

    if (!generate_key(&mint->key) || !prepare_signing(mint, authority->key) ||
        !put_shared_extensions(&mint->extensions, &mint->key, authority->certificate) ||
        !X509_NAME_get0_der(X509_get_subject_name(authority->certificate), &name, &name_length)) {
        diag_openssl(diag, "cannot sign with the CA's key");
        leaf_issuer_free(mint);
        return NULL;
    }
    buffer_append(&mint->issuer, bytes_of(name, name_length));
    put_public_key(&mint->public_key, &mint->key);
    authority_period(authority, &mint->start, &mint->end);
    return mint;
}

void leaf_issuer_free(struct leaf_issuer *mint)
{
    if (!mint)
        return;
    EVP_MD_free(mint->digest);
    EVP_PKEY_CTX_free(mint->signing);
    buffer_free(&mint->algorithm);
    buffer_free(&mint->issuer);
    buffer_free(&mint->public_key);
    buffer_free(&mint->extensions);
    OPENSSL_cleanse(&mint->key, sizeof mint->key);
    free(mint);
}

const struct leaf_key *leaf_issuer_key(const struct leaf_issuer *mint)
{
    return &mint->key;
}

/* RFC 5280, section 4.1.2.5: years have two digits until 2049. */
static void put_time(struct buffer *out, time_t seconds)
{
    struct tm parts;
    char text[32];
    size_t length = strftime(text, sizeof text, "%Y%m%d%H%M%SZ", gmtime_r(&seconds, &parts));

    if (parts.tm_year + 1900 < 2050)
        der_put(out, DER_UTC_TIME, slice_skip(bytes_of(text, length), 2));
    else
        der_put(out, DER_GENERALIZED_TIME, bytes_of(text, length));
}

static void put_name_part(struct buffer *out, int nid, struct slice text)
{
    size_t set = der_open(out, DER_SET);
    size_t pair = der_open(out, DER_SEQUENCE);

    der_put_oid(out, nid);
    der_put(out, DER_UTF8_STRING, text);
    der_close(out, pair);
    der_close(out, set);
}

static void put_subject(struct buffer *out, const struct host *host)
{
    size_t name = der_open(out, DER_SEQUENCE);

    put_name_part(out, NID_organizationName, SLICE("egressd"));
    if (host->length <= COMMON_NAME_MAX)
        put_name_part(out, NID_commonName, host_slice(host));
    der_close(out, name);
}

static void put_extensions(struct buffer *out, const struct leaf_issuer *mint,
                           const struct host *host)
{
    size_t field = der_open(out, DER_EXPLICIT + 3);
    size_t list = der_open(out, DER_SEQUENCE);

    buffer_append(out, buffer_slice(&mint->extensions));
    if (host_is_address(host))
        put_extension(out, NID_subject_alt_name, LISTED, DER_IMPLICIT + GENERAL_NAME_IP,
                      bytes_of(host->address.bytes, address_bits(&host->address) / 8));
    else
        put_extension(out, NID_subject_alt_name, LISTED, DER_IMPLICIT + GENERAL_NAME_DNS,
                      host_slice(host));
    der_close(out, list);
    der_close(out, field);
}

/* The TBSCertificate of RFC 5280, section 4.1. */
static void put_body(struct buffer *out, const struct leaf_issuer *mint, const struct host *host,
                     struct slice serial, int64_t start, int64_t end)
{
    size_t body = der_open(out, DER_SEQUENCE);
    size_t version = der_open(out, DER_EXPLICIT);

    der_put(out, DER_INTEGER, SLICE("\x02"));
    der_close(out, version);
    der_put(out, DER_INTEGER, serial);
    buffer_append(out, buffer_slice(&mint->algorithm));
    buffer_append(out, buffer_slice(&mint->issuer));

    size_t validity = der_open(out, DER_SEQUENCE);
    put_time(out, start);
    put_time(out, end);
    der_close(out, validity);

    put_subject(out, host);
    buffer_append(out, buffer_slice(&mint->public_key));
    put_extensions(out, mint, host);
    der_close(out, body);
}

/* Signs what stands in `out` from the mark on. */
static bool put_signature(struct buffer *out, struct leaf_issuer *mint, size_t mark)
{
    struct slice body = slice_skip(buffer_slice(out), mark);
    uint8_t digest[EVP_MAX_MD_SIZE], signature[16384 / 8]; /* OpenSSL's largest RSA key */
    unsigned digest_length;
    size_t length = sizeof signature;

    if (!EVP_Digest(body.data, body.length, digest, &digest_length, mint->digest, NULL) ||
        EVP_PKEY_sign(mint->signing, signature, &length, digest, digest_length) <= 0)
        return false;
    buffer_append(out, buffer_slice(&mint->algorithm));
    der_put_bits(out, bytes_of(signature, length));
    return true;
}

static int64_t clamp(const struct leaf_issuer *mint, int64_t seconds)
{
    if (seconds < mint->start)
        return mint->start;
    return seconds < mint->end ? seconds : mint->end;
}

bool leaf_issuer_issue(struct leaf_issuer *mint, const struct host *host, struct buffer *out,
                       struct leaf_term *term)
{
    int64_t now = clock_wall_ms() / 1000;
    uint8_t serial[SERIAL_BYTES];

    if (now < mint->start || now >= mint->end || RAND_bytes(serial, sizeof serial) != 1)
        return false;
    serial[0] = (serial[0] & 0x3f) | 0x40; /* positive, and without a leading zero */
    term->from = clamp(mint, now - BACKDATED_SECONDS);
    term->until = clamp(mint, now + SERVED_SECONDS);

    size_t certificate = der_open(out, DER_SEQUENCE);
    put_body(out, mint, host, bytes_of(serial, sizeof serial), term->from,
             clamp(mint, now + LIFETIME_SECONDS));
    if (!put_signature(out, mint, certificate))
        return false;
    der_close(out, certificate);
    return true;
}
