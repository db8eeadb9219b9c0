/* A workspace's stored index of folders. What is read lies in the text, is ended as a C string is,
 * and is written back the same. */
#include "tests/fuzz/fuzz.h"

#include "ctl/workspace/folder_records.h"

static void fuzz(struct slice input)
{
    struct slice rest = input;
    struct buffer again = {0};
    struct folder_header header;
    bool is_folder;

    if (!folder_header_read(&rest, "v", &header))
        return;
    folder_header_write(&again, "v", header);
    for (struct folder_record record; folder_record_read(&rest, &record);) {
        const char *end = record.entries.data + record.entries.length;

        folder_record_write(&again, &record);
        REQUIRE(strlen(record.path.data) <= record.path.length);
        for (const char *name; (name = folder_entry_read(&record.entries, &is_folder));)
            REQUIRE(*name && name + strlen(name) < end);
    }
    REQUIRE(slice_starts_with(input, buffer_slice(&again)));
    buffer_free(&again);
}
