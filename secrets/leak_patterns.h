/* The formats of credentials that leak scanning knows, compiled from the lines of a leak-patterns
 * file: NAME HOSTS REGEX. A set never changes, so threads may share it. */
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdatomic.h>

#include "common/store/state.h"
#include "rules/host_pattern.h"
#include "secrets/multi_search.h"

/* Among the package's data, and for the user's additions in the state directory. */
#define FORMATS_FILE "leak-patterns.txt"

enum {
    FORMATS_MAX = 256,
    FORMATS_FILE_MAX = 128 << 10,
    FORMAT_NAME_MAX = 40,
    FORMAT_HOSTS_MAX = 8,
    FORMAT_LOOKBEHIND_MAX = 32,
};

struct format {
    char name[FORMAT_NAME_MAX + 1];
    struct pattern *hosts[FORMAT_HOSTS_MAX]; /* its own service, to which it is no leak */
    size_t host_count;
    pcre2_code *code;
    bool anchored; /* it is tried only where its opening stands */
};

struct formats {
    struct format *list;
    size_t count;
    struct needles openings; /* the fixed text with which matches start; owners index `list` */
    atomic_size_t holders;
    atomic_bool prepared;
};

/* Appends the package's patterns and then the user's, checked, as text for formats_compile(). */
bool formats_read(const struct state *state, struct buffer *out, struct diag *diag);

/* The diagnostic names the line. */
struct formats *formats_compile(struct slice text, struct diag *diag);
/* Readies the set for matching, and keeps it alive until one more formats_free(). Both accept
 * NULL. */
struct formats *formats_hold(const struct formats *formats);
void formats_free(struct formats *formats);

bool format_belongs_to(const struct format *format, const struct host *host, uint16_t port);
