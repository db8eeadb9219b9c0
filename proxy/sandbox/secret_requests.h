/* A worker's requests to the supervisor about secrets whose values change;
 * proxy/supervisor/secret_service.h says what each does. When one is answered, the worker has
 * already adopted a snapshot with the result. */
#pragma once

#include <jansson.h>

#include "proxy/io/loop.h"
#include "proxy/sandbox/snapshot.h"

struct secret_requests;

/* Embedded in its owner, who zeroes it and sets `done`. */
struct secret_request {
    /* `error` is NULL on success. Never called from inside the functions below. */
    void (*done)(struct secret_request *request, const char *error);

    struct secret_requests *requests; /* NULL unless it is open */
    uint64_t id;
    struct timer deadline;
};

struct secret_requests *secret_requests_new(struct loop *loop, int64_t timeout_ms);
/* Takes over the socket to the supervisor. */
void secret_requests_connect(struct secret_requests *requests, int fd);
/* Every request must have been closed. */
void secret_requests_free(struct secret_requests *requests);

/* Asks for a command's value to be renewed, or for the turn to use a login's token URL. */
void secret_request_open(struct secret_requests *requests, struct secret_request *request,
                         const struct sandbox *sandbox, const char *secret);
/* Once it has that turn. Takes over `tokens`, and `done` is called again. */
void secret_request_store(struct secret_request *request, json_t *tokens);
/* Gives up the wait, or the turn. Harmless if it is not open. */
void secret_request_close(struct secret_request *request);
