/* Reads the capture that a record names, and checks it against the record's hash. */
#pragma once

#include <jansson.h>

#include "common/store/state.h"
#include "log/record.h"

enum capture_state {
    CAPTURE_NONE, /* the record names none */
    CAPTURE_INTACT,
    CAPTURE_WAS_DROPPED,
    CAPTURE_MISSING,
    CAPTURE_UNREADABLE,
    CAPTURE_EDITED,
};

/* With CAPTURE_INTACT, `*capture` is a new reference, unless `capture` is NULL. With those after
 * it, `diag` has a sentence about "the capture". */
enum capture_state capture_file_read(const struct state *state, const struct record *record,
                                     json_t **capture, struct diag *diag);

/* A string of a capture, which may hold NUL; empty for anything else. */
struct slice capture_text(const json_t *string);
/* Appends the bytes that a body or a message of a capture has kept. */
void capture_body_bytes(const json_t *body, struct buffer *out);
/* Appends, in words, how those fall short of the whole body, if they do. */
void capture_body_remark(const json_t *body, struct buffer *out);
