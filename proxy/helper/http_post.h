/* The operation "post": one POST through libcurl, with the daemon's resolvers and trusted roots. It
 * follows no redirect, and takes no proxy from the environment. The request's bytes are the body.
 *
 *   url             without credentials
 *   fields          a list of header lines
 *   proxy           the URL of a parent proxy, if there is one
 *   proxy_fields    a list of header lines for it
 *   resolvers       a list of ADDRESS:PORT; if it is empty, those of resolv.conf
 *   roots           a list of files to trust besides the system's, each in base64
 *   timeout_ms
 *
 * If there was an answer, the reply has its `status`, `retry_after` in seconds or 0, and `by_proxy`
 * if the parent proxy refused the tunnel. Otherwise it has an `error`, which never holds the URL's
 * path, and `permanent` for a bad certificate. */
#pragma once

#include "common/control/message.h"

json_t *http_post(const struct message *request);
