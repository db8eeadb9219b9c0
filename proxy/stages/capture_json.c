#include "proxy/stages/capture_json.h"

#include <stdlib.h>

#include "common/control/message.h"
#include "common/text.h"
#include "secrets/mask.h"

enum { UTF8_LONGEST = 4 };

void held_secrets_add(struct held_secrets *held, const struct sandbox *sandbox)
{
    for (; sandbox; sandbox = sandbox->parent) {
        bool wanted = sandbox->secrets && sandbox->secrets->count;

        for (size_t i = 0; wanted && i < held->count; i++)
            wanted = held->sets[i] != sandbox->secrets;
        if (!wanted)
            continue;
        held->sets = xreallocarray(held->sets, held->count + 1, sizeof(struct secrets *));
        held->sets[held->count++] = secrets_hold(sandbox->secrets);
    }
}

void held_secrets_free(struct held_secrets *held)
{
    while (held->count)
        secrets_free(held->sets[--held->count]);
    free(held->sets);
}

/* If `*text` holds a secret, points it at a masked copy in `storage` and returns true. */
static bool mask(const struct held_secrets *held, struct slice *text, struct buffer *storage)
{
    bool found = false;

    for (size_t i = 0; i < held->count; i++) {
        struct buffer masked = {0};

        if (mask_text(held->sets[i], UINT64_MAX, *text, &masked)) {
            buffer_free(storage);
            *storage = masked;
            *text = buffer_slice(storage);
            found = true;
        }
    }
    return found;
}

/* Any byte of a secret in a URL, a cookie or a form may be percent-encoded. One that is found so is
 * kept decoded. */
static void mask_any_spelling(const struct held_secrets *held, struct slice *text,
                              struct buffer *storage)
{
    struct buffer decoded = {0};

    mask(held, text, storage);
    if (!held->count || !text->length || !memchr(text->data, '%', text->length))
        return;
    text_from_percent(&decoded, *text);

    struct slice plain = buffer_slice(&decoded);

    if (mask(held, &plain, storage))
        *text = plain;
    buffer_free(&decoded);
}

json_t *capture_json_text(const struct held_secrets *held, struct slice text)
{
    struct buffer storage = {0};

    mask_any_spelling(held, &text, &storage);

    char *copy = slice_dup(text);
    json_t *string = must(message_string(copy));

    free(copy);
    buffer_free(&storage);
    return string;
}

json_t *capture_json_fields(const struct held_secrets *held, const struct http_fields *fields)
{
    json_t *list = must(json_array());

    for (size_t i = 0; i < fields->count; i++)
        json_array_append_new(list,
                              json_pack("[oo]", capture_json_text(held, fields->items[i].name),
                                        capture_json_text(held, fields->items[i].value)));
    return list;
}

/* NULL unless it is UTF-8 without control bytes but for those of text. A cut may fall inside the
 * last character, which is then left out. */
static json_t *as_text(struct slice bytes, bool is_cut)
{
    json_t *text = NULL;

    for (size_t i = 0; i < bytes.length; i++)
        if ((unsigned char)bytes.data[i] < ' ' &&
            (!bytes.data[i] || !strchr("\t\n\f\r\033", bytes.data[i])))
            return NULL;
    for (size_t less = 0; !text && less < (is_cut ? UTF8_LONGEST : 1) && less < bytes.length;
         less++)
        text = json_stringn(bytes.data, bytes.length - less);
    return bytes.length ? text : json_string("");
}

json_t *capture_json_body(const struct held_secrets *held, struct slice start, uint64_t size,
                          bool complete, bool is_binary)
{
    bool truncated = start.length < size;
    struct buffer storage = {0}, base64 = {0};
    size_t overhang = 0;

    /* What ends at a cut could be most of a secret. */
    for (size_t i = 0; (truncated || !complete) && i < held->count; i++) {
        size_t length = secrets_overhang(held->sets[i], UINT64_MAX, start);

        overhang = length > overhang ? length : overhang;
    }
    mask_any_spelling(held, &start, &storage);
    start.length -= overhang < start.length ? overhang : start.length;

    json_t *text = is_binary ? NULL : as_text(start, truncated || !complete);

    if (!text)
        text_base64(&base64, start);

    json_t *body = must(
        json_pack("{sI so so* so*}", "size", (json_int_t)size, text ? "text" : "base64",
                  text ? text : json_string_nocheck(buffer_text(&base64)), "truncated",
                  truncated ? json_true() : NULL, "incomplete", complete ? NULL : json_true()));

    buffer_free(&storage);
    buffer_free(&base64);
    return body;
}
