#include "ctl/workspace/folder_records.h"

/* The path and a NUL follow it, and then the entries. Each is 'd' or 'f', the name and a NUL. */
struct stored_record {
    uint64_t inode, changed_ns, watch_key, entries_length;
    uint32_t path_length, matters;
};

static void put(struct buffer *text, const void *bytes, size_t size)
{
    buffer_append(text, (struct slice){bytes, size});
}

void folder_header_write(struct buffer *text, const char *version, struct folder_header header)
{
    put(text, version, strlen(version) + 1);
    put(text, &header, sizeof header);
}

void folder_record_write(struct buffer *text, const struct folder_record *record)
{
    const struct folder_state *state = &record->state;
    struct stored_record stored = {state->inode,
                                   state->changed_ns,
                                   state->watch_key,
                                   record->entries.length,
                                   (uint32_t)record->path.length,
                                   state->matters};

    put(text, &stored, sizeof stored);
    put(text, record->path.data, record->path.length + 1);
    buffer_append(text, record->entries);
}

void folder_entry_write(struct buffer *entries, const char *name, bool is_folder)
{
    buffer_append_byte(entries, is_folder ? 'd' : 'f');
    put(entries, name, strlen(name) + 1);
}

static bool take(struct slice *text, void *out, size_t size)
{
    if (text->length < size)
        return false;
    memcpy(out, text->data, size);
    *text = slice_skip(*text, size);
    return true;
}

bool folder_header_read(struct slice *text, const char *version, struct folder_header *header)
{
    return slice_equals(slice_split(text, '\0'), slice_of(version)) &&
           take(text, header, sizeof *header);
}

bool folder_record_read(struct slice *text, struct folder_record *record)
{
    struct stored_record stored;

    if (!take(text, &stored, sizeof stored) || stored.path_length >= text->length ||
        stored.entries_length >= text->length - stored.path_length ||
        text->data[stored.path_length] != '\0' ||
        text->data[stored.path_length + stored.entries_length] != '\0')
        return false;
    *record = (struct folder_record){
        {stored.inode, stored.changed_ns, stored.watch_key, stored.matters},
        {text->data, stored.path_length},
        {text->data + stored.path_length + 1, stored.entries_length},
    };
    *text = slice_skip(*text, record->path.length + 1 + record->entries.length);
    return true;
}

const char *folder_entry_read(struct slice *entries, bool *is_folder)
{
    struct slice entry = slice_split(entries, '\0');

    if (entry.length < 2)
        return NULL;
    *is_folder = entry.data[0] == 'd';
    return entry.data + 1;
}
