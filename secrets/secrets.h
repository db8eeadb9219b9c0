/* A sandbox's secrets, compiled from the text of secrets/SANDBOX.json:
 *
 *     {"version": 1, "secrets": {NAME: {"value", "placeholder", "hosts": [...], "require"}}}
 *
 * "own_only" is written only where it is true, since 0.1.0 refuses a file that has it. A run's are
 * marked "borrowed" if it takes them from the store and "of_run" if not, and may have
 * "other_credentials".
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
};

struct secret {
    const char *name;
    struct slice value, placeholder;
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
    struct multi_search encodings; /* of every value; their owners index `list` */
    json_t *document;              /* which holds the texts */
    atomic_size_t holders;
};

struct secrets *secrets_compile(struct slice text, struct diag *diag);
/* Keeps the set alive until one more secrets_free(): a response must go on being masked after the
 * value that its request carried has been replaced. Both accept NULL. */
struct secrets *secrets_hold(const struct secrets *secrets);
void secrets_free(struct secrets *secrets);

/* Chooses those that are bound to this destination. `secrets` may be NULL. */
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

/* The checks that secrets_compile() makes, for whoever writes the file. */
bool secret_check_name(const char *name, struct diag *diag);
bool secret_check_value(struct slice value, struct diag *diag);
struct pattern *secret_parse_host(struct slice text, struct diag *diag);
