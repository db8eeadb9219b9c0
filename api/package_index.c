#include "api/package_index.h"

#include <stdlib.h>

#include "common/text.h"
#include "common/units.h"
#include "content/json_text.h"

enum { WITHHELD_NAMED = 5, VERSION_SHOWN_MAX = 40 };

struct release {
    uint32_t key_start, key_length;
    int64_t published_ms; /* INT64_MAX if unknown */
};

bool releases_add(struct releases *releases, struct slice key, struct slice time, struct diag *diag)
{
    struct release release = {(uint32_t)buffer_length(&releases->keys), (uint32_t)key.length, 0};

    if (releases->count == RELEASES_MAX || release.key_start + key.length > PACKAGE_INDEX_MAX)
        return diag_set(diag, "it lists too many releases");
    /* A mirror that does not know may say 1970, or the year 1. */
    if (!time.length || !time_parse(time, &release.published_ms, NULL) ||
        release.published_ms < 24 * 3600 * 1000)
        release.published_ms = INT64_MAX;
    if (releases->count == releases->capacity) {
        releases->capacity = releases->capacity * 2 + 8;
        releases->at = xreallocarray(releases->at, releases->capacity, sizeof(release));
    }
    releases->at[releases->count++] = release;
    buffer_append(&releases->keys, key);
    return true;
}

static struct slice key_of(const struct releases *releases, const struct release *release)
{
    return slice_take(slice_skip(buffer_slice(&releases->keys), release->key_start),
                      release->key_length);
}

static int compare_keys(struct slice a, struct slice b)
{
    if (a.length != b.length)
        return a.length < b.length ? -1 : 1;
    return a.length ? memcmp(a.data, b.data, a.length) : 0;
}

static int by_key_then_latest(const void *left, const void *right, void *releases)
{
    const struct release *a = left, *b = right;
    int order = compare_keys(key_of(releases, a), key_of(releases, b));

    return order ? order
                 : (a->published_ms < b->published_ms) - (a->published_ms > b->published_ms);
}

void releases_sort(struct releases *releases)
{
    if (releases->count)
        qsort_r(releases->at, releases->count, sizeof(*releases->at), by_key_then_latest, releases);
}

bool releases_find(const struct releases *releases, struct slice key, int64_t *published_ms)
{
    size_t low = 0, high = releases->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (compare_keys(key_of(releases, &releases->at[middle]), key) < 0)
            low = middle + 1;
        else
            high = middle;
    }

    bool found = low < releases->count && slice_equals(key_of(releases, &releases->at[low]), key);

    *published_ms =
        found && releases->at[low].published_ms != INT64_MAX ? releases->at[low].published_ms : 0;
    return found;
}

size_t releases_size(const struct releases *releases)
{
    return releases->capacity * sizeof(*releases->at) + releases->keys.capacity;
}

void releases_free(struct releases *releases)
{
    free(releases->at);
    buffer_free(&releases->keys);
    *releases = (struct releases){0};
}

void objection_describe(struct objection objection, struct buffer *out)
{
    char time[TIME_TEXT_SIZE];

    if (objection.reason == REASON_PACKAGE_NOT_LOCKED)
        buffer_append(out, SLICE("not in the lock file"));
    else if (objection.reason != REASON_PACKAGE_TOO_NEW)
        buffer_append(out, SLICE("not allowed by the rules"));
    else if (!objection.until_ms)
        buffer_append(out, SLICE("of unknown age, since the index gives no time for it"));
    else /* rounded up to the second */
        buffer_printf(out, "too new until %.19sZ", time_format(objection.until_ms + 999, time));
}

void index_filter_note(struct index_filter *filter, struct slice version, struct objection why)
{
    struct slice lines = buffer_slice(&filter->withheld), last = {0};
    struct buffer line = {0};

    if (!filter->withheld_count ||
        (why.until_ms && (!filter->mildest.until_ms || why.until_ms < filter->mildest.until_ms)))
        filter->mildest = why;
    for (struct slice rest = lines; rest.length;)
        last = slice_split(&rest, '\n');
    text_printable(&line, slice_take(version, VERSION_SHOWN_MAX));
    buffer_append(&line, SLICE(" ("));
    if (!slice_starts_with(last, buffer_slice(&line))) {
        if (filter->withheld_count++ >= WITHHELD_NAMED)
            buffer_consume(&filter->withheld, slice_split(&lines, '\n').length + 1);
        objection_describe(why, &line);
        buffer_printf(&filter->withheld, "%s)\n", buffer_text(&line));
    }
    buffer_free(&line);
}

void index_filter_describe(const struct index_filter *filter, struct buffer *out)
{
    for (struct slice rest = buffer_slice(&filter->withheld); rest.length;) {
        buffer_append(out, slice_split(&rest, '\n'));
        buffer_append(out, slice_of(rest.length ? ", " : ""));
    }
    if (filter->withheld_count > WITHHELD_NAMED)
        buffer_printf(out, " and %zu more", filter->withheld_count - WITHHELD_NAMED);
}

void index_filter_free(struct index_filter *filter)
{
    edits_free(&filter->edits);
    buffer_free(&filter->withheld);
}

bool index_is_json_object(struct slice text, struct diag *diag)
{
    struct json_tokenizer tokenizer = {0};
    struct json_token token;
    enum json_step step;

    if (json_text_type(slice_trim(text)) != JSON_TOKEN_OBJECT)
        return diag_set(diag, "it is not a JSON object");
    json_tokenizer_feed(&tokenizer, text, true);
    while ((step = json_tokenizer_next(&tokenizer, &token)) == JSON_STEP_TOKEN)
        continue;
    return step == JSON_STEP_DONE || diag_set(diag, "it is not valid JSON: %s", tokenizer.error);
}
