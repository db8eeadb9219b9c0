/* Every reason for which a flow is refused or ends badly. This one table feeds the answer to the
 * client, the log and the metrics. */
#pragma once

#include "common/fix.h"

/* Identifier, name, HTTP status, and the Proxy-Status error type of RFC 9209. */
#define REASONS(X)                                                                                 \
    X(NOT_ALLOWED, "not_allowed", 403, "http_request_denied")                                      \
    X(BLOCKED, "blocked", 403, "http_request_denied")                                              \
    X(PRIVATE_ADDRESS, "private_address", 403, "destination_ip_prohibited")                        \
    X(HOST_MISMATCH, "host_mismatch", 403, "http_request_denied")                                  \
    X(PROTOCOL_NOT_ALLOWED, "protocol_not_allowed", 403, "http_request_denied")                    \
    X(BUDGET_EXHAUSTED, "budget_exhausted", 403, "http_request_denied")                            \
    X(REVOKED, "revoked", 403, "http_request_denied")                                              \
    X(PAUSED, "paused", 403, "http_request_denied")                                                \
    X(UNKNOWN_CLIENT, "unknown_client", 403, "http_request_denied")                                \
    X(TOKEN_REQUIRED, "token_required", 407, "http_request_denied")                                \
    X(APPROVAL_DENIED, "approval_denied", 403, "http_request_denied")                              \
    X(APPROVAL_TIMEOUT, "approval_timeout", 403, "http_request_denied")                            \
    X(SECRET_REQUIRED, "secret_required", 403, "http_request_denied")                              \
    X(LEAK_DETECTED, "leak_detected", 403, "http_request_denied")                                  \
    X(UNREADABLE_REQUEST, "unreadable_request", 403, "http_request_denied")                        \
    X(PACKAGE_TOO_NEW, "package_too_new", 403, "http_request_denied")                              \
    X(PACKAGE_NOT_LOCKED, "package_not_locked", 403, "http_request_denied")                        \
    X(PROVIDER_TOOL, "provider_tool", 403, "http_request_denied")                                  \
    X(CANNOT_METER, "cannot_meter", 403, "http_request_denied")                                    \
    X(BAD_REQUEST, "bad_request", 400, "http_request_error")                                       \
    X(HEAD_TOO_LARGE, "head_too_large", 431, "http_request_error")                                 \
    X(DNS_FAILED, "dns_failed", 502, "dns_error")                                                  \
    X(CONNECT_FAILED, "connect_failed", 502, "destination_unavailable")                            \
    X(ORIGIN_CERTIFICATE, "origin_certificate", 502, "tls_certificate_error")                      \
    X(ORIGIN_CLOSED, "origin_closed", 502, "connection_terminated")                                \
    X(BAD_RESPONSE, "bad_response", 502, "http_protocol_error")                                    \
    X(CLIENT_REJECTED_CA, "client_rejected_ca", 400, "tls_alert_received")                         \
    X(CLIENT_CLOSED, "client_closed", 400, "http_request_error")                                   \
    X(TIMEOUT, "timeout", 504, "http_response_timeout")                                            \
    X(LOG_UNAVAILABLE, "log_unavailable", 503, "proxy_internal_error")                             \
    X(SIGNER_UNAVAILABLE, "signer_unavailable", 503, "proxy_internal_error")                       \
    X(SECRET_UNAVAILABLE, "secret_unavailable", 503, "proxy_internal_error")                       \
    X(OVERLOADED, "overloaded", 503, "connection_limit_reached")                                   \
    X(SHUTTING_DOWN, "shutting_down", 503, "proxy_internal_error")

#define REASON_ENUMERATOR(id, name, status, error) REASON_##id,
enum reason { REASON_NONE, REASONS(REASON_ENUMERATOR) REASON_COUNT };
#undef REASON_ENUMERATOR

/* "" for REASON_NONE. */
const char *reason_name(enum reason reason);
/* REASON_NONE if there is no such name. */
enum reason reason_from_name(struct slice name);

/* True if the proxy chose to refuse, false if something failed. */
bool reason_is_refusal(enum reason reason);

/* What HTTP and SOCKS5 can say of a failure beyond its reason. */
enum cause {
    CAUSE_NONE,
    CAUSE_CONNECTION_REFUSED,
    CAUSE_NETWORK_UNREACHABLE,
    CAUSE_HOST_UNREACHABLE,
    CAUSE_CONNECTION_TIMEOUT,
    CAUSE_DNS_TIMEOUT,
    CAUSE_TLS_FAILED,
    CAUSE_SLOW_CLIENT,
    CAUSE_UNPROCESSED, /* the origin did not act on the request, so the client may send it again */
};

/* For the errno of a failed connect(). */
enum cause cause_of_connect_error(int error);

/* A reason in words. The message is printable ASCII. */
struct refusal {
    enum reason reason;
    enum cause cause;
    char message[512]; /* "evil.test is not allowed" */
    struct fix fix;    /* set it after the message, with FIX_SET(), if a command would help */
};

/* Sets the reason and the message, made printable, and clears the cause and the fix. Returns false.
 */
bool refusal_set(struct refusal *refusal, enum reason reason, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The HTTP status, and the error type for Proxy-Status. */
unsigned refusal_status(const struct refusal *refusal);
const char *refusal_proxy_error(const struct refusal *refusal);
