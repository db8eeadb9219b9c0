/* Builds the file system that the command sees: completes the plan of its mounts with the files
 * that steer its name lookups and its trust and with what is kept from it, and carries the plan
 * out. */
#pragma once

#include "ctl/client_setup/trust_files.h"
#include "ctl/jail/mount_plan.h"
#include "ctl/jail/nssdb.h"
#include "ctl/run/options.h"

#define JAIL_TRUST_FOLDER "/run/egress"

/* What makes the command trust the CA. A zeroed one is empty. */
struct jail_trust {
    struct trust_files files;
    struct nssdb nssdb;
};

/* What is decided before the jail's first process is made. */
struct jail_files {
    struct mount_plan plan;
    struct paths private_files; /* for root's command; see ctl/jail/private_files.h */
    char *directory;            /* where the command starts */
    int stage_socket; /* gets a message with the descriptor of the stage, which so outlasts the jail
                       */
};

/* Builds it in this process's mount namespace, which must be new, and enters the directory. */
bool filesystem_build(struct jail_files *files, const struct run_options *options,
                      const struct jail_trust *trust, struct diag *diag);
