/* The supervisor's end of the captures. It writes what the workers send, and keeps the files within
 * the size and the age of the settings. It names in the log each capture that it removes or cannot
 * write, so that `log verify` can tell those from any that someone else took. */
#pragma once

#include "log/settings.h"
#include "proxy/io/loop.h"
#include "proxy/supervisor/log/recorder.h"

struct capture_store;

/* `store` gets its records. All arguments must outlive it. It starts on hold. */
struct capture_store *capture_store_new(struct loop *loop, const struct log_settings *settings,
                                        struct ancestor_cache *ancestor_cache,
                                        recorder_store *store, void *context);
void capture_store_free(struct capture_store *captures);

/* On hold, as while another daemon takes over, it stores what comes but removes and logs nothing.
 */
void capture_store_hold(struct capture_store *captures);
void capture_store_resume(struct capture_store *captures);

/* Takes over a worker's socket, and closes it when the worker is gone. */
void capture_store_attach(struct capture_store *captures, int fd);
/* For a restart: between two captures, the next daemon can have the sockets. The walk stops at the
 * first false, and returns it. */
bool capture_store_is_idle(const struct capture_store *captures);
bool capture_store_each_socket(const struct capture_store *captures,
                               bool (*visit)(void *context, int fd), void *context);
void capture_store_detach(struct capture_store *captures);
/* Writes now what the workers have sent. */
void capture_store_drain(struct capture_store *captures);
