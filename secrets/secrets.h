/* A sandbox's secrets, compiled from the text of secrets/SANDBOX.json:
 *
 *     {"version": 1, "secrets": {NAME: {"value", "placeholder", "hosts": [...], "require"}}}
 *
 * "own_only" is written only where it is true, since 0.1.0 refuses a file that has it. A run's are
 * marked "borrowed" if it takes them from the store and "of_run" if not, and may have
 * "other_credentials". 0.1.0 refuses these keys too:
 *
 *     "in_query"                    a parameter's name
 *     "command", "ttl_ms", "set"    in place of "value"; the last is when it was set
 *     "oauth", "refresh_placeholder"   likewise; the first is the token URL
 *     "aws"                         {"key_id", "session_token"}, or {} beside a command
 *
 * Where the file has no value, the supervisor adds "current": {"value", "previous"}, with "expires"
 * for a command, "key_id" and "session_token" for AWS, and "refresh_token", "account", "answer" and
 * "stored" for a login.
 *
 * A set never changes, so threads may share it. No diagnostic quotes a value. */
#pragma once

#include <jansson.h>
#include <stdatomic.h>

#include "rules/host_pattern.h"
#include "secrets/multi_search.h"

enum {
    SECRETS_VERSION = 1,
    SECRETS_MAX = 64, /* so that a uint64_t can choose among them, bit i for list[i] */
    SECRETS_FILE_MAX = 2 << 20,
    SECRET_NAME_MAX = 128,
    SECRET_HOSTS_MAX = 32,
    SECRET_SHORTEST = 4,
    SECRET_LONGEST = 8192,
    SECRET_RENEWAL_AHEAD_MS = 250, /* so that a value outlasts its request's other stages */
    SECRET_TTL_SHORTEST_MS = 1000,
    SECRET_TTL_LONGEST_MS = 7 * 24 * 3600 * 1000,
};

enum secret_kind { SECRET_KEY, SECRET_LOGIN, SECRET_AWS };

struct secret_login {
    struct slice url, path;
    struct pattern *host; /* of the token URL */
    struct slice refresh_token, refresh_placeholder;
    struct slice account; /* empty unless the service named one */
    const json_t *answer; /* the token URL's latest, with placeholders; NULL if it was a form */
    int64_t stored_ms;
};

struct secret {
    const char *name;
    enum secret_kind kind;
    /* The value is empty before a login or a command has given one. For AWS it is the secret key,
     * and the placeholder stands for the key's id. */
    struct slice value, placeholder;
    struct slice previous;  /* the value before, which may still work and so is masked too */
    struct slice parameter; /* of --in-query */
    const char *command;    /* or NULL */
    int64_t expires_ms;     /* for a command's value, by clock_boot_ms() */
    struct secret_login login;
    struct {
        struct slice key_id, session_token;
    } aws;
    struct pattern *hosts[SECRET_HOSTS_MAX];
    size_t host_count;
    bool own_only;       /* its hosts take no other credentials */
    bool required;       /* nor a request without it */
    bool lifts_own_only; /* `run --other-credentials`: whatever other secrets of those hosts say */
    bool borrowed, of_run;
};

struct secrets {
    struct secret *list;
    size_t count;
    uint64_t logins, commands, aws, in_query; /* each chooses those of its kind */
    struct multi_search encodings;            /* of every value; their owners index `list` */
    json_t *document;                         /* which holds the texts */
    atomic_size_t holders;
};

struct secrets *secrets_compile(struct slice text, struct diag *diag);
/* Keeps the set alive until one more secrets_free(): a response must go on being masked after the
 * value that its request carried has been replaced. Both accept NULL. */
struct secrets *secrets_hold(const struct secrets *secrets);
void secrets_free(struct secrets *secrets);

/* Chooses those that this destination may receive. `secrets` may be NULL. */
uint64_t secrets_sent_to(const struct secrets *secrets, const struct host *host, uint16_t port);
/* Those, and the logins whose token URL it has: all that it may know. */
uint64_t secrets_for(const struct secrets *secrets, const struct host *host, uint16_t port);

/* The length of the longest end of `text` that may be the start of a chosen secret. */
size_t secrets_overhang(const struct secrets *secrets, uint64_t chosen, struct slice text);
/* The next spelling of a chosen secret; see multi_search_next(). */
const struct search_string *secrets_search(const struct secrets *secrets, uint64_t chosen,
                                           struct search *search);

static inline bool secret_is_chosen(uint64_t chosen, size_t index)
{
    return chosen >> index & 1;
}

/* It has a value, which has not expired. */
bool secret_is_usable(const struct secret *secret);

/* The checks that secrets_compile() makes, for whoever writes the file. */
bool secret_check_name(const char *name, struct diag *diag);
bool secret_check_value(struct slice value, struct diag *diag);
struct pattern *secret_parse_host(struct slice text, struct diag *diag);
bool secret_check_current(const json_t *current, struct diag *diag);
bool secret_check_parameter(struct slice name, struct diag *diag);
/* Sets `url`, `path` and `host`, which the caller frees. */
bool secret_parse_token_url(struct slice url, struct secret_login *login, struct diag *diag);
