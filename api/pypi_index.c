/* Reads and filters a simple index. Each file has a time of its own, since one can be added to an
 * old version. */
#include "api/pypi.h"

#include "common/text.h"
#include "content/json_text.h"

/* Goes over the files of an index in either form. */
struct file_cursor {
    const struct package_index *index;
    bool is_json;
    struct slice rest;

    struct slice entry;         /* the object, or the element from <a to </a> */
    struct slice time, version; /* the version is empty if the file is no package */
    bool is_yanked;
    struct buffer key, scratch[2];
};

static struct file_cursor files_of(const struct package_index *index)
{
    bool is_json = slice_starts_with(slice_trim(index->text), SLICE("{"));

    return (struct file_cursor){.index = index,
                                .is_json = is_json,
                                .rest =
                                    is_json ? json_text_member(index->text, "files") : index->text};
}

static void cursor_free(struct file_cursor *cursor)
{
    buffer_free(&cursor->key);
    buffer_free(&cursor->scratch[0]);
    buffer_free(&cursor->scratch[1]);
}

static void append_segments(struct slice path, struct buffer *key)
{
    while (path.length) {
        struct slice segment = slice_split(&path, '/');

        if (slice_equals(segment, SLICE(".."))) {
            while (buffer_length(key) && key->data[--key->end] != '/')
                continue;
        } else if (segment.length && !slice_equals(segment, SLICE("."))) {
            buffer_append_byte(key, '/');
            text_from_percent(key, segment);
        }
    }
}

/* The key is the decoded path that the link leads to, on whichever host. */
static void follow_link(struct file_cursor *cursor, struct slice url)
{
    struct slice name, file = {0};

    url = slice_split(&url, '#');
    url = slice_split(&url, '?');
    buffer_clear(&cursor->key);
    if (slice_take_prefix(&url, SLICE("https://")) || slice_take_prefix(&url, SLICE("http://")) ||
        slice_take_prefix(&url, SLICE("//")))
        slice_split(&url, '/');
    else if (!slice_starts_with(url, SLICE("/")))
        append_segments(cursor->index->path, &cursor->key);
    append_segments(url, &cursor->key);
    for (struct slice rest = buffer_slice(&cursor->key); rest.length;)
        file = slice_split(&rest, '/');
    if (!pypi_read_filename(file, &name, &cursor->version))
        cursor->version = SLICE("");
}

static bool next_object(struct file_cursor *cursor)
{
    static const char *const keys[] = {"url", "upload-time", "yanked"};
    struct slice members[COUNT_OF(keys)];

    if (!json_text_next_element(&cursor->rest, &cursor->entry))
        return false;
    if (json_text_pick(cursor->entry, keys, COUNT_OF(keys), members))
        members[0] = SLICE("");
    follow_link(cursor, json_text_string(members[0], &cursor->scratch[0]));
    if (!members[0].length)
        cursor->version = SLICE("");
    cursor->time = json_text_string(members[1], &cursor->scratch[1]);
    cursor->is_yanked = json_text_type(members[2]) == JSON_TOKEN_TRUE ||
                        json_text_type(members[2]) == JSON_TOKEN_STRING;
    return true;
}

static struct slice take_until(struct slice *rest, const char *stops)
{
    size_t length = 0;

    while (length < rest->length && !(rest->data[length] && strchr(stops, rest->data[length])))
        length++;

    struct slice taken = slice_take(*rest, length);

    *rest = slice_skip(*rest, length);
    return taken;
}

static void skip_spaces(struct slice *rest)
{
    while (rest->length && (uint8_t)rest->data[0] <= ' ')
        *rest = slice_skip(*rest, 1);
}

/* False at the end of the tag. */
static bool next_attribute(struct slice *rest, struct slice *name, struct slice *value)
{
    skip_spaces(rest);
    if (!rest->length || slice_take_prefix(rest, SLICE(">")))
        return false;
    *name = take_until(rest, "=> \t\r\n");
    *value = SLICE("");
    skip_spaces(rest);
    if (!slice_take_prefix(rest, SLICE("=")))
        return true;
    skip_spaces(rest);
    if (slice_take_prefix(rest, SLICE("\"")))
        *value = slice_split(rest, '"');
    else if (slice_take_prefix(rest, SLICE("'")))
        *value = slice_split(rest, '\'');
    else
        *value = take_until(rest, "> \t\r\n");
    return true;
}

