/* Questions about the secrets of a sandbox together with those of its ancestors. It cannot use the
 * latter, but their hosts restrict it too, and it may not read them. */
#pragma once

#include "log/record.h"
#include "proxy/sandbox/snapshot.h"
#include "proxy/wire/http.h"

bool sandbox_has_secrets(const struct sandbox *sandbox);
bool sandbox_has_secret_for(const struct sandbox *sandbox, const struct destination *destination);

/* These two are about its own alone. The first chooses those whose placeholders a request has where
 * they are swapped or signed for; the second gives the --aws secret among them, or NULL. */
uint64_t sandbox_secrets_carried(const struct sandbox *sandbox,
                                 const struct destination *destination,
                                 const struct http_head *request);
const struct secret *sandbox_secrets_signer(const struct sandbox *sandbox,
                                            const struct destination *destination,
                                            const struct http_head *request);

/* If `*text` holds any of them, points it at a masked copy in `storage` and returns true. */
bool sandbox_mask(const struct sandbox *sandbox, struct slice *text, struct buffer *storage);
/* The same for a URL or a part of one, in which any byte may be percent-encoded. */
bool sandbox_mask_url(const struct sandbox *sandbox, struct slice *url, struct buffer *storage);

/* Masks all that a sandbox can have put in a record. The texts that change go in `storage`. */
void sandbox_mask_record(const struct sandbox *sandbox, struct record *record,
                         struct http_fields *storage);
