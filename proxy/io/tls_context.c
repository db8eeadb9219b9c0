#include "proxy/io/tls_context.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdlib.h>

#include "certs/certificate.h"
#include "certs/trust_bundle.h"
#include "common/store/file.h"
#include "proxy/io/tls13_records.h"
#include "proxy/io/trusted_roots.h"

enum { RENEGOTIATIONS_MAX = 8 };

struct tls {
    SSL_CTX *front, *origin;
};

/* In the wire format of RFC 7301. */
static const char *const protocol_lists[] = {
    [ALPN_NONE] = "",
    [ALPN_HTTP1] = "\x08http/1.1",
    [ALPN_H2] = "\x02h2",
    [ALPN_EITHER] = "\x02h2\x08http/1.1",
};

static SSL_CTX *new_context(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);

    if (!context)
        return NULL;
    if (SSL_CTX_get_min_proto_version(context) < TLS1_2_VERSION)
        SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    tls13_prepare_context(context);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_ciphersuites(
        context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
    /* Some systems put P-384 first, which costs milliseconds. OpenSSL 3.5 has the hybrid. */
    if (!SSL_CTX_set1_groups_list(context, "*X25519MLKEM768/*X25519:P-256:P-384:P-521"))
        SSL_CTX_set1_groups_list(context, "X25519:P-256:P-384:P-521");
    ERR_clear_error();
    return context;
}

static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *length,
                           const unsigned char *offered, unsigned offered_length, void *unused)
{
    const char *ours = SSL_get_app_data(ssl);

    (void)unused;
    if (!*ours || SSL_select_next_proto((unsigned char **)chosen, length,
                                        (const unsigned char *)ours, (unsigned)strlen(ours),
                                        offered, offered_length) != OPENSSL_NPN_NEGOTIATED)
        return SSL_TLSEXT_ERR_NOACK;
    return SSL_TLSEXT_ERR_OK;
}

/* Clients get no sessions: tickets cost every handshake, few tools use them, and they would be
 * state that sandboxes share. */
static void set_up_front(SSL_CTX *context)
{
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_CIPHER_SERVER_PREFERENCE |
                                     SSL_OP_PRIORITIZE_CHACHA);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
}

static int keep_session(SSL *ssl, SSL_SESSION *session)
{
    SSL_SESSION **slot = SSL_get_app_data(ssl);

    if (!slot)
        return 0;
    SSL_SESSION_free(*slot);
    *slot = session;
    return 1;
}

bool tls_trust_file(SSL_CTX *context, const char *path, struct diag *diag)
{
    STACK_OF(X509) *roots = must(sk_X509_new_null());
    struct buffer text = {0};
    bool ok =
        file_read(AT_FDCWD, path, BUNDLE_MAX_BYTES, &text, diag) &&
        certificates_parse(buffer_slice(&text), roots, diag) &&
        (sk_X509_num(roots) > 0 || diag_set(diag, "it holds no certificate in PEM or DER form"));

    for (int i = 0; ok && i < sk_X509_num(roots); i++)
        ok = X509_STORE_add_cert(SSL_CTX_get_cert_store(context), sk_X509_value(roots, i)) ||
             diag_openssl(diag, "cannot keep a certificate");
    certificates_free(roots);
    key_buffer_free(&text);
    return ok || diag_prefix(diag, "cannot read the trusted roots in %s", path);
}

/* Both count, as for any client of OpenSSL: a container often has a root in its bundle alone. */
static void load_system_roots(SSL_CTX *context)
{
    const char *folders = getenv(X509_get_default_cert_dir_env());
    const char *file = getenv(X509_get_default_cert_file_env());
    X509_STORE *store = SSL_CTX_get_cert_store(context);

    trusted_roots_add_folders(store, folders ? folders : X509_get_default_cert_dir());
    trusted_roots_add_bundle(store, file ? file : X509_get_default_cert_file());
    ERR_clear_error();
}

void tls_trust_system(SSL_CTX *context)
{
    X509_VERIFY_PARAM *checks = SSL_CTX_get0_param(context);

    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    /* Whatever the user named as trusted is an anchor, be it a root or not. */
    X509_VERIFY_PARAM_set_flags(checks, X509_V_FLAG_PARTIAL_CHAIN);
    /* A name counts only among the alternative names (RFC 9525 section 2). */
    X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS |
                                                X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    load_system_roots(context);
}

static void set_up_origin(SSL_CTX *context)
{
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL |
                                                SSL_SESS_CACHE_NO_AUTO_CLEAR);
    SSL_CTX_sess_set_new_cb(context, keep_session);
    tls_trust_system(context);
}

struct tls *tls_new(char *const *root_files, size_t root_file_count, struct diag *diag)
{
    struct tls *tls = xcalloc(1, sizeof(*tls));

    tls->front = new_context(TLS_server_method());
    tls->origin = new_context(TLS_client_method());
    if (!tls->front || !tls->origin) {
        diag_set(diag, "OpenSSL cannot set up TLS; check its configuration file");
        goto failed;
    }
    set_up_front(tls->front);
    set_up_origin(tls->origin);
    for (size_t i = 0; i < root_file_count; i++)
        if (!tls_trust_file(tls->origin, root_files[i], diag))
            goto failed;
    return tls;
failed:
    tls_free(tls);
    return NULL;
}

