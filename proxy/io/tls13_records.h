/* The record layer of TLS 1.3 after the handshake (RFC 8446, sections 5 and 7), as kernel TLS would
 * do it. OpenSSL still makes the handshake, checks the peer and does all the cryptography; but its
 * own record layer copies every byte twice more, and keeps 10 KB for an idle connection. */
#pragma once

#include <openssl/ssl.h>

#include "common/buffer.h"

enum { TLS13_PLAINTEXT_MAX = 16384, TLS13_OPENED_MAX = TLS13_PLAINTEXT_MAX + 256 };

/* If this is in the environment and not empty, OpenSSL keeps every connection. */
#define TLS13_OFF_VARIABLE "EGRESS_OPENSSL_RECORDS"

struct tls13;

/* Called once for a context, before any thread uses it. */
void tls13_prepare_context(SSL_CTX *context);

/* NULL under FIPS, or with a major version of OpenSSL that the tests have not run on. */
struct tls13 *tls13_new(const SSL *ssl);
/* SSL_do_handshake(), which also collects the secrets. */
int tls13_handshake(struct tls13 *tls13, SSL *ssl);
/* Once that is complete, and before `ssl` reads or writes anything more. False if the connection is
 * one that OpenSSL must go on with, such as TLS 1.2. If true, `ssl` can still read, but all that it
 * writes is discarded. */
bool tls13_take_over(struct tls13 *tls13, SSL *ssl);
void tls13_free(struct tls13 *tls13);

struct tls13_record {
    enum {
        TLS13_INCOMPLETE, /* it has kept the bytes, and needs more */
        TLS13_DATA,       /* of `length` bytes, which may be 0 */
        TLS13_TICKETS,    /* nothing but session tickets; `whole` is the record as it came */
        TLS13_CLOSED,     /* close_notify */
        TLS13_ALERTED,    /* the peer sent `alert` */
        TLS13_INVALID,    /* we should send `alert` */
    } kind;
    size_t length;
    struct slice whole; /* valid until the next call */
    int alert;
};

/* Consumes up to one record. `into` has room for TLS13_OPENED_MAX bytes, and holds something of
 * meaning only after TLS13_DATA. Must not be called again after one of the last three kinds. */
struct tls13_record tls13_open(struct tls13 *tls13, struct slice *ciphertext, char *into);

/* Each appends records to `out`. */
bool tls13_seal(struct tls13 *tls13, struct slice plaintext, struct buffer *out);
bool tls13_seal_alert(struct tls13 *tls13, int alert, struct buffer *out);
