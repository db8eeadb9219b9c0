/* The bytes of a text file, as UTF-8. Every reader of a file that people edit goes through this. */
#pragma once

#include "common/buffer.h"
#include "common/diag.h"

/* Sets `*text` to `bytes` as UTF-8 without a byte order mark. It points into `bytes`, or into
 * `storage` if they were UTF-16. For that iconv loads a module, so a process that can open no file
 * must be given text that is decoded already. */
bool text_decode(struct slice bytes, struct buffer *storage, struct slice *text, struct diag *diag);

/* Takes a line off `*rest`, and returns it without its LF, CRLF or CR. */
struct slice text_next_line(struct slice *rest);
