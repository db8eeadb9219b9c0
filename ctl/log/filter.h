/* Which records a command is about, and the flags that say so. A zeroed filter takes all. */
#pragma once

#include "ctl/cli/command.h"
#include "ctl/log/reader.h"
#include "rules/host_pattern.h"

struct filter {
    const char *sandbox;              /* with those that extend it ... */
    bool own_only;                    /* ... or only with the runs made from it */
    const char *instance;             /* one life of a name, or "all" */
    const struct argument *arguments; /* among which are the labels that a record must have */
    size_t argument_count;
    int64_t since_ms, until_ms; /* both inclusive; 0 for no bound */
    struct pattern *host;       /* owned */
    const char *program;        /* a glob for its path or its name; or NULL */
    bool blocked;               /* only what was refused, or would have been */
    unsigned events;            /* a bit for each that is wanted; 0 for all */
};

extern const struct flag filter_flags[];

/* `sandbox` is the operand that names one, or NULL. Free the filter whatever the result. */
bool filter_parse(struct filter *filter, const struct invocation *invocation, const char *sandbox,
                  struct diag *diag);
/* The same for a command about the sandbox's own policy, which its children's traffic is not. */
bool filter_parse_own(struct filter *filter, const struct invocation *invocation,
                      const char *sandbox, struct diag *diag);
void filter_free(struct filter *filter);

/* A moment as people type it: a duration before now, or an RFC 3339 time. */
bool filter_parse_moment(const char *text, int64_t *time_ms, struct diag *diag);

bool filter_accepts(const struct filter *filter, const struct log_entry *entry);
/* Whether a rule of a `change` record is about the filter's hosts. */
bool filter_accepts_rule(const struct filter *filter, const json_t *rule);

/* Opens the log for this filter, and warns if the daemon's records go elsewhere. */
struct reader *filter_open_log(const struct filter *filter, const struct state *state,
                               struct diag *diag);

/* Gives `visit` every record that the filter accepts, with a progress line on a terminal. */
bool filter_scan(const struct filter *filter, const struct state *state,
                 void (*visit)(void *context, const struct log_entry *entry), void *context,
                 struct diag *diag);

/* The same, but if a sandbox is named, and no instance or label, calls `start_over` whenever the
 * records so far turn out to be from an earlier life of that name, whose instance it is given. */
bool filter_scan_last_life(const struct filter *filter, const struct state *state,
                           void (*visit)(void *context, const struct log_entry *entry),
                           void (*start_over)(void *context, const char *instance), void *context,
                           struct diag *diag);

/* For when nothing matched: fails if the filter's sandbox neither exists nor has any record. */
bool filter_check_sandbox(const struct filter *filter, const struct state *state,
                          struct diag *diag);
