/* Changes to a large text, collected first and then made in place, so that it is never held twice.
 * A zeroed list is empty. */
#pragma once

#include "common/buffer.h"

struct edits {
    struct edit *at;
    size_t count, capacity;
    struct buffer inserted;
};

/* `old` is a part of the text, and may be empty. No two may overlap, or start at the same place. */
void edits_replace(struct edits *edits, struct slice old, struct slice new);
/* `text` holds the very bytes of which parts were named. Free the list afterwards. */
void edits_apply(struct edits *edits, struct buffer *text);
void edits_free(struct edits *edits);

/* Takes items out of a JSON object or array, with their commas. Start it zeroed, and show it every
 * item in order: from its first byte, which for a member is its key's, to its last. */
struct item_filter {
    const char *end; /* of the item before */
    bool kept_any;
};

void edits_filter_item(struct edits *edits, struct item_filter *filter, struct slice first,
                       struct slice last, bool keep);

/* Gives a JSON object the member, or another value for it. Both are JSON; `key` has no quotes. */
void edits_set_member(struct edits *edits, struct slice object, const char *key,
                      struct slice value);
