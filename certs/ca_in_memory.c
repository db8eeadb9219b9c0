#include "certs/ca_in_memory.h"

#include <stdio.h>

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include "common/clock.h"
#include "common/units.h"

enum {
    LIFETIME_DAYS = 3650,
    BACKDATED_DAYS = 30,
    SERIAL_BITS = 127,
    MIN_SECURITY_BITS = 112, /* RSA 2048; TLS libraries refuse less */
};

static bool add_name_part(X509_NAME *name, int nid, const char *text)
{
    return X509_NAME_add_entry_by_NID(name, nid, MBSTRING_ASC, (const uint8_t *)text, -1, -1, 0);
}

/* Clients look a CA up by name, so no two of ours may share one. */
static bool make_name(X509_NAME *name)
{
    uint32_t mark;
    char text[32];

    if (RAND_bytes((uint8_t *)&mark, sizeof mark) != 1)
        return false;
    snprintf(text, sizeof text, "egressd sandbox CA %08x", mark);
    return add_name_part(name, NID_organizationName, "egressd") &&
           add_name_part(name, NID_commonName, text);
}

static bool set_random_serial(X509 *certificate)
{
    BIGNUM *serial = must(BN_new());
    bool ok = BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
              BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate));

    BN_free(serial);
    return ok;
}

static bool add_extensions(X509 *certificate, X509 *issuer)
{
    /* No path length: this CA may one day vouch for its successor. */
    static const struct {
        int nid;
        const char *value;
    } extensions[] = {
        {NID_basic_constraints, "critical,CA:TRUE"},
        {NID_key_usage, "critical,keyCertSign,cRLSign"},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid:always"},
    };
    X509V3_CTX context = {0};
    bool ok = true;

    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    for (size_t i = 0; ok && i < COUNT_OF(extensions); i++) {
        X509_EXTENSION *extension =
            X509V3_EXT_nconf_nid(NULL, &context, extensions[i].nid, extensions[i].value);

        ok = extension && X509_add_ext(certificate, extension, -1);
        X509_EXTENSION_free(extension);
    }
    return ok;
}

/* A CA certificate for `key`, signed by `issuer`, or by itself if that is NULL. */
static X509 *certify(const X509_NAME *name, EVP_PKEY *key, const struct authority *issuer)
{
    X509 *certificate = must(X509_new());
    X509 *parent = issuer ? issuer->certificate : certificate;
    time_t now = clock_wall_ms() / 1000;

    if (X509_set_version(certificate, X509_VERSION_3) && set_random_serial(certificate) &&
        X509_set_subject_name(certificate, name) &&
        X509_set_issuer_name(certificate, X509_get_subject_name(parent)) &&
        ASN1_TIME_adj(X509_getm_notBefore(certificate), now, -BACKDATED_DAYS, 0) &&
        ASN1_TIME_adj(X509_getm_notAfter(certificate), now, LIFETIME_DAYS, 0) &&
        X509_set_pubkey(certificate, key) && add_extensions(certificate, parent) &&
        X509_sign(certificate, issuer ? issuer->key : key, EVP_sha256()))
        return certificate;
    X509_free(certificate);
    return NULL;
}

bool authority_generate(struct authority *authority, struct diag *diag)
{
    X509_NAME *name = must(X509_NAME_new());

    authority->key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    if (authority->key && make_name(name))
        authority->certificate = certify(name, authority->key, NULL);
    X509_NAME_free(name);
    return authority->certificate || diag_openssl(diag, "cannot make a CA");
}

bool authority_bridge(struct authority *successor, const struct authority *old, struct diag *diag)
{
    X509 *bridge = certify(X509_get_subject_name(successor->certificate), successor->key, old);

    if (!bridge)
        return diag_openssl(diag, "cannot sign the new CA with the old");
    successor->bridges = must(old->bridges ? X509_chain_up_ref(old->bridges) : sk_X509_new_null());
    sk_X509_unshift(successor->bridges, bridge);
    return true;
}

static X509 *take_owner(STACK_OF(X509) * pool, const EVP_PKEY *key)
{
    for (int i = 0; i < sk_X509_num(pool); i++)
        if (!key || X509_check_private_key(sk_X509_value(pool, i), key) == 1)
            return sk_X509_delete(pool, i);
    return NULL;
}

static bool has_issued(X509 *issuer, X509 *subject)
{
    return X509_check_issued(issuer, subject) == X509_V_OK &&
           X509_verify(subject, X509_get0_pubkey(issuer)) == 1;
}

