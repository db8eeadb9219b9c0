/* The messages between a worker and the supervisor: batches of packed records one way, receipts
 * the other. The layout is the machine's own. After a restart the worker may be of an earlier
 * release: log/batch_layout.h converts its records, and the other structs here must not change. */
#pragma once

#include <jansson.h>

#include "common/store/sandbox.h"
#include "log/record.h"

enum { LOG_BATCH_MAX = 64 * 1024 };

/* A batch is this, then records. */
struct log_batch_head {
    uint64_t ticket; /* the highest among its records; 0 if none wants a receipt */
    uint64_t lost;   /* records that the worker had to drop since its last batch */
};

enum log_condition {
    LOG_AVAILABLE,
    LOG_UNAVAILABLE,
};

struct log_receipt {
    uint64_t written; /* every ticket up to this one is settled ... */
    uint64_t dropped; /* ... but those up to this one that were unsettled before are lost */
    uint64_t condition;
};

/* Sent in place of a receipt, from which its size tells it: the sandbox has outrun its share of the
 * history, and none of its work may begin for this long. */
struct log_pace {
    int64_t delay_ms;
    char sandbox[SANDBOX_NAME_MAX + 1];
};

/* The most that log_batch_pack() appends. */
enum {
    LOG_PACKED_MAX = 256 + 10 * RECORD_WORD_MAX + 2 * RECORD_FILE_MAX + 2 * RECORD_PROSE_MAX +
                     RECORD_PATH_MAX + RECORD_ACTIONS_MAX
};

/* Leaves out the time, which is the supervisor's to tell. */
void log_batch_pack(const struct record *record, struct buffer *out);

/* Takes the first record off `bytes`, from which it borrows its text. False if the bytes are
 * malformed, or are a record that only the supervisor may write. */
bool log_batch_unpack(struct slice *bytes, struct record *record);

/* How this release packs a record: the "size" of its fixed part, the offset and size of that part's
 * "members" by name, the offset of the "lengths" of its "texts", and the order of the "reasons".
 * The reference is borrowed. For one thread only. */
json_t *log_batch_layout(void);
