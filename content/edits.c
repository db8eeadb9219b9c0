#include "content/edits.h"

#include <stdlib.h>

#include "content/json_text.h"

struct edit {
    struct slice old;
    size_t new_start, new_length; /* in `inserted` */
    size_t place;                 /* in the text, once all that is old has gone */
};

void edits_replace(struct edits *edits, struct slice old, struct slice new)
{
    if (edits->count == edits->capacity) {
        edits->capacity = edits->capacity * 2 + 8;
        edits->at = xreallocarray(edits->at, edits->capacity, sizeof(*edits->at));
    }
    edits->at[edits->count++] = (struct edit){old, buffer_length(&edits->inserted), new.length, 0};
    buffer_append(&edits->inserted, new);
}

static int in_text_order(const void *left, const void *right)
{
    const struct edit *a = left, *b = right;

    return (a->old.data > b->old.data) - (a->old.data < b->old.data);
}

static void remove_old(struct edits *edits, struct buffer *text)
{
    char *start = text->data + text->start;
    const char *from = start;
    size_t length = 0;

    for (size_t i = 0; i <= edits->count; i++) {
        const char *to = i < edits->count ? edits->at[i].old.data : text->data + text->end;

        memmove(start + length, from, (size_t)(to - from));
        length += (size_t)(to - from);
        if (i < edits->count) {
            edits->at[i].place = length;
            from = to + edits->at[i].old.length;
        }
    }
    text->end = text->start + length;
}

/* From the end backwards, so that each byte moves once. */
static void insert_new(const struct edits *edits, struct buffer *text)
{
    struct slice inserted = buffer_slice(&edits->inserted);
    size_t end = buffer_length(text), shift = inserted.length;

    buffer_reserve(text, shift);
    buffer_commit(text, shift);

    char *start = text->data + text->start;

    for (const struct edit *edit = edits->at + edits->count; shift;) {
        edit--;
        memmove(start + edit->place + shift, start + edit->place, end - edit->place);
        shift -= edit->new_length;
        memcpy(start + edit->place + shift, inserted.data + edit->new_start, edit->new_length);
        end = edit->place;
    }
}

void edits_apply(struct edits *edits, struct buffer *text)
{
    if (!edits->count)
        return;
    qsort(edits->at, edits->count, sizeof(*edits->at), in_text_order);
    remove_old(edits, text);
    insert_new(edits, text);
}

void edits_free(struct edits *edits)
{
    free(edits->at);
    buffer_free(&edits->inserted);
    *edits = (struct edits){0};
}

void edits_filter_item(struct edits *edits, struct item_filter *filter, struct slice first,
                       struct slice last, bool keep)
{
    const char *from = filter->end ? filter->end : first.data, *end = last.data + last.length;

    if (!keep)
        edits_replace(edits, (struct slice){from, (size_t)(end - from)}, SLICE(""));
    else if (filter->end && !filter->kept_any)
        edits_replace(edits, (struct slice){from, (size_t)(first.data - from)}, SLICE(""));
    filter->end = end;
    filter->kept_any |= keep;
}

void edits_set_member(struct edits *edits, struct slice object, const char *key, struct slice value)
{
    struct slice old = json_text_member(object, key), rest = object, name, other;
    struct buffer member = {0};

    if (old.length) {
        edits_replace(edits, old, value);
        return;
    }
    buffer_printf(&member, "\"%s\":%.*s%s", key, SLICE_ARGS(value),
                  json_text_next_member(&rest, &name, &other) ? "," : "");
    edits_replace(edits, (struct slice){object.data + 1, 0}, buffer_slice(&member));
    buffer_free(&member);
}
