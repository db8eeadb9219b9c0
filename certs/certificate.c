#include "certs/certificate.h"

#include <stdio.h>
#include <time.h>

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "certs/der.h"
#include "common/text_decode.h"

bool diag_openssl(struct diag *diag, const char *what)
{
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());

    ERR_clear_error();
    return diag_set(diag, "%s: %s", what, reason ? reason : "OpenSSL gave no reason");
}

static bool contains(struct slice text, const char *word)
{
    return text.length && memmem(text.data, text.length, word, strlen(word));
}

static bool is_der(struct slice text)
{
    return text.length && text.data[0] == DER_SEQUENCE && !contains(text, "-----BEGIN ");
}

/* A reader of PEM as it comes out of editors and YAML files, indented or not. It is empty if the
 * bytes are no text. */
static BIO *open_pem(struct slice bytes)
{
    BIO *bio = must(BIO_new(BIO_s_secmem()));
    struct buffer decoded = {0};
    struct slice text;
    bool in_margin = true;

    if (!text_decode(bytes, &decoded, &text, NULL))
        text = SLICE("");
    for (size_t i = 0; i < text.length; i++) {
        unsigned char c = (unsigned char)text.data[i];

        if (c == '\r')
            c = '\n';
        if (c > '~' || (in_margin && c <= ' '))
            continue;
        BIO_write(bio, &c, 1);
        in_margin = c == '\n';
    }
    key_buffer_free(&decoded);
    return bio;
}

static void move_from_bio(BIO *bio, struct buffer *out)
{
    char *data;
    long length = BIO_get_mem_data(bio, &data);

    buffer_append(out, (struct slice){data, (size_t)length});
    BIO_free(bio);
}

/* Keeps OpenSSL from prompting on the terminal, and notes that it wanted to. */
// NOLINTNEXTLINE(readability-non-const-parameter): the type is OpenSSL's
static int refuse_passphrase(char *passphrase, int size, int writing, void *asked)
{
    (void)passphrase, (void)size, (void)writing;
    *(bool *)asked = true;
    return -1;
}

static bool parse_der(struct slice text, STACK_OF(X509) * list, struct diag *diag)
{
    const uint8_t *next = (const uint8_t *)text.data, *end = next + text.length;

    while (next < end) {
        X509 *certificate = d2i_X509(NULL, &next, end - next);

        if (!certificate)
            return diag_openssl(diag, "it is neither PEM nor a DER certificate");
        sk_X509_push(list, certificate);
    }
    return true;
}

bool certificates_parse(struct slice text, STACK_OF(X509) * list, struct diag *diag)
{
    if (is_der(text))
        return parse_der(text, list, diag);

    BIO *bio = open_pem(text);
    X509 *certificate;
    bool encrypted = false;
    int count = 0;

    for (; (certificate = PEM_read_bio_X509_AUX(bio, NULL, refuse_passphrase, &encrypted)); count++)
        sk_X509_push(list, certificate);
    BIO_free(bio);

    bool at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
    ERR_clear_error();
    return at_end || diag_set(diag, "certificate %d is damaged or cut short", count + 1);
}

void certificates_free(STACK_OF(X509) * list)
{
    sk_X509_pop_free(list, X509_free);
}

void certificate_to_pem(const X509 *certificate, struct buffer *out)
{
    BIO *bio = must(BIO_new(BIO_s_mem()));

    PEM_write_bio_X509(bio, certificate);
    move_from_bio(bio, out);
}

void certificate_to_der(const X509 *certificate, struct buffer *out)
{
    BIO *bio = must(BIO_new(BIO_s_mem()));

    i2d_X509_bio(bio, certificate);
    move_from_bio(bio, out);
}

bool certificate_is_root(X509 *certificate)
{
    return X509_self_signed(certificate, 0) == 1;
}

static int64_t seconds_of(const ASN1_TIME *time)
{
    struct tm parts;

    return ASN1_TIME_to_tm(time, &parts) ? timegm(&parts) : 0;
}

int64_t certificate_start(const X509 *certificate)
{
    return seconds_of(X509_get0_notBefore(certificate));
}

int64_t certificate_end(const X509 *certificate)
{
    return seconds_of(X509_get0_notAfter(certificate));
}

const char *certificate_name(const X509 *certificate, char text[NAME_TEXT_SIZE])
{
    BIO *bio = must(BIO_new(BIO_s_mem()));

    X509_NAME_print_ex(bio, X509_get_subject_name(certificate), 0, XN_FLAG_RFC2253);
    int length = BIO_read(bio, text, NAME_TEXT_SIZE - 1);
    text[length > 0 ? length : 0] = '\0';
    BIO_free(bio);
    return text;
}

const char *certificate_fingerprint(const X509 *certificate, char text[FINGERPRINT_TEXT_SIZE])
{
    uint8_t digest[SHA256_DIGEST_LENGTH] = {0};

    X509_digest(certificate, EVP_sha256(), digest, NULL);
    for (size_t i = 0; i < sizeof digest; i++)
        snprintf(text + 2 * i, 3, "%02x", digest[i]);
    return text;
}

EVP_PKEY *key_parse(struct slice text, struct diag *diag)
{
    bool encrypted = false;
    EVP_PKEY *key;

    if (is_der(text)) {
        const uint8_t *next = (const uint8_t *)text.data;

        key = d2i_AutoPrivateKey(NULL, &next, (long)text.length);
    } else {
        BIO *bio = open_pem(text);

        key = PEM_read_bio_PrivateKey(bio, NULL, refuse_passphrase, &encrypted);
        BIO_free(bio);
    }
    ERR_clear_error();
    if (key)
        return key;
    if (encrypted || contains(text, "ENCRYPTED"))
        diag_set(diag, "the key has a passphrase; `openssl pkey -in FILE` prints it without");
    else
        diag_set(diag, "it holds no private key in PEM or DER form");
    return NULL;
}

void key_to_pem(const EVP_PKEY *key, struct buffer *out)
{
    BIO *bio = must(BIO_new(BIO_s_secmem()));

    PEM_write_bio_PrivateKey(bio, key, NULL, NULL, 0, NULL, NULL);
    move_from_bio(bio, out);
}

void key_buffer_free(struct buffer *buffer)
{
    if (buffer->data)
        OPENSSL_cleanse(buffer->data, buffer->capacity);
    buffer_free(buffer);
}
