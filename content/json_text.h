/* The values of a JSON text that is whole in memory, as slices of that text. Nothing is copied, so
 * a value's place is also the range to edit. The text must have passed json_check.h or the
 * tokenizer; other bytes give wrong answers, but no fault. An absent value is the empty slice,
 * which every function here takes.
 *
 * Going over a container reads all that is in it. A reader that descends to any depth should take
 * tokens from json_reader_next() instead, which reads each byte once. */
#pragma once

#include "common/buffer.h"
#include "content/json_tokenizer.h"

/* JSON_TOKEN_NONE for an absent value. */
enum json_token_type json_text_type(struct slice value);

/* Iterators. `*rest` starts as the object or array; a value of another type has no items.
 *
 *     for (struct slice rest = object, key, value; json_text_next_member(&rest, &key, &value);) */
bool json_text_next_member(struct slice *rest, struct slice *key, struct slice *value);
bool json_text_next_element(struct slice *rest, struct slice *value);

/* The value of the first member with just this key. */
struct slice json_text_member(struct slice object, const char *key);

/* Sets `values[i]` to the member `keys[i]`, in one pass. Returns NULL, or the one of `keys` that
 * servers could disagree about: it is there twice, or in another letter case. */
const char *json_text_pick(struct slice object, const char *const *keys, size_t count,
                           struct slice *values);

/* These take a string or a key with its quotes. */
bool json_text_equals(struct slice string, struct slice text);
/* Appends it as UTF-8, in which half a surrogate pair is U+FFFD. It may hold NULs. */
void json_text_decode(struct slice string, struct buffer *out);
/* The same, but borrowed from `string` if it has no escape, and else all that `scratch` holds. */
struct slice json_text_string(struct slice string, struct buffer *scratch);
/* Appends it as servers that ignore case compare it: ASCII letters in lower case, as are the four
 * other letters that Go and Java fold to those (U+0130, U+0131, U+017F and U+212A). */
void json_text_fold(struct slice string, struct buffer *out);
