/* A certificate authority in memory: made afresh, or put together from someone's files. */
#pragma once

#include "certs/certificate.h"

enum { AUTHORITY_MAX_ISSUERS = 8, AUTHORITY_MAX_CHAIN_BYTES = 32 << 10 };

/* It owns its members. A zeroed one is empty, and may be freed. */
struct authority {
    X509 *certificate;
    EVP_PKEY *key;            /* NULL if only the public part was asked for */
    STACK_OF(X509) * issuers; /* those above it, nearest first, as far as they are known */
    STACK_OF(X509) * bridges; /* vouch for it in the name of the CAs that it replaced */
};

/* A new P-256 root, valid for ten years. */
bool authority_generate(struct authority *authority, struct diag *diag);

/* Picks the certificate of authority->key out of PEM or DER text, or the first if there is no key,
 * and then its issuers, in whatever order they stand. */
bool authority_parse_chain(struct authority *authority, struct slice text, struct diag *diag);

/* Whether clients could accept the leaves that it would sign now. */
bool authority_check(const struct authority *authority, struct diag *diag);
/* What is asked of a new one besides: that no common client refuses its leaves. One that is in use
 * already may well serve the clients that it has. Call it after authority_check(). */
bool authority_check_portable(const struct authority *authority, struct diag *diag);
/* Why some clients would refuse them all the same, or NULL. */
const char *authority_weakness(const struct authority *authority);

/* The time in which the certificate and all its issuers are valid, in seconds since the epoch. */
void authority_period(const struct authority *authority, int64_t *start, int64_t *end);

/* When clients that trust `anchors` stop accepting its leaves, likewise; 0 if they never do. */
int64_t authority_trusted_until(const struct authority *authority, const STACK_OF(X509) * anchors);

/* Appends, as DER, the certificates that a server sends after its leaf. */
void authority_chain(const struct authority *authority, struct buffer *out);

/* Has `old` certify `successor`, so that clients that trust only the old CA accept the new one. */
bool authority_bridge(struct authority *successor, const struct authority *old, struct diag *diag);

void authority_free(struct authority *authority);
