/* Reads a JSON text that is whole in memory, and refuses one that servers could read in two ways:
 * an object with a duplicate key, or with keys that differ only in case. Time is linear, and memory
 * grows only with the keys of the objects that are open. */
#pragma once

#include "common/buffer.h"
#include "common/diag.h"
#include "content/json_tokenizer.h"

/* Free-form data may well have both http_proxy and HTTP_PROXY, so case counts only in the outer
 * `case_depth` containers: 0 for none, 1 for the outermost. See also json_text_pick(). */
bool json_check(struct slice text, unsigned case_depth, struct diag *diag);

/* The same a token at a time, to read and check in one pass. An object's keys are compared at its
 * end, so act on nothing before json_reader_finish() has passed it.
 *
 *     struct json_reader reader;
 *     json_reader_start(&reader, text, 1);
 *     while (json_reader_next(&reader, &token))
 *         ...
 *     return json_reader_finish(&reader, diag); */
struct json_reader {
    struct slice text;

    /* The rest is private. */
    struct json_tokenizer tokenizer;
    unsigned case_depth;
    struct buffer keys, scratch[2];
    uint32_t first_key[JSON_NESTING_MAX];
    size_t repeated_start, repeated_end; /* of a key */
};

void json_reader_start(struct json_reader *reader, struct slice text, unsigned case_depth);
/* For a text that comes in parts: zero the reader, set `case_depth`, and give it all that has come
 * each time that it has no more tokens. The text may have moved. */
void json_reader_extend(struct json_reader *reader, struct slice text, bool last);
/* False at the end of the text, and at an error. */
bool json_reader_next(struct json_reader *reader, struct json_token *token);
/* The text of `token`, which was the last one read. If it opens a container, this reads on to its
 * end and gives all of it, or the empty slice at an error. */
struct slice json_reader_skip(struct json_reader *reader, const struct json_token *token);
/* Reads what is left, and frees the reader. */
bool json_reader_finish(struct json_reader *reader, struct diag *diag);
/* In its place, to give up. */
void json_reader_free(struct json_reader *reader);

static inline struct slice json_token_text(struct slice text, const struct json_token *token)
{
    return slice_skip(slice_take(text, token->end), token->start);
}
