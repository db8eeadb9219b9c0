/* Lists of patterns, as people type and save them. */
#pragma once

#include "common/buffer.h"
#include "common/diag.h"

typedef bool list_taker(struct slice entry, void *context, struct diag *diag);

/* Calls `take` for each entry of a list file. The diagnostic names the line. */
bool list_each_in_file(struct slice bytes, list_taker *take, void *context, struct diag *diag);

/* The same for one word of a command line, where only commas separate entries. */
bool list_each_in_word(struct slice word, list_taker *take, void *context, struct diag *diag);
