/* What is done to the contents of an allowed request and its response: secrets are swapped in and
 * masked out, and leaks are looked for. A function that returns false has filled in `refusal`. */
#pragma once

#include "proxy/sandbox/budget.h"
#include "proxy/wire/http.h"

struct inspection;

/* Runs once, before anything leaves, and may rewrite `request`, though not its framing. `tls` says
 * that it will go over TLS verified for the destination's name. Leaves `*inspection` NULL if there
 * is nothing more to do, which must cost next to nothing; else the caller frees it, even after a
 * refusal. */
bool inspect_request(struct inspection **inspection, const struct sandbox *sandbox,
                     const struct destination *destination, bool tls, struct http_head *request,
                     struct refusal *refusal);

/* For a request that has waited for approval, just before it leaves: puts in the secrets that the
 * sandbox has by now, in place of those that it had. */
bool inspect_renew(struct inspection **inspection, const struct sandbox *sandbox,
                   const struct destination *destination, bool tls, struct http_head *request,
                   struct refusal *refusal);

/* Runs for each response head, interim ones too. After a 101, the data is WebSocket frames. */
bool inspect_response(struct inspection *inspection, struct http_head *response,
                      struct refusal *refusal);

/* Replaces `*bytes` with what may be passed on now, which is valid until the next call. Some may
 * be held back, but in the end as many bytes come out as went in. */
bool inspect_data(struct inspection *inspection, enum direction direction, struct slice *bytes,
                  struct refusal *refusal);

/* The body has ended. May rewrite `trailers`, and sets `*rest` to what was held back. */
bool inspect_end(struct inspection *inspection, enum direction direction,
                 struct http_fields *trailers, struct slice *rest, struct refusal *refusal);

/* A new snapshot has been adopted, and the old one is about to be freed. */
void inspect_review(struct inspection *inspection, const struct sandbox *sandbox);

/* What `scan log` found, in words for the request's record, or "". */
struct slice inspect_finding(const struct inspection *inspection);
/* True if the match was in the URL, which must then stay out of the log. */
bool inspect_hides_path(const struct inspection *inspection);

void inspect_free(struct inspection *inspection);

/* False if a secret covers the destination, which may then not be tunnelled undecrypted. */
bool inspect_allows_tunnel(const struct sandbox *sandbox, const struct destination *destination,
                           struct refusal *refusal);
