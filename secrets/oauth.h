/* What a client and a token URL say to each other (RFC 6749), in JSON or as a form. No diagnostic
 * quotes a token. */
#pragma once

#include "common/buffer.h"
#include "secrets/secrets.h"

enum { OAUTH_BODY_MAX = 64 * 1024 };

/* The login for whose token URL some server could take this one, or NULL. `secrets` may be NULL. */
const struct secret *oauth_find_login(const struct secrets *secrets, const struct host *host,
                                      uint16_t port, struct slice path);
/* True if a query has parameters that belong in the body. */
bool oauth_query_has_grant(struct slice query);

enum oauth_grant {
    GRANT_LOGIN,         /* a code, a device's code and the like */
    GRANT_OWN_REFRESH,   /* with the placeholder */
    GRANT_OTHER_REFRESH, /* with some other refresh token */
    GRANT_EXCHANGE,      /* RFC 8693: its answer is a further credential, and no login */
};

struct oauth_request {
    enum oauth_grant grant;
    bool is_json;
    struct slice refresh_token; /* where it stands in the body */
};

bool oauth_read_request(const struct secret *login, struct slice body,
                        struct oauth_request *request, struct diag *diag);
/* Appends the body of a GRANT_OWN_REFRESH, with the real token in it. */
void oauth_write_refresh(const struct secret *login, struct slice body,
                         const struct oauth_request *request, struct buffer *out);

/* Reads a successful answer, and appends it with placeholders. `*tokens` is then the login's new
 * "current" (see secrets.h), which the caller frees; or NULL if the answer only names an error. */
bool oauth_read_answer(const struct secret *login, struct slice body, bool is_refresh,
                       struct buffer *out, json_t **tokens, struct diag *diag);
