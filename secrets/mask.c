#include "secrets/mask.h"

static bool holds_secret(const struct secrets *secrets, uint64_t chosen, struct slice text)
{
    return secrets_search(secrets, chosen, &(struct search){.text = text}) != NULL;
}

/* `out` ends with a copy of `text`. Searching the original finds secrets that overlap, too. */
static void overwrite(const struct secrets *secrets, uint64_t chosen, struct slice text,
                      struct buffer *out)
{
    struct search search = {.text = text};
    const struct search_string *string;

    while ((string = secrets_search(secrets, chosen, &search)))
        memset(out->data + out->end - text.length + search.start, '*', string->length);
}

bool mask_text(const struct secrets *secrets, uint64_t chosen, struct slice text,
               struct buffer *out)
{
    if (!holds_secret(secrets, chosen, text))
        return false;
    buffer_append(out, text);
    overwrite(secrets, chosen, text, out);
    return true;
}

struct slice masker_feed(struct masker *masker, struct slice bytes, bool last)
{
    const struct secrets *secrets = masker->secrets;

    buffer_consume(&masker->seen, buffer_length(&masker->seen) - masker->held);
    buffer_consume(&masker->shown, buffer_length(&masker->shown) - masker->held);
    if (!masker->held && !holds_secret(secrets, masker->chosen, bytes) &&
        (last || !secrets_overhang(secrets, masker->chosen, bytes)))
        return bytes;

    buffer_append(&masker->seen, bytes);
    buffer_append(&masker->shown, bytes);
    overwrite(secrets, masker->chosen, buffer_slice(&masker->seen), &masker->shown);
    masker->held =
        last ? 0 : secrets_overhang(secrets, masker->chosen, buffer_slice(&masker->seen));
    return slice_take(buffer_slice(&masker->shown), buffer_length(&masker->shown) - masker->held);
}

void masker_free(struct masker *masker)
{
    buffer_free(&masker->seen);
    buffer_free(&masker->shown);
}
