#include "content/json_check.h"

#include <stdlib.h>

#include "common/table.h"
#include "content/json_text.h"

/* Up to this many keys are compared in pairs, which is quicker than hashing them. */
enum { FEW_KEYS = 12 };

struct key {
    uint32_t start, length : 31, plain : 1;
};

static struct slice key_text(const struct json_reader *reader, struct key key)
{
    return (struct slice){reader->text.data + key.start, key.length};
}

/* What is compared of a key. */
static struct slice key_name(const struct json_reader *reader, struct key key, bool folds,
                             struct buffer *scratch)
{
    if (!folds)
        return json_text_string(key_text(reader, key), scratch);
    buffer_clear(scratch);
    json_text_fold(key_text(reader, key), scratch);
    return buffer_slice(scratch);
}

static bool keys_clash(struct json_reader *reader, struct key a, struct key b, bool folds)
{
    if (a.plain && b.plain)
        return folds ? slice_equals_nocase(key_text(reader, a), key_text(reader, b))
                     : slice_equals(key_text(reader, a), key_text(reader, b));
    return slice_equals(key_name(reader, a, folds, &reader->scratch[0]),
                        key_name(reader, b, folds, &reader->scratch[1]));
}

static const struct key *find_repeat_in_pairs(struct json_reader *reader, const struct key *keys,
                                              size_t count, bool folds)
{
    for (size_t i = 1; i < count; i++)
        for (size_t j = 0; j < i; j++)
            if (keys_clash(reader, keys[i], keys[j], folds))
                return &keys[i];
    return NULL;
}

/* A `struct table` would take five times the memory. */
static const struct key *find_repeat_by_hash(struct json_reader *reader, const struct key *keys,
                                             size_t count, bool folds)
{
    size_t capacity = count + count / 2;
    struct {
        uint32_t hash, number; /* of the key, from 1 */
    } *slots = xcalloc(capacity, sizeof(*slots));
    const struct key *repeat = NULL;

    for (size_t i = 0; i < count && !repeat; i++) {
        uint32_t hash = table_hash(key_name(reader, keys[i], folds, &reader->scratch[0]));
        size_t at = hash % capacity;
        for (; slots[at].number && !repeat; at = (at + 1) % capacity)
            if (slots[at].hash == hash &&
                keys_clash(reader, keys[i], keys[slots[at].number - 1], folds))
                repeat = &keys[i];
        slots[at].hash = hash;
        slots[at].number = (uint32_t)i + 1;
    }
    free(slots);
    return repeat;
}

static void close_object(struct json_reader *reader, unsigned depth)
{
    size_t first = reader->first_key[depth];
    size_t count = reader->keys.end / sizeof(struct key) - first;
    bool folds = depth < reader->case_depth;

    if (count > 1) {
        const struct key *keys = (const struct key *)(void *)reader->keys.data + first;
        const struct key *repeat = count <= FEW_KEYS
                                       ? find_repeat_in_pairs(reader, keys, count, folds)
                                       : find_repeat_by_hash(reader, keys, count, folds);
        if (repeat) {
            reader->repeated_start = repeat->start;
            reader->repeated_end = repeat->start + (size_t)repeat->length;
        }
    }
    reader->keys.end = first * sizeof(struct key);
}

static void note_key(struct json_reader *reader, const struct json_token *token)
{
    size_t length = token->end - token->start;
    struct slice name = {reader->text.data + token->start + 1, length - 2};
    struct key key = {(uint32_t)token->start, length & INT32_MAX,
                      json_plain_length(name) == name.length};

    memcpy(buffer_reserve(&reader->keys, sizeof(key)), &key, sizeof(key));
    buffer_commit(&reader->keys, sizeof(key));
}

void json_reader_start(struct json_reader *reader, struct slice text, unsigned case_depth)
{
    *reader = (struct json_reader){.case_depth = case_depth};
    json_reader_extend(reader, text, true);
}

void json_reader_extend(struct json_reader *reader, struct slice text, bool last)
{
    if (!reader->repeated_end && !reader->tokenizer.error)
        json_tokenizer_feed(&reader->tokenizer, slice_skip(text, reader->text.length), last);
    reader->text = text;
    if (text.length > INT32_MAX)
        reader->tokenizer.error = "it is larger than 2 GiB";
}

bool json_reader_next(struct json_reader *reader, struct json_token *token)
{
    if (reader->repeated_end || json_tokenizer_next(&reader->tokenizer, token) != JSON_STEP_TOKEN)
        return false;
    if (token->type == JSON_TOKEN_OBJECT)
        reader->first_key[token->depth] = (uint32_t)(reader->keys.end / sizeof(struct key));
    else if (token->type == JSON_TOKEN_KEY)
        note_key(reader, token);
    else if (token->type == JSON_TOKEN_OBJECT_END)
        close_object(reader, token->depth);
    return !reader->repeated_end;
}

struct slice json_reader_skip(struct json_reader *reader, const struct json_token *token)
{
    struct json_token last = *token;

    if (token->type == JSON_TOKEN_OBJECT || token->type == JSON_TOKEN_ARRAY) {
        do
            if (!json_reader_next(reader, &last))
                return (struct slice){0};
        while (last.depth > token->depth);
    }
    last.start = token->start;
    return json_token_text(reader->text, &last);
}

bool json_reader_finish(struct json_reader *reader, struct diag *diag)
{
    struct json_token token;

    while (json_reader_next(reader, &token))
        continue;
    if (reader->repeated_end)
        diag_quote(diag,
                   json_text_string(slice_skip(slice_take(reader->text, reader->repeated_end),
                                               reader->repeated_start),
                                    &reader->scratch[0]),
                   "repeats a key of the same JSON object, so servers could read either");
    else if (reader->tokenizer.error)
        diag_set(diag, "bad JSON at byte %zu: %s", json_tokenizer_offset(&reader->tokenizer),
                 reader->tokenizer.error);
    json_reader_free(reader);
    return !reader->repeated_end && !reader->tokenizer.error;
}

void json_reader_free(struct json_reader *reader)
{
    buffer_free(&reader->keys);
    buffer_free(&reader->scratch[0]);
    buffer_free(&reader->scratch[1]);
}

bool json_check(struct slice text, unsigned case_depth, struct diag *diag)
{
    struct json_reader reader;

    json_reader_start(&reader, text, case_depth);
    return json_reader_finish(&reader, diag);
}
