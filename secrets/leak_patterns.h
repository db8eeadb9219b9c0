/* The shapes of credentials, compiled from the lines of a leak-patterns file: NAME HOSTS REGEX. The
 * scan, placeholders and the environment of a run all go by them. A set never changes, so threads
 * may share it. */
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdatomic.h>

#include "common/store/state.h"
#include "rules/host_pattern.h"
#include "secrets/multi_search.h"

/* Among the package's data, and for the user's additions in the state directory. */
#define LEAK_PATTERNS_FILE "leak-patterns.txt"

enum {
    LEAK_PATTERNS_MAX = 512,
    LEAK_PATTERNS_FILE_MAX = 128 << 10,
    FORMAT_NAME_MAX = 40,
    FORMAT_HOSTS_MAX = 8,
    FORMAT_LOOKBEHIND_MAX = 32,
};

struct leak_pattern {
    char name[FORMAT_NAME_MAX + 1];
    struct pattern *hosts[FORMAT_HOSTS_MAX]; /* its own service, to which it is no leak */
    size_t host_count;
    pcre2_code *code;
    bool anchored; /* it is tried only where its opening stands */
};

struct leak_patterns {
    struct leak_pattern *list;
    size_t count;
    struct multi_search openings; /* the fixed text with which matches start; owners index `list` */
    struct buffer prefixes;       /* how services start their tokens; a comma ends each */
    atomic_size_t holders;
    atomic_bool prepared;
};

/* Appends the package's patterns and then the user's, checked, as text for leak_patterns_compile().
 */
bool leak_patterns_read(const struct state *state, struct buffer *out, struct diag *diag);

/* The diagnostic names the line. */
struct leak_patterns *leak_patterns_compile(struct slice text, struct diag *diag);
/* Readies the set for matching, and keeps it alive until one more leak_patterns_free(). Both accept
 * NULL. */
struct leak_patterns *leak_patterns_hold(const struct leak_patterns *leak_patterns);
void leak_patterns_free(struct leak_patterns *leak_patterns);

bool leak_pattern_belongs_to(const struct leak_pattern *format, const struct host *host,
                             uint16_t port);

/* The package's patterns as they were at the build. They last as long as the process. */
const struct leak_patterns *leak_patterns_built_in(void);
/* The longest start of `value` that only says which service issued it; perhaps empty. */
struct slice leak_patterns_prefix(const struct leak_patterns *leak_patterns, struct slice value);
/* Whether any pattern matches somewhere in a whole text. For streams, see secrets/scanner.h. */
bool leak_patterns_occur_in(const struct leak_patterns *leak_patterns, struct slice text);
