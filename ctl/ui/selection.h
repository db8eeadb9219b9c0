/* Which records a call of the page is about: those of `sandbox` and its runs, `since` a duration
 * ago; or those of one run, which are the sandbox's own from record `first` to record `last`. */
#pragma once

#include "ctl/log/filter.h"
#include "ctl/ui/endpoints.h"

#define SELECTION_PARAMETERS "sandbox", "since", "first", "last"

struct selection {
    char *sandbox;        /* or NULL */
    int64_t span_ms;      /* 0 for a run */
    uint64_t first, last; /* 0 and UINT64_MAX unless it is a run */
};

/* Free the selection whatever the result. */
bool selection_read(struct selection *selection, struct ui_call *call);
void selection_free(struct selection *selection);

/* Leaves `*number` as it is if the call does not have the parameter. */
bool selection_read_number(struct ui_call *call, const char *name, uint64_t *number);

/* Time is left to the caller, since the start of the span moves. */
bool selection_accepts(const struct selection *selection, const struct log_entry *entry);

/* Whether `text` has each of the words, in any letter case. */
bool selection_has_words(struct buffer *text, const char *words);