static bool next_anchor(struct file_cursor *cursor)
{
    struct slice *rest = &cursor->rest, url = SLICE("/");

    do
        slice_split(rest, '<');
    while (rest->length >= 2 &&
           (ascii_lower(rest->data[0]) != 'a' || (uint8_t)rest->data[1] > ' '));
    if (rest->length < 2)
        return false;

    struct slice start = {rest->data - 1, rest->length + 1};

    *rest = slice_skip(*rest, 1);
    cursor->time = SLICE("");
    cursor->is_yanked = false;
    for (struct slice name, value; next_attribute(rest, &name, &value);) {
        if (slice_equals_nocase(name, SLICE("href")))
            url = value;
        else if (slice_equals_nocase(name, SLICE("data-upload-time")))
            cursor->time = value;
        cursor->is_yanked |= slice_equals_nocase(name, SLICE("data-yanked"));
    }
    take_until(rest, "<");
    if (slice_equals_nocase(slice_take(*rest, 4), SLICE("</a>")))
        *rest = slice_skip(*rest, 4);
    cursor->entry = slice_take(start, start.length - rest->length);
    follow_link(cursor, url);
    return true;
}

static bool next_file(struct file_cursor *cursor)
{
    return cursor->is_json ? next_object(cursor) : next_anchor(cursor);
}

bool pypi_read_index(const struct package_index *index, struct releases *releases,
                     struct diag *diag)
{
    struct file_cursor cursor = files_of(index);
    bool ok = !cursor.is_json || index_is_json_object(index->text, diag);

    while (ok && next_file(&cursor))
        if (cursor.version.length)
            ok = releases_add(releases, buffer_slice(&cursor.key), cursor.time, diag);
    cursor_free(&cursor);
    return ok;
}

static struct objection weigh(const struct file_cursor *cursor, struct index_filter *filter)
{
    return cursor->version.length
               ? filter->weigh(filter->context, cursor->version, buffer_slice(&cursor->key))
               : (struct objection){0};
}

static struct slice version_key(const struct file_cursor *cursor, struct buffer *room)
{
    buffer_clear(room);
    pypi_spell_version(cursor->version, room);
    return buffer_slice(room);
}

static void yank(const struct file_cursor *cursor, struct objection objection, struct edits *edits)
{
    struct buffer text = {0};

    buffer_printf(&text, "%s\"Withheld by egress policy: ", cursor->is_json ? "" : " data-yanked=");
    objection_describe(objection, &text);
    buffer_append_byte(&text, '"');
    if (cursor->is_json)
        edits_set_member(edits, cursor->entry, "yanked", buffer_slice(&text));
    else
        edits_replace(edits, (struct slice){cursor->entry.data + 2, 0}, buffer_slice(&text));
    buffer_free(&text);
}

/* Installers choose a yanked file only if its version is pinned (PEP 592), and are then told why it
 * is refused. Where another file of that version would do, this one is taken out instead. */
void pypi_filter_index(const struct package_index *index, struct index_filter *filter)
{
    struct file_cursor cursor = files_of(index), first_pass = cursor;
    struct item_filter items = {0};
    struct releases usable = {0};
    struct buffer room = {0};
    int64_t unused;

    while (next_file(&first_pass))
        if (first_pass.version.length && !weigh(&first_pass, filter).reason)
            releases_add(&usable, version_key(&first_pass, &room), SLICE(""), NULL);
    releases_sort(&usable);
    while (next_file(&cursor)) {
        struct objection objection = weigh(&cursor, filter);
        bool goes =
            objection.reason && releases_find(&usable, version_key(&cursor, &room), &unused);

        if (cursor.is_json)
            edits_filter_item(&filter->edits, &items, cursor.entry, cursor.entry, !goes);
        else if (goes)
            edits_replace(&filter->edits, cursor.entry, SLICE(""));
        if (objection.reason && !goes && !cursor.is_yanked)
            yank(&cursor, objection, &filter->edits);
        if (goes) {
            buffer_clear(&room);
            buffer_printf(&room, "a file of %.*s", SLICE_ARGS(cursor.version));
        }
        if (goes || (objection.reason && !cursor.is_yanked))
            index_filter_note(filter, goes ? buffer_slice(&room) : cursor.version, objection);
    }
    buffer_free(&room);
    releases_free(&usable);
    cursor_free(&first_pass);
    cursor_free(&cursor);
}
