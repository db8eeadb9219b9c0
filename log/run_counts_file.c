#include "log/run_counts_file.h"

#include <stdlib.h>

#include "common/store/sandbox.h"

#define COUNTS_FILE "counts.json"

/* Escapes can double the text. */
enum { FILE_MAX = 4 * RUN_COUNTS_TEXT_MAX };

struct run_counts *run_counts_file_read(const struct state *state, const char *sandbox)
{
    char path[SANDBOX_PATH_SIZE];
    struct buffer text = {0};
    json_t *saved =
        state_read(state, sandbox_path(sandbox, COUNTS_FILE, path), FILE_MAX, &text, NULL)
            ? json_loads(buffer_text(&text), 0, NULL)
            : NULL;
    struct run_counts *counts = run_counts_new(saved);

    json_decref(saved);
    buffer_free(&text);
    return counts;
}

void run_counts_file_write(const struct state *state, const char *sandbox,
                           const struct run_counts *counts)
{
    char path[SANDBOX_PATH_SIZE];
    json_t *saved = run_counts_save(counts);
    char *text = must(json_dumps(saved, JSON_COMPACT));

    state_write(state, sandbox_path(sandbox, COUNTS_FILE, path), slice_of(text), STATE_VOLATILE,
                NULL);
    free(text);
    json_decref(saved);
}