static X509 *take_issuer(STACK_OF(X509) * pool, X509 *subject)
{
    if (certificate_is_root(subject))
        return NULL;
    for (int i = 0; i < sk_X509_num(pool); i++)
        if (has_issued(sk_X509_value(pool, i), subject))
            return sk_X509_delete(pool, i);
    return NULL;
}

bool authority_parse_chain(struct authority *authority, struct slice text, struct diag *diag)
{
    STACK_OF(X509) *pool = must(sk_X509_new_null());
    bool ok = certificates_parse(text, pool, diag);

    if (ok && sk_X509_num(pool) == 0)
        ok = diag_set(diag, "it holds no certificate in PEM or DER form");
    if (ok) {
        authority->certificate = take_owner(pool, authority->key);
        ok = authority->certificate || diag_set(diag, "no certificate in it matches the key");
    }
    if (ok) {
        authority->issuers = must(sk_X509_new_null());
        for (X509 *top = authority->certificate; (top = take_issuer(pool, top));)
            sk_X509_push(authority->issuers, top);
    }
    certificates_free(pool);
    ERR_clear_error();
    return ok;
}

/* The certificate at height 0, then its issuers, then NULL. */
static X509 *at_height(const struct authority *authority, int height)
{
    return height ? sk_X509_value(authority->issuers, height - 1) : authority->certificate;
}

static bool check_certificate(X509 *certificate, int height, struct diag *diag)
{
    char date[TIME_TEXT_SIZE];
    int64_t now = clock_wall_ms() / 1000;
    long path_length = X509_get_pathlen(certificate);
    const EVP_PKEY *key = X509_get0_pubkey(certificate);
    int signature_bits = 0;

    if (!(X509_get_extension_flags(certificate) & EXFLAG_CA))
        return diag_set(diag, "it is not a CA: it lacks the basic constraint CA:TRUE");
    if (!(X509_get_key_usage(certificate) & KU_KEY_CERT_SIGN))
        return diag_set(diag, "its key usage lacks keyCertSign");
    if (!(X509_get_extended_key_usage(certificate) & (XKU_SSL_SERVER | XKU_ANYEKU)))
        return diag_set(diag, "its extended key usage lacks serverAuth");
    if (path_length >= 0 && path_length < height)
        return diag_set(diag, "its path length of %ld forbids the CA below it", path_length);
    if (!key || EVP_PKEY_get_security_bits(key) < MIN_SECURITY_BITS)
        return diag_set(diag, "its key is too weak; use RSA of 2048 bits or more, or P-256");
    X509_get_signature_info(certificate, NULL, NULL, &signature_bits, NULL);
    if (signature_bits < MIN_SECURITY_BITS && !certificate_is_root(certificate))
        return diag_set(diag, "its signature is too weak; have it signed with SHA-256");
    if (now < certificate_start(certificate))
        return diag_set(diag, "it is not valid until %s; is the clock right?",
                        time_format(certificate_start(certificate) * 1000, date));
    if (now >= certificate_end(certificate))
        return diag_set(diag, "it expired at %s",
                        time_format(certificate_end(certificate) * 1000, date));
    return true;
}

bool authority_check(const struct authority *authority, struct diag *diag)
{
    char name[NAME_TEXT_SIZE];
    struct buffer chain = {0};
    X509 *certificate;

    for (int height = 0; (certificate = at_height(authority, height)); height++)
        if (!check_certificate(certificate, height, diag))
            return diag_prefix(diag, "%s", certificate_name(certificate, name));

    int type = EVP_PKEY_get_base_id(X509_get0_pubkey(authority->certificate));
    if (type != EVP_PKEY_RSA && type != EVP_PKEY_EC)
        return diag_set(diag, "many clients refuse a CA with an %s key; use RSA or ECDSA",
                        OBJ_nid2sn(type));

    authority_chain(authority, &chain);
    size_t size = buffer_length(&chain);
    buffer_free(&chain);
    if (sk_X509_num(authority->issuers) > AUTHORITY_MAX_ISSUERS || size > AUTHORITY_MAX_CHAIN_BYTES)
        return diag_set(diag, "the chain is longer than %d issuers or %d bytes",
                        AUTHORITY_MAX_ISSUERS, AUTHORITY_MAX_CHAIN_BYTES);
    return true;
}

