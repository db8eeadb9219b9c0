/* What a request does, in its API's own terms: "push refs/heads/main". A request is read into a
 * list of actions, and each action is a few named facts. */
#pragma once

#include <jansson.h>

#include "common/buffer.h"
#include "common/diag.h"

enum { API_FACTS_MAX = 4, API_ACTIONS_MAX = 1024, API_FACT_BYTES_MAX = 1024 };

struct api_action {
    /* In the order of its API's facts. One that the action lacks is empty. */
    struct slice facts[API_FACTS_MAX];
    struct slice reply_key; /* what the answer to it will be filed under; for its reader alone */
};

/* Owns its text. Zero it, and set `api`. */
struct api_actions {
    const struct api *api;
    struct api_action *at;
    size_t count;
    unsigned flags; /* its reader's own notes on the request */
    void *details;  /* more of those, for the API's `free_details` */

    size_t capacity;
    struct api_text *text;
};

/* Fails if it is too long, or holds a control character, at which some servers would stop reading.
 */
bool api_fact_check(const char *name, struct slice value, struct diag *diag);

bool api_action_equals(const struct api_action *a, const struct api_action *b);

/* Adds a copy of `action`, unless the list is full or a fact fails that check. */
bool api_actions_add(struct api_actions *actions, const struct api_action *action,
                     struct diag *diag);
/* The same, unless it has one with those facts. */
bool api_actions_add_new(struct api_actions *actions, const struct api_action *action,
                         struct diag *diag);
/* Leaves the list empty, with no API. */
void api_actions_free(struct api_actions *actions);

/* Appends "push refs/heads/main (update) of acme/app". The text is not yet printable. */
void api_action_describe(const struct api *api, const struct api_action *action,
                         struct buffer *out);

/* The same for all of them, with commas between. After a few it only counts. */
void api_actions_describe(const struct api_actions *actions, struct buffer *out);

/* The form in which records carry actions: a line for each, of NAME=VALUE with tabs between.
 * Appends those that fit in `limit` bytes, and returns how many that left out. */
size_t api_actions_pack(const struct api_actions *actions, size_t limit, struct buffer *out);
/* The way back, into a zeroed list. False if the API or a fact is unknown; free it either way. */
bool api_actions_unpack(struct api_actions *actions, struct slice api, struct slice packed);

/* A list of objects of facts, and the way back as above. */
json_t *api_actions_to_json(const struct api_actions *actions);
bool api_actions_from_json(struct api_actions *actions, struct slice api, const json_t *list);
