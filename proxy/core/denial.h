/* The answer that a client gets in place of an origin's. */
#pragma once

#include "proxy/core/flow.h"

struct denial {
    struct http_head head;
    struct buffer body;
};

/* The refusal as the client is told it: a run cannot apply the fix itself. */
struct refusal denial_word_for(const struct refusal *refusal, const struct client *client);

/* `request` may be empty, and `destination` may have no host. */
void denial_make(struct denial *denial, const struct refusal *refusal, const struct client *client,
                 const struct destination *destination, const struct http_head *request);
/* One in a form of the caller's own. Takes over `response`. `refusal` may be NULL. */
void denial_make_own(struct denial *denial, const struct refusal *refusal,
                     const struct http_head *request, struct http_head *response,
                     struct slice body);
void denial_free(struct denial *denial);

/* Writes one in HTTP/1, straight to the client, as the last thing before it is closed. */
void denial_write_last(const struct refusal *refusal, struct client *client);

void denial_add_grpc_status(struct http_fields *fields, const struct refusal *refusal);
