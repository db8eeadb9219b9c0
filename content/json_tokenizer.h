/* A strict tokenizer of one JSON text (RFC 8259) that takes its input in pieces and reports byte
 * ranges. It allocates nothing and keeps no input, so a document of any size can be read, or edited
 * by range, in constant memory. A zeroed tokenizer is ready.
 *
 *     json_tokenizer_feed(&tokenizer, piece, is_last);
 *     while ((step = json_tokenizer_next(&tokenizer, &token)) == JSON_STEP_TOKEN)
 *         ...
 *
 * For a text that is whole in memory, json_text.h is simpler. */
#pragma once

#include "common/slice.h"

enum { JSON_NESTING_MAX = 128 };

enum json_token_type {
    JSON_TOKEN_NONE,
    JSON_TOKEN_OBJECT, /* the opening brace */
    JSON_TOKEN_OBJECT_END,
    JSON_TOKEN_ARRAY,
    JSON_TOKEN_ARRAY_END,
    JSON_TOKEN_KEY,
    JSON_TOKEN_STRING,
    JSON_TOKEN_NUMBER,
    JSON_TOKEN_TRUE,
    JSON_TOKEN_FALSE,
    JSON_TOKEN_NULL,
};

struct json_token {
    enum json_token_type type;
    unsigned depth;    /* how many containers are round it; brackets are outside their own */
    size_t start, end; /* offsets from the start of the text, with a string's quotes */
};

enum json_step {
    JSON_STEP_TOKEN,
    JSON_STEP_MORE,  /* this piece is used up */
    JSON_STEP_DONE,  /* the last piece is used up, and the text was one valid value */
    JSON_STEP_ERROR, /* and so is every later step; see `error` */
};

struct json_tokenizer {
    const char *error; /* "a string is not valid UTF-8" */
    /* The token that the end of a piece has cut, or one of JSON_TOKEN_NONE. A caller that wants the
     * text of every token keeps the input from its `start`. */
    struct json_token partial;

    /* The rest is private. */
    struct slice piece;
    size_t base, at; /* the offset of the piece, and the place in it */
    bool last;
    uint8_t expected, state, needed, lowest, highest;
    unsigned depth;
    bool in_object[JSON_NESTING_MAX + 1];
};

/* Borrows `piece` until a step gives JSON_STEP_MORE; only then may the next be fed. */
void json_tokenizer_feed(struct json_tokenizer *tokenizer, struct slice piece, bool last);
enum json_step json_tokenizer_next(struct json_tokenizer *tokenizer, struct json_token *token);

/* How many bytes have been read; after an error, where it is. */
static inline size_t json_tokenizer_offset(const struct json_tokenizer *tokenizer)
{
    return tokenizer->base + tokenizer->at;
}

/* How many bytes at the start of `text` stand for themselves in a string: ASCII other than quotes,
 * backslashes and control characters. */
size_t json_plain_length(struct slice text);
