/* The part of `log verify` that holds the captures against their records. */
#pragma once

#include <jansson.h>

#include "common/store/state.h"
#include "log/record.h"

/* Set `state` and zero the rest. */
struct capture_check {
    const struct state *state;
    uint64_t intact, dropped, unreadable, absent;

    /* By the start of a hash: true if its file is absent, and false if egressd says that it removed
     * or lost it. Either may come first, and an entry goes when the other comes. */
    json_t *unmatched;
};

/* Takes every record. False if its capture was edited. */
bool capture_check_add(struct capture_check *check, const struct record *record);

/* A new object of counts, or NULL if no record names a capture. */
json_t *capture_check_to_json(const struct capture_check *check);
/* Warns of what could not be checked. With `in_words`, also prints a line on the rest. */
void capture_check_print(const struct capture_check *check, bool in_words);

void capture_check_free(struct capture_check *check);
