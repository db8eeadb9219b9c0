/* Decides and logs the reply to one DNS message, however it arrived. */
#pragma once

#include "proxy/core/worker.h"

/* Appends the reply. False if the message deserves none. */
bool dns_answer(struct worker *worker, const struct listener *listener,
                const struct endpoint *client, struct slice message, struct buffer *reply);
