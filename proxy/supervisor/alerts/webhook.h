/* Posts JSON to a URL without ever waiting: over HTTP or verified HTTPS, with the daemon's own
 * resolvers, roots and parent proxy. No policy applies, and no redirect is followed. */
#pragma once

#include "proxy/io/loop.h"
#include "proxy/sandbox/settings.h"

struct webhooks *webhooks_new(struct loop *loop, const struct settings *settings);
/* Every call must have ended or been cancelled. */
void webhooks_free(struct webhooks *webhooks);

/* Reads the trusted roots, which takes long enough to be better done before traffic waits. */
void webhooks_prepare(struct webhooks *webhooks);

/* `error` is NULL if the receiver answered 2xx. It never holds the URL's path. */
typedef void webhook_done(void *context, const char *error, bool worth_retrying);

/* `url` is one that webhook_url_parse() accepts. Calls `done` once, within ten seconds and never
 * from inside this call; the webhook is then gone. */
struct webhook *webhook_post(struct webhooks *webhooks, const char *url, struct slice body,
                             webhook_done *done, void *context);
void webhook_cancel(struct webhook *webhook);
