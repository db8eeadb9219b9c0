/* Reading, writing and describing certificates and keys through OpenSSL. */
#pragma once

#include <openssl/x509.h>

#include "common/buffer.h"
#include "common/diag.h"

enum { DAY_SECONDS = 24 * 60 * 60, NAME_TEXT_SIZE = 200, FINGERPRINT_TEXT_SIZE = 65 };

/* Appends every certificate of PEM or DER text to `list`. Finding none is no error. */
bool certificates_parse(struct slice text, STACK_OF(X509) * list, struct diag *diag);
void certificates_free(STACK_OF(X509) * list);
void certificate_to_pem(const X509 *certificate, struct buffer *out);
void certificate_to_der(const X509 *certificate, struct buffer *out);

bool certificate_is_root(X509 *certificate);
/* In seconds since the epoch. */
int64_t certificate_start(const X509 *certificate);
int64_t certificate_end(const X509 *certificate);
/* The subject, in printable ASCII. */
const char *certificate_name(const X509 *certificate, char text[NAME_TEXT_SIZE]);
/* SHA-256, in hex. */
const char *certificate_fingerprint(const X509 *certificate, char text[FINGERPRINT_TEXT_SIZE]);

/* An unencrypted private key, as PEM or DER. */
EVP_PKEY *key_parse(struct slice text, struct diag *diag);
void key_to_pem(const EVP_PKEY *key, struct buffer *out);
/* buffer_free() for a buffer that has held a key. */
void key_buffer_free(struct buffer *buffer);

/* Reports that `what` failed, with OpenSSL's reason, and empties its error queue. Returns false. */
bool diag_openssl(struct diag *diag, const char *what);
