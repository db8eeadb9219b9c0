/* What must hold of the JSON readers for any input, for the unit tests and the fuzzer alike. */
#pragma once

#include <jansson.h>

#include "content/json_check.h"
#include "content/json_text.h"
#include "tests/fuzz/require.h"

/* Describes the tokens of `text`, fed as `first` bytes and then in pieces of `step`. */
static inline bool json_trace(struct slice text, size_t first, size_t step, struct buffer *out)
{
    struct json_tokenizer tokenizer = {0};
    struct json_token token;
    enum json_step result = JSON_STEP_MORE;

    for (size_t size = first; result == JSON_STEP_MORE; size = step) {
        struct slice piece = slice_take(text, size);
        text = slice_skip(text, size);
        json_tokenizer_feed(&tokenizer, piece, piece.length < size);
        while ((result = json_tokenizer_next(&tokenizer, &token)) == JSON_STEP_TOKEN)
            buffer_append(out, (struct slice){(const char *)&token, sizeof(token)});
    }
    buffer_append(out, slice_of(tokenizer.error));
    buffer_append_number(out, json_tokenizer_offset(&tokenizer));
    return result == JSON_STEP_DONE;
}

static inline void json_require_same_when_split(struct slice text, size_t first, size_t step)
{
    struct buffer whole = {0}, split = {0};

    json_trace(text, SIZE_MAX, SIZE_MAX, &whole);
    json_trace(text, first, step, &split);
    REQUIRE(slice_equals(buffer_slice(&whole), buffer_slice(&split)));
    buffer_free(&whole);
    buffer_free(&split);
}

/* Walks `text` beside jansson's tree of it. Returns how deep it is nested. */
static inline unsigned json_require_same_value(struct slice text, const json_t *json)
{
    static const enum json_token_type types[] = {
        [JSON_OBJECT] = JSON_TOKEN_OBJECT, [JSON_ARRAY] = JSON_TOKEN_ARRAY,
        [JSON_STRING] = JSON_TOKEN_STRING, [JSON_INTEGER] = JSON_TOKEN_NUMBER,
        [JSON_REAL] = JSON_TOKEN_NUMBER,   [JSON_TRUE] = JSON_TOKEN_TRUE,
        [JSON_FALSE] = JSON_TOKEN_FALSE,   [JSON_NULL] = JSON_TOKEN_NULL,
    };
    struct buffer scratch = {0};
    struct slice rest = text, key = {0}, value;
    unsigned depth = 0;
    size_t count = 0;

    REQUIRE(json && json_text_type(text) == types[json_typeof(json)]);
    if (json_is_string(json)) {
        struct slice expected = {json_string_value(json), json_string_length(json)};
        REQUIRE(slice_equals(json_text_string(text, &scratch), expected));
        REQUIRE(json_text_equals(text, expected));
    }
    while (json_is_object(json) ? json_text_next_member(&rest, &key, &value)
                                : json_text_next_element(&rest, &value)) {
        struct slice name = json_text_string(key, &scratch);
        unsigned below = json_require_same_value(
            value, json_is_object(json) ? json_object_getn(json, name.data, name.length)
                                        : json_array_get(json, count));
        depth = below > depth ? below : depth;
        count++;
    }
    REQUIRE(count == json_object_size(json) + json_array_size(json));
    buffer_free(&scratch);
    return depth + (json_is_object(json) || json_is_array(json));
}

static inline void json_require_same_as_jansson(struct slice text)
{
    json_error_t error;
    json_t *json = json_loadb(text.length ? text.data : "", text.length,
                              JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &error);
    bool valid = json_check(text, 0, NULL);

    if (text.length && memchr(text.data, '\0', text.length)) {
        REQUIRE(!valid); /* jansson overlooks one after a number or a word */
    } else if (json) {
        REQUIRE(valid == (json_require_same_value(slice_trim(text), json) <= JSON_NESTING_MAX));
    } else {
        /* RFC 8259 allows these three, and jansson does not. */
        REQUIRE(!valid || json_error_code(&error) == json_error_numeric_overflow ||
                json_error_code(&error) == json_error_null_byte_in_key ||
                strstr(error.text, "invalid Unicode"));
    }
    json_decref(json);
}
