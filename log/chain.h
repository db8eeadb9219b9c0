/* The end of the log's hash chain: finds it in the files, and makes the lines that continue it. */
#pragma once

#include "common/units.h"
#include "log/hash.h"
#include "log/record.h"

struct log_chain {
    uint64_t seq; /* of the last record; 0 before the first */
    struct log_hash head;
    bool names_machine; /* the next record does */

    struct log_hasher hasher;
    int64_t time_ms; /* the last time written, with its text */
    char time[TIME_TEXT_SIZE];
};

/* Appends the next line, with its newline. */
void log_chain_extend(struct log_chain *chain, const struct record *record, struct buffer *out);

/* Continues from the last whole line of a file; changes nothing if there is none. Fails if it
 * cannot be read, or was written by a newer version. */
bool log_chain_resume(struct log_chain *chain, int fd, struct diag *diag);

/* Makes a file that a crash has torn end in a whole line. If that removes bytes, appends to
 * `report` how many and what they were. */
bool log_chain_mend(int fd, struct buffer *report, struct diag *diag);

void log_chain_free(struct log_chain *chain);
