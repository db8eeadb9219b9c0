#include "ctl/run/summary.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/store/file.h"
#include "common/text.h"
#include "ctl/cli/output.h"

void run_summary_init(struct run_summary *summary, const char *sandbox)
{
    *summary =
        (struct run_summary){must(json_pack("{ss}", "sandbox", sandbox)), must(json_array())};
}

void run_summary_free(struct run_summary *summary)
{
    json_decref(summary->json);
    json_decref(summary->lines);
}

void run_summary_add(struct run_summary *summary, const char *key, json_t *value,
                     run_summary_describe *describe)
{
    json_object_set_new(summary->json, key, must(value));
    if (describe)
        describe(summary, json_object_get(summary->json, key));
}

void run_summary_note(struct run_summary *summary, const char *format, ...)
{
    char *raw, *line;
    va_list arguments;

    va_start(arguments, format);
    raw = must(vasprintf(&raw, format, arguments) < 0 ? NULL : raw);
    va_end(arguments);
    line = text_printable_copy(slice_of(raw));
    json_array_append_new(summary->lines, json_string(line));
    free(line);
    free(raw);
}

void run_summary_format(const struct run_summary *summary, struct buffer *out)
{
    char *text =
        must(json_dumps(summary->json, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15)));

    buffer_printf(out, "%s\n", text);
    free(text);
}

/* Whether the command left a line of standard error open. What went into a pipe cannot be known,
 * and then the answer is `guess`. */
static bool line_is_open(bool terminal_mid_line, bool guess)
{
    struct stat status;
    char last = '\n';

    if (isatty(STDERR_FILENO))
        return terminal_mid_line;
    if (fstat(STDERR_FILENO, &status) != 0 || !S_ISREG(status.st_mode))
        return guess;

    int file = open("/proc/self/fd/2", O_RDONLY | O_CLOEXEC);
    bool known = status.st_size == 0 || pread(file, &last, 1, status.st_size - 1) == 1;

    file_close(file);
    return known ? last != '\n' : guess;
}

void run_summary_print(const struct run_summary *summary, bool json, bool terminal_mid_line)
{
    struct buffer text = {0};

    if (line_is_open(terminal_mid_line, json))
        buffer_append_byte(&text, '\n');
    if (json)
        run_summary_format(summary, &text);
    fputs(buffer_text(&text), stderr);
    for (size_t i = 0; !json && i < json_array_size(summary->lines); i++)
        notice("%s", json_string_value(json_array_get(summary->lines, i)));
    buffer_free(&text);
}
