/* How TLS is set up towards clients and towards origins. One for the process, safe from any
 * thread. */
#pragma once

#include <openssl/ssl.h>

#include "common/net/host.h"

struct tls;

enum alpn { ALPN_NONE, ALPN_HTTP1, ALPN_H2, ALPN_EITHER };

/* Origins are verified against the system's roots and those in these files. */
struct tls *tls_new(char *const *root_files, size_t root_file_count, struct diag *diag);
void tls_free(struct tls *tls);

/* The same trust, for a context of another library: the system's roots, and then each file. */
void tls_trust_system(SSL_CTX *context);
bool tls_trust_file(SSL_CTX *context, const char *path, struct diag *diag);

/* The server's side of a handshake, still without a certificate, which will choose `protocol`. */
SSL *tls_accept(const struct tls *tls, enum alpn protocol);

/* The client's side, which accepts only a certificate for `host`. If `session` is given, it resumes
 * the one there and leaves the newest there, for as long as the handshake or any read goes on. */
SSL *tls_connect(const struct tls *tls, const struct host *host, enum alpn offer,
                 SSL_SESSION **session);

void tls_stop_keeping_sessions(SSL *ssl);

/* Lets a TLS 1.2 server renegotiate, as some do to ask for a certificate that they can do without.
 * The second is called after each read, and ends that after a few times. */
void tls_allow_renegotiation(SSL *ssl);
void tls_limit_renegotiation(SSL *ssl);

bool tls_chose_h2(const SSL *ssl);

enum { TLS_PROBLEM_SIZE = 224 };

/* Why the peer's certificate was refused, with any cure, in `text`; NULL if it was not. */
const char *tls_certificate_problem(const SSL *ssl, char text[TLS_PROBLEM_SIZE]);

/* True if this SSL_R_ reason is an alert by which a peer says that it distrusts our certificate. */
bool tls_error_is_distrust(int reason);
/* True if it means that a server wants TLS of a kind that we do not speak, or a certificate. */
bool tls_error_is_mismatch(int reason);
