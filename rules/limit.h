/* The limits of a policy: what each one caps, for which hosts, and over which window.
 *
 *     "limits": {"upload": "10MB", "scoped": [{"host": "a.test", "per": "day", "requests": 100}]}
 */
#pragma once

#include <jansson.h>

#include "common/reason.h"
#include "common/store/usage_file.h"
#include "rules/host_pattern.h"

#define LIMIT_NONE UINT64_MAX
/* Far more than any machine will move, and small enough that sums and JSON integers hold it. */
#define LIMIT_LARGEST (UINT64_C(1) << 60)

enum { LIMIT_SCOPES_MAX = 64, LIMIT_TEXT_SIZE = 32 };

enum limit_kind {
    LIMIT_BYTES,
    LIMIT_UPLOAD,
    LIMIT_DOWNLOAD,
    LIMIT_REQUESTS,
    LIMIT_DURATION, /* milliseconds */
    LIMIT_TOKENS,
    LIMIT_COST,        /* NANO_DOLLARS */
    LIMIT_CONNECTIONS, /* requests and tunnels at one time */
    LIMIT_RATE,        /* bytes a second */
    LIMIT_KINDS,
};

/* These bind only requests to models. */
static inline bool limit_is_on_models(enum limit_kind kind)
{
    return kind == LIMIT_TOKENS || kind == LIMIT_COST;
}

enum limit_window { WINDOW_NONE, WINDOW_HOUR, WINDOW_DAY };

/* The limits that share a host pattern and a window, and so share their counters. */
struct limit_scope {
    struct pattern *host; /* NULL for the whole sandbox */
    enum limit_window window;
    uint64_t key;               /* names its counters; 0 for the whole sandbox without a window */
    uint64_t caps[LIMIT_KINDS]; /* LIMIT_NONE where there is none */
};

/* No two scopes have one key, and each has some cap. */
struct limit_set {
    struct limit_scope *scopes;
    size_t count;
};

/* Reads the value of a policy's "limits" key, which may be NULL for none. The diagnostic names
 * the key at fault. */
struct limit_set *limit_set_compile(const json_t *limits, struct diag *diag);
/* Harmless on NULL. */
void limit_set_free(struct limit_set *set);
/* NULL if there is no such scope. */
const struct limit_scope *limit_set_find(const struct limit_set *set, uint64_t key);

/* Whether a limit on tokens or cost covers the destination. */
bool limit_set_meters(const struct limit_set *set, const struct host *host, uint16_t port);

/* Sets one cap, or lifts it if `cap` is LIMIT_NONE. `host` may be NULL. */
void limit_set_put(struct limit_set *set, const struct pattern *host, enum limit_window window,
                   enum limit_kind kind, uint64_t cap);
/* The value for "limits". Caps are spelled as people type them, or else are plain numbers. */
json_t *limit_set_to_json(const struct limit_set *set, bool spelled);

uint64_t limit_scope_key(const struct pattern *host, enum limit_window window);

/* `address` may be NULL. */
bool limit_scope_covers(const struct limit_scope *scope, const struct host *host,
                        const struct address *address, uint16_t port);

/* A limit under which `wanted` more does not fit. */
struct shortfall {
    const struct limit_scope *scope;
    enum limit_kind kind;
    const char *owner; /* the sandbox whose limit it is */
    bool inherited;
    uint64_t used, wanted;
};

/* Sets the refusal, with a fix that raises the limit. Returns false. */
bool limit_explain(const struct shortfall *shortfall, struct refusal *refusal);

/* The name of its key and of its flag. */
const char *limit_kind_name(enum limit_kind kind);
/* How much of this kind `usage` holds; 0 for the kinds that it does not count. */
uint64_t limit_used(enum limit_kind kind, struct usage usage);
/* The same from a scope's tally, which may be NULL, and for a duration too. A window that is over
 * counts as unused. */
uint64_t limit_used_at(enum limit_kind kind, const struct limit_scope *scope,
                       const struct tally *tally, int64_t now_ms);

/* Fails if a value of "limits" has a unit that could be bits or bytes. Such a unit is refused
 * wherever a limit is set, but is bytes in a policy that is stored already. */
bool limits_check_units(const json_t *limits, struct diag *diag);

/* "none" gives LIMIT_NONE. */
bool limit_parse(enum limit_kind kind, struct slice text, uint64_t *cap, struct diag *diag);
/* Exact: limit_parse() gives the same number back. */
const char *limit_format(enum limit_kind kind, uint64_t cap, char text[LIMIT_TEXT_SIZE]);

/* As a number of JSON: dollars for a cost. */
json_t *limit_amount_to_json(enum limit_kind kind, uint64_t amount);

/* "hour" or "day"; "" for WINDOW_NONE. */
const char *limit_window_name(enum limit_window window);
bool limit_window_parse(struct slice text, enum limit_window *window, struct diag *diag);
/* 0 for WINDOW_NONE. */
int64_t limit_window_ms(enum limit_window window);
