/* A real worker and signer inside the fuzzer's process, in a network namespace that has nothing but
 * loopback. The caller turns the worker's loop, and stands in for the supervisor and the world. */
#pragma once

#include <openssl/ssl.h>

#include "proxy/core/worker.h"
#include "proxy/worker/threads.h"

struct rig {
    struct settings settings;
    struct workers *workers;
    struct worker *worker;
    int log;                  /* the supervisor's end of the worker's audit socket */
    int name_server;          /* where the worker would send a query */
    SSL_CTX *client, *origin; /* the origin's certificate is one that the worker trusts */
};

/* Must be called before the process has threads. `hosts` is the text of a hosts file, and
 * `origin_name` the name in the origin's certificate. */
void rig_open(struct rig *rig, struct slice hosts, const char *origin_name);

/* A non-blocking socket on every address of the namespace, listening if it is a stream. */
int rig_listen(int type, uint16_t port);
/* A connection to that port. */
int rig_connect(uint16_t port);

/* Acknowledges what the worker has logged, and calls `seen` for each record. True if it had any. */
bool rig_keep_log(struct rig *rig, void (*seen)(const struct record *record));

/* Captured connections from here on seem to have been on their way to `original`. */
void rig_redirect_from(const struct endpoint *original);

/* Moves the worker's steady clock on. The timers that are then due fire in its next turn. */
void rig_pass_hours(struct rig *rig, int hours);
