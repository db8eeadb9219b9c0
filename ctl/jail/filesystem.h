/* The file system as the command sees it: the caller's, but for the files that steer its name
 * lookups and its trust, and for what ctl/jail/protected_paths.h keeps from it. */
#pragma once

#include "ctl/client_setup/trust_files.h"
#include "ctl/jail/nssdb.h"
#include "ctl/run/options.h"

#define JAIL_TRUST_NAME "egress"
#define JAIL_TRUST_FOLDER "/run/" JAIL_TRUST_NAME

/* What makes the command trust the CA. A zeroed one is empty. */
struct jail_trust {
    struct trust_files files;
    struct nssdb nssdb;
};

/* Builds it in this process's mount namespace, which must be new, and enters the setup's working
 * directory. */
bool filesystem_build(const struct run_options *options, const struct jail_trust *trust,
                      struct diag *diag);
