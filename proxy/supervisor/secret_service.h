/* Answers the workers' requests about secrets whose values change. Each worker has a socket, on
 * which a message has an "id" of the worker's choice, and a reply that "id" and perhaps an "error".
 *
 *   open     Names a "sandbox" and its "secret". For --from-command, the reply comes when a value
 *            that has not expired is in force. For --oauth it comes when the request has the token
 *            URL to itself and the newest tokens are in force, since a refresh token works once.
 *   store    That request's new "tokens". The reply comes when they are on disk and in force.
 *   close    Ends a request, whether or not it was answered. It gets no reply.
 *
 * A borrowed secret is its lender's, so all of the runs share one command and one login. No request
 * can choose a command, and no reply holds a value. */
#pragma once

#include "proxy/supervisor/async_completion.h"

struct supervisor;
struct secret_service;

struct secret_service *secret_service_new(struct supervisor *supervisor);
/* The link to the proxy process must have been closed. Harmless on NULL. */
void secret_service_free(struct secret_service *service);

/* Sends a new proxy process its sockets. */
void secret_service_connect(struct secret_service *service, struct completion *completion);

/* For a restart. While it is idle, no request is open, and the next daemon can have the sockets. */
bool secret_service_is_idle(const struct secret_service *service);
/* Stops at the first false, and returns it. */
bool secret_service_each_socket(const struct secret_service *service,
                                bool (*visit)(void *context, int fd), void *context);
/* Takes over the socket of a worker of an old proxy process. */
void secret_service_adopt(struct secret_service *service, int fd);
