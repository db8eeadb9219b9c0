/* What a model's reply says that it used. */
#pragma once

#include "api/models/price.h"
#include "api/models/request.h"

/* Zero it for each reply. */
struct model_reply {
    struct token_counts counts;
    bool has_counts;
    bool is_over;                 /* by its own word, so that no later count can come */
    bool has_error;               /* it broke off, or was refused */
    bool was_created, has_output; /* as far as a stream of OpenAI's responses has got */
    bool names_tier, is_priority;
};

/* Takes a whole body, the data of an event, or a message. Returns true for a chunk of a chat stream
 * that has nothing but the usage. */
bool model_reply_read(struct model_reply *reply, enum model_form form, struct slice text);
