/* What a run is to be, as its flags, the files that stand for flags (ctl/run/run_file.h) and the
 * caller's surroundings decide it. */
#pragma once

#include "ctl/cli/command.h"
#include "ctl/jail/paths.h"
#include "ctl/run/ports.h"
#include "ctl/run/run_file.h"

/* The statuses of `run` itself, as timeout(1) and the shell use them. */
enum {
    EXIT_BLOCKED = 123,
    EXIT_TIMED_OUT = 124,
    EXIT_CANNOT_EXECUTE = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNAL_BASE = 128,
};

/* Whom the command runs as. */
struct identity {
    uid_t uid;
    gid_t gid;
    char *name, *home, *shell; /* NULL if the user database has no entry */
    gid_t *groups;             /* only with --user */
    size_t group_count;
    bool switched; /* by --user */
};

/* Owns its members, but for `agent`, `command` and the texts of `flags`. */
struct run_options {
    struct invocation flags; /* the files' and then the command line's: the last use wins */
    json_t *policy;          /* of the run's own sandbox */
    struct run_ports ports;
    const char *agent; /* its name, or NULL */
    char **command;
    char *directory;
    struct identity user;
    struct paths state_directories; /* hidden if they exist */
    struct paths hidden, read_only, writable, allowed_sockets;
    struct paths daemon_files; /* read-only wherever they show */
    struct paths host_sockets; /* to be covered one by one, where Landlock cannot refuse them all */
    int64_t duration_ms;       /* or -1 */
    bool proxy_variables, nested_mounts;
    bool quiet, fail_on_block, stop_at_limit;
    bool landlock; /* it keeps the command from the host's sockets */
};

extern const struct flag run_flags[];

/* `files` ends with NULL; a later one wins over an earlier. Prints errors, and returns an exit
 * status. Call run_options_free() even if it fails. */
int run_options_read(struct run_options *options, const struct invocation *invocation,
                     const struct run_file *const *files);
/* The part of that which looks at nothing but the flags and the policies. */
int run_options_read_flags(struct run_options *options, const struct invocation *invocation,
                           const struct run_file *const *files);
void run_options_free(struct run_options *options);

/* The command's $HOME, or NULL. */
const char *run_options_home(const struct run_options *options);

/* Prints why, and returns the status to exit with. */
int run_not_started(const char *why);
