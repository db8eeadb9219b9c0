/* Posts JSON to a URL without ever waiting, as a job of the helper: over HTTP or verified HTTPS,
 * with the daemon's own resolvers, roots and parent proxy. No policy applies. */
#pragma once

#include "proxy/sandbox/settings.h"
#include "proxy/supervisor/helper.h"

/* `url` is one that webhook_url_parse() accepts. The receiver gets ten seconds. */
struct helper_job *webhook_post(struct loop *loop, const struct settings *settings, const char *url,
                                struct slice body, helper_done *done, void *context);

struct webhook_result {
    bool delivered, worth_retrying;
    int64_t retry_after_ms; /* the wait that the receiver asked for, or 0 */
    struct diag error;      /* never holds the URL's path */
};

/* What the reply to such a job means. */
struct webhook_result webhook_result(const char *url, const struct message *reply);
