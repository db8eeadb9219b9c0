/* What a jail is to be, as the flags of `egressctl run` and the caller's surroundings decide it. */
#pragma once

#include "ctl/cli/command.h"
#include "ctl/jail/paths.h"

/* The statuses of `run` itself, as timeout(1) and the shell use them. */
enum {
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

/* Owns its members, but for `command`. */
struct run_options {
    char **command;
    char *directory;
    struct identity user;
    struct paths state_directories; /* hidden if they exist */
    struct paths hidden, read_only, allowed_sockets;
    struct paths host_sockets; /* to be covered one by one, where Landlock cannot refuse them all */
    int64_t duration_ms;       /* or -1 */
    bool proxy_variables, nested_mounts;
    bool landlock; /* it keeps the command from the host's sockets */
};

extern const struct flag run_flags[];

/* Call run_options_free() even if it fails. */
bool run_options_read(struct run_options *options, const struct invocation *invocation,
                      struct diag *diag);
void run_options_free(struct run_options *options);

/* The command's $HOME, or NULL. */
const char *run_options_home(const struct run_options *options);
