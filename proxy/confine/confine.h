/* What each of the daemon's processes gives up, for good, before it reads a stranger's bytes. A
 * layer that the kernel lacks is left out, and `egressctl status` shows which are there. One that
 * it has, and that fails, is an error. */
#pragma once

#include <jansson.h>

#include "common/diag.h"

enum role {
    ROLE_SUPERVISOR, /* cannot run or trace a program */
    ROLE_PROXY,      /* can use the network and the descriptors that it is given, and no file */
    ROLE_SIGNER,     /* can only answer on the sockets that it has */
    ROLE_LAUNCHER,   /* has no privilege, and may do all else */
};

/* For LAYER_FAILED, errno tells why. */
enum layer_result { LAYER_HOLDS, LAYER_ABSENT, LAYER_FAILED };

/* Empties the bounding set. Only root can, so this comes before a change of user; for the others,
 * no-new-privs does as much. */
void confine_bound_capabilities(void);

/* Applies every layer to the calling thread, and to the threads and children that it starts.
 * After a failure the process must not serve. */
bool confine(enum role role, struct diag *diag) __attribute__((warn_unused_result));

/* The names of the layers that hold in this process, as a JSON list. */
json_t *confine_layers(void);

/* The two layers that depend on the role. */
enum layer_result confine_calls(enum role role);
enum layer_result confine_files(enum role role);

/* True in a build with a sanitizer or with coverage. Their run-time libraries need more: to read
 * /proc and the libraries, to trace the process's own threads, to write beside the program. */
bool confine_is_instrumented(void);
