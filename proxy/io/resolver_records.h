/* One question for SRV or TXT records. c-ares reads the answer, and the records are written afresh.
 */
#pragma once

#include "proxy/io/resolver.h"
#include "proxy/io/resolver_channel.h"

/* As resolver_ask_records(). Gives back one of the share's lookups when it is done. */
void resolver_records_ask(struct resolver_channel *channel, struct share *share,
                          const struct host *name, uint16_t type, records_done *done, void *owner);