static bool check_curve(const EVP_PKEY *key, struct diag *diag)
{
    char curve[64] = "";
    int is_explicit = 0;

    EVP_PKEY_get_int_param(key, OSSL_PKEY_PARAM_EC_DECODED_FROM_EXPLICIT_PARAMS, &is_explicit);
    EVP_PKEY_get_group_name(key, curve, sizeof(curve), NULL);
    if (is_explicit)
        return diag_set(diag,
                        "its key has explicit curve parameters, which clients refuse; reissue "
                        "it after `openssl pkey -ec_param_enc named_curve`");

    int nid = OBJ_sn2nid(curve);

    return nid == NID_X9_62_prime256v1 || nid == NID_secp384r1 || nid == NID_secp521r1 ||
           diag_set(diag, "its key is on the curve %s, which clients refuse; use P-256 or P-384",
                    curve);
}

static bool check_portable(X509 *certificate, struct diag *diag)
{
    const EVP_PKEY *key = X509_get0_pubkey(certificate);

    if (!(X509_get_extension_flags(certificate) & EXFLAG_BCONS_CRITICAL))
        return diag_set(diag, "its basic constraints are not critical, so strict clients such as "
                              "Python 3.13 refuse it; reissue it with critical,CA:TRUE");
    if (!(X509_get_extended_key_usage(certificate) & XKU_SSL_SERVER))
        return diag_set(diag, "its extended key usage lacks serverAuth, and OpenSSL does not take "
                              "anyExtendedKeyUsage in its place");
    return EVP_PKEY_get_base_id(key) != EVP_PKEY_EC || check_curve(key, diag);
}

bool authority_check_portable(const struct authority *authority, struct diag *diag)
{
    char name[NAME_TEXT_SIZE];
    X509 *certificate;

    for (int height = 0; (certificate = at_height(authority, height)); height++)
        if (!check_portable(certificate, diag))
            return diag_prefix(diag, "%s", certificate_name(certificate, name));
    return true;
}

static bool vouches_for(X509 *anchor, X509 *certificate)
{
    if (X509_subject_name_cmp(anchor, certificate) == 0 &&
        EVP_PKEY_eq(X509_get0_pubkey(anchor), X509_get0_pubkey(certificate)) == 1)
        return true;
    return has_issued(anchor, certificate);
}

int64_t authority_trusted_until(const struct authority *authority, const STACK_OF(X509) * anchors)
{
    int64_t until = 0, start, end;
    X509 *certificate;

    for (int height = 0; (certificate = at_height(authority, height)); height++) {
        for (int i = 0; i < sk_X509_num(anchors); i++) {
            X509 *anchor = sk_X509_value(anchors, i);

            if (certificate_end(anchor) > until && vouches_for(anchor, certificate))
                until = certificate_end(anchor);
        }
    }
    ERR_clear_error();
    authority_period(authority, &start, &end);
    return until < end ? until : end;
}

const char *authority_weakness(const struct authority *authority)
{
    X509 *certificate, *top = NULL;

    for (int height = 0; (certificate = at_height(authority, height)); height++) {
        if (X509_get_ext_by_NID(certificate, NID_name_constraints, -1) >= 0)
            return "it has name constraints, so clients will refuse hosts outside them";
        top = certificate;
    }
    if (!certificate_is_root(top))
        return "its root is not in the file, so wget, Python and Node need that root among the "
               "system's; or append it and import again";
    if (!(X509_get_extension_flags(authority->certificate) & EXFLAG_KUSAGE) ||
        !X509_get0_subject_key_id(authority->certificate))
        return "it lacks a key usage or a subject key identifier, which strict clients such as "
               "Python 3.13 require";
    return NULL;
}

void authority_period(const struct authority *authority, int64_t *start, int64_t *end)
{
    X509 *certificate;

    *start = INT64_MIN;
    *end = INT64_MAX;
    for (int height = 0; (certificate = at_height(authority, height)); height++) {
        if (certificate_start(certificate) > *start)
            *start = certificate_start(certificate);
        if (certificate_end(certificate) < *end)
            *end = certificate_end(certificate);
    }
}

void authority_chain(const struct authority *authority, struct buffer *out)
{
    X509 *certificate;

    /* A client can use only a root that it already has. */
    for (int height = 0; (certificate = at_height(authority, height)); height++)
        if (!certificate_is_root(certificate))
            certificate_to_der(certificate, out);
    for (int i = 0; i < sk_X509_num(authority->bridges); i++)
        certificate_to_der(sk_X509_value(authority->bridges, i), out);
}

void authority_free(struct authority *authority)
{
    X509_free(authority->certificate);
    EVP_PKEY_free(authority->key);
    certificates_free(authority->issuers);
    certificates_free(authority->bridges);
    *authority = (struct authority){0};
}
