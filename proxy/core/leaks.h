/* The part of an inspection that looks for leaks: `scan log` and `scan block`. */
#pragma once

#include "proxy/sandbox/snapshot.h"
#include "proxy/wire/http.h"

struct leaks;

/* NULL if the sandbox does not scan. */
struct leaks *leaks_new(const struct sandbox *sandbox, const struct destination *destination);
void leaks_free(struct leaks *leaks);

/* These return false, with the refusal, only if there is a finding and the sandbox blocks. */
bool leaks_check_head(struct leaks *leaks, const struct http_head *request,
                      struct refusal *refusal);
bool leaks_check_fields(struct leaks *leaks, const struct http_fields *fields,
                        struct refusal *refusal);
/* Replaces `*bytes` with those that may be forwarded now. */
bool leaks_check_data(struct leaks *leaks, struct slice *bytes, bool last, struct refusal *refusal);

/* From here on the data is WebSocket frames. */
void leaks_expect_frames(struct leaks *leaks);
/* Begins to block, if the sandbox now does. */
void leaks_review(struct leaks *leaks, const struct sandbox *sandbox);

/* The first finding, in words, or "". */
const char *leaks_finding(const struct leaks *leaks);
bool leaks_found_in_url(const struct leaks *leaks);
