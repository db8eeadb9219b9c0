/* OpenSSL 3.0 sets up a chain of decoders for the public key of every certificate that it parses,
 * which costs more than all the rest of minting. A leaf's key is known, so the certificate is put
 * together from its other fields. Only a key in the old EC_KEY form can be attached without a trip
 * through the encoders and decoders. */
#define OPENSSL_SUPPRESS_DEPRECATED

#include "certs/leaf_message.h"

#include <openssl/ec.h>

#include "certs/der.h"

/* The fields of a TBSCertificate, in order. */
enum { FORMAT, SERIAL, ALGORITHM, ISSUER, VALIDITY, SUBJECT, PUBLIC_KEY, EXTENSIONS, FIELD_COUNT };

EVP_PKEY *leaf_key_load(const struct leaf_key *raw)
{
    EC_KEY *pair = EC_KEY_new_by_curve_name(NID_X9_62_prime256v1);
    EVP_PKEY *key = must(EVP_PKEY_new());

    if (!pair || !EC_KEY_oct2priv(pair, raw->secret, sizeof raw->secret) ||
        !EC_KEY_oct2key(pair, raw->point, sizeof raw->point, NULL) ||
        !EVP_PKEY_set1_EC_KEY(key, pair)) {
        EVP_PKEY_free(key);
        key = NULL;
    }
    EC_KEY_free(pair);
    return key;
}

static void *decode(struct slice der, const ASN1_ITEM *type)
{
    const uint8_t *next = (const uint8_t *)der.data;

    return der.length ? ASN1_item_d2i(NULL, &next, (long)der.length, type) : NULL;
}

static bool set_serial(X509 *leaf, struct slice der)
{
    ASN1_INTEGER *serial = decode(der, ASN1_ITEM_rptr(ASN1_INTEGER));
    bool ok = serial && X509_set_serialNumber(leaf, serial);

    ASN1_INTEGER_free(serial);
    return ok;
}

static bool set_name(X509 *leaf, int (*set)(X509 *, const X509_NAME *), struct slice der)
{
    X509_NAME *name = decode(der, ASN1_ITEM_rptr(X509_NAME));
    bool ok = name && set(leaf, name);

    X509_NAME_free(name);
    return ok;
}

static bool set_validity(X509 *leaf, struct slice der)
{
    X509_VAL *validity = decode(der, ASN1_ITEM_rptr(X509_VAL));
    bool ok = validity && X509_set1_notBefore(leaf, validity->notBefore) &&
              X509_set1_notAfter(leaf, validity->notAfter);

    X509_VAL_free(validity);
    return ok;
}

static bool set_extensions(X509 *leaf, struct slice der)
{
    X509_EXTENSIONS *list = decode(der, ASN1_ITEM_rptr(X509_EXTENSIONS));
    bool ok = list != NULL;

    for (int i = 0; ok && i < sk_X509_EXTENSION_num(list); i++)
        ok = X509_add_ext(leaf, sk_X509_EXTENSION_value(list, i), -1);
    sk_X509_EXTENSION_pop_free(list, X509_EXTENSION_free);
    return ok;
}

/* OpenSSL has no setters for these, since it expects to do the signing itself. */
static bool set_signature(X509 *leaf, struct slice algorithm_der, struct slice signature_der)
{
    X509_ALGOR *algorithm = decode(algorithm_der, ASN1_ITEM_rptr(X509_ALGOR));
    ASN1_BIT_STRING *signature = decode(signature_der, ASN1_ITEM_rptr(ASN1_BIT_STRING));
    const ASN1_BIT_STRING *own_signature;
    const X509_ALGOR *own_algorithm;

    X509_get0_signature(&own_signature, &own_algorithm, leaf);
    bool ok = algorithm && signature && X509_ALGOR_copy((X509_ALGOR *)own_algorithm, algorithm) &&
              X509_ALGOR_copy((X509_ALGOR *)X509_get0_tbs_sigalg(leaf), algorithm) &&
              ASN1_STRING_copy((ASN1_BIT_STRING *)own_signature, signature);

    X509_ALGOR_free(algorithm);
    ASN1_BIT_STRING_free(signature);
    return ok;
}

X509 *leaf_load(struct slice der, EVP_PKEY *key)
{
    struct slice parts = der_next(&der).contents;
    struct slice body = der_next(&parts).contents;
    struct slice algorithm = der_next(&parts).whole;
    struct slice signature = der_next(&parts).whole;
    struct der_element fields[FIELD_COUNT];
    X509 *leaf = must(X509_new());

    for (size_t i = 0; i < FIELD_COUNT; i++)
        fields[i] = der_next(&body);
    if (X509_set_version(leaf, X509_VERSION_3) && set_serial(leaf, fields[SERIAL].whole) &&
        set_name(leaf, X509_set_issuer_name, fields[ISSUER].whole) &&
        set_validity(leaf, fields[VALIDITY].whole) &&
        set_name(leaf, X509_set_subject_name, fields[SUBJECT].whole) &&
        X509_set_pubkey(leaf, key) && set_extensions(leaf, fields[EXTENSIONS].contents) &&
        set_signature(leaf, algorithm, signature))
        return leaf;
    X509_free(leaf);
    return NULL;
}
