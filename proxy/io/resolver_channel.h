/* A c-ares channel that runs on the loop, asks the servers given for the name given, and takes
 * nothing from the system's configuration. */
#pragma once

#define CARES_NO_DEPRECATED /* what replaces those calls is not in 1.18 */
#include <ares.h>

#include "proxy/io/loop.h"

struct resolver_channel;

/* `servers` is ADDRESS:PORT[,ADDRESS:PORT]... NULL if c-ares cannot be set up. */
struct resolver_channel *resolver_channel_new(struct loop *loop, const char *servers,
                                              int64_t timeout_ms);
/* Unanswered questions end with ARES_EDESTRUCTION. `channel` may be NULL. */
void resolver_channel_free(struct resolver_channel *channel);

/* Each calls `answered` exactly once, perhaps from inside this call. There is no taking it back. */
void resolver_channel_ask(struct resolver_channel *channel, const char *name, int family,
                          ares_addrinfo_callback answered, void *argument);
void resolver_channel_query(struct resolver_channel *channel, const char *name, int type,
                            ares_callback answered, void *argument);