void tls_free(struct tls *tls)
{
    SSL_CTX_free(tls->front);
    SSL_CTX_free(tls->origin);
    free(tls);
}

SSL *tls_accept(const struct tls *tls, enum alpn protocol)
{
    SSL *ssl = must(SSL_new(tls->front));

    SSL_set_app_data(ssl, (char *)protocol_lists[protocol]);
    SSL_set_accept_state(ssl);
    return ssl;
}

/* OpenSSL matches no wildcard if the name has an underscore. Other clients do, so the one wildcard
 * that covers the name is expected as well, letter for letter. */
static void expect_wildcard(X509_VERIFY_PARAM *checks, const struct host *host)
{
    const char *domain = strchr(host->text, '.');
    char wildcard[sizeof(host->text) + 1];

    if (!strchr(host->text, '_') || !domain || !strchr(domain + 1, '.'))
        return;
    snprintf(wildcard, sizeof(wildcard), "*%s", domain);
    X509_VERIFY_PARAM_add1_host(checks, wildcard, 0);
}

SSL *tls_connect(const struct tls *tls, const struct host *host, enum alpn offer,
                 SSL_SESSION **session)
{
    SSL *ssl = must(SSL_new(tls->origin));
    X509_VERIFY_PARAM *checks = SSL_get0_param(ssl);
    const char *protocols = protocol_lists[offer];
    bool named = host_is_address(host)
                     ? X509_VERIFY_PARAM_set1_ip_asc(checks, host->text)
                     : X509_VERIFY_PARAM_set1_host(checks, host->text, host->length) &&
                           SSL_set_tlsext_host_name(ssl, host->text);

    /* These fail only for want of memory, and without them any certificate would do. */
    must(named ? ssl : NULL);
    expect_wildcard(checks, host);
    if (*protocols)
        SSL_set_alpn_protos(ssl, (const unsigned char *)protocols, (unsigned)strlen(protocols));
    if (session && *session && SSL_SESSION_is_resumable(*session))
        SSL_set_session(ssl, *session);
    SSL_set_app_data(ssl, session);
    SSL_set_connect_state(ssl);
    return ssl;
}

void tls_stop_keeping_sessions(SSL *ssl)
{
    SSL_set_app_data(ssl, NULL);
}

void tls_allow_renegotiation(SSL *ssl)
{
    SSL_clear_options(ssl, SSL_OP_NO_RENEGOTIATION);
}

void tls_limit_renegotiation(SSL *ssl)
{
    if (SSL_total_renegotiations(ssl) >= RENEGOTIATIONS_MAX)
        SSL_set_options(ssl, SSL_OP_NO_RENEGOTIATION);
}

bool tls_chose_h2(const SSL *ssl)
{
    const unsigned char *chosen;
    unsigned length;

    SSL_get0_alpn_selected(ssl, &chosen, &length);
    return slice_equals((struct slice){(const char *)chosen, length}, SLICE("h2"));
}

static bool lacks_alternative_names(const SSL *ssl)
{
    const X509 *leaf = sk_X509_value(SSL_get_peer_cert_chain(ssl), 0);

    return leaf && X509_get_ext_by_NID(leaf, NID_subject_alt_name, -1) < 0;
}

static const char *cure_for(const SSL *ssl, long result)
{
    switch (result) {
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
        return "; if you trust its issuer, start egressd with --upstream-ca FILE";
    case X509_V_ERR_HOSTNAME_MISMATCH:
        return lacks_alternative_names(ssl)
                   ? "; it has only a common name, so reissue it with the host as a subject "
                     "alternative name, or use bypass-host"
                   : "";
    default:
        return "";
    }
}

const char *tls_certificate_problem(const SSL *ssl, char text[TLS_PROBLEM_SIZE])
{
    long result = SSL_get_verify_result(ssl);

    if (result == X509_V_OK)
        return NULL;
    snprintf(text, TLS_PROBLEM_SIZE, "%s%s", X509_verify_cert_error_string(result),
             cure_for(ssl, result));
    return text;
}

bool tls_error_is_distrust(int reason)
{
    return reason == SSL_R_TLSV1_ALERT_UNKNOWN_CA || reason == SSL_R_SSLV3_ALERT_BAD_CERTIFICATE ||
           reason == SSL_R_SSLV3_ALERT_CERTIFICATE_UNKNOWN ||
           reason == SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED ||
           reason == SSL_R_SSLV3_ALERT_UNSUPPORTED_CERTIFICATE ||
           reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR;
}

bool tls_error_is_mismatch(int reason)
{
    switch (reason) {
    case SSL_R_UNSAFE_LEGACY_RENEGOTIATION_DISABLED:
    case SSL_R_UNSUPPORTED_PROTOCOL:
    case SSL_R_DH_KEY_TOO_SMALL:
    case SSL_R_WRONG_SIGNATURE_TYPE:
    case SSL_R_WRONG_CURVE:
    case SSL_R_TLSV1_ALERT_PROTOCOL_VERSION:
    case SSL_R_TLSV1_ALERT_INSUFFICIENT_SECURITY:
    case SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE:
    case SSL_R_SSLV3_ALERT_BAD_CERTIFICATE:
    case SSL_R_TLSV13_ALERT_CERTIFICATE_REQUIRED:
        return true;
    default:
        return false;
    }
}
