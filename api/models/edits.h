/* Changes to a request to a model, as ranges of its text, which can be made while it streams. */
#pragma once

#include "api/models/request.h"

/* A zeroed one changes nothing. */
struct model_edits {
    struct buffer list;
    size_t next;     /* the first that is still to be made */
    uint32_t offset; /* how much of the text has passed */
};

/* Takes out each of the provider's tools that is not in the set `kept`. Returns the set of those.
 */
unsigned model_edits_remove_tools(struct model_edits *edits, const struct model_request *request,
                                  unsigned kept);
/* Whether what stands at that offset is taken out. */
bool model_edits_remove(const struct model_edits *edits, uint32_t offset);

/* The least that the provider takes as a limit on the output. */
uint64_t model_least_output(const struct model_request *request);
void model_edits_limit_output(struct model_edits *edits, const struct model_request *request,
                              uint64_t tokens);

/* A stream of OpenAI's chat API reports its usage only when asked to. True if it now is. */
bool model_edits_ask_for_usage(struct model_edits *edits, const struct model_request *request);

static inline bool model_edits_exist(const struct model_edits *edits)
{
    return buffer_length(&edits->list) > 0;
}

/* The length of a text of `length` bytes once they are made. */
uint64_t model_edits_length(const struct model_edits *edits, uint64_t length);
/* Takes the text in order, a part at a time, and gives what is to go on. */
void model_edits_apply(struct model_edits *edits, struct slice part,
                       void (*emit)(void *context, struct slice bytes), void *context);
void model_edits_free(struct model_edits *edits);
