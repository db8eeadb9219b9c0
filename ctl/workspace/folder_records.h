/* The stored form of a folder index: a version and a NUL, a header, the records of the folders that
 * matter, and then those of all. A folder comes before those in it. It is a cache, in this
 * machine's byte order. */
#pragma once

#include "common/buffer.h"

struct folder_header {
    /* The records' watch keys hold only for the watch with this token, on these roots. */
    uint64_t token, roots_hash;
    uint64_t scope_hash;     /* of the roots and what was skipped; 0 if a folder is not watched */
    uint64_t summary_length; /* of the records that matter */
};

struct folder_state {
    uint64_t inode, changed_ns; /* 0 if a later change might not move it */
    uint64_t watch_key;         /* or 0 */
    uint32_t matters;           /* to the walk's visitor */
};

struct folder_record {
    struct folder_state state;
    struct slice path; /* a NUL follows it */
    struct slice entries;
};

void folder_header_write(struct buffer *text, const char *version, struct folder_header header);
void folder_record_write(struct buffer *text, const struct folder_record *record);
void folder_entry_write(struct buffer *entries, const char *name, bool is_folder);

/* These take what they read from the front of `text`, and point into it. */
bool folder_header_read(struct slice *text, const char *version, struct folder_header *header);
bool folder_record_read(struct slice *text, struct folder_record *record);
/* Returns the name, or NULL at the end. */
const char *folder_entry_read(struct slice *entries, bool *is_folder);
