#include "log/line_reader.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "log/record.h"

enum { WINDOW_SIZE = 2 * RECORD_LINE_MAX };

void log_line_reader_open(struct log_line_reader *window, int fd)
{
    char *data = window->data ? window->data : xmalloc(WINDOW_SIZE);

    *window = (struct log_line_reader){.fd = fd, .data = data};
}

void log_line_reader_free(struct log_line_reader *window)
{
    free(window->data);
    *window = (struct log_line_reader){0};
}

static struct slice load(struct log_line_reader *window, off_t base, size_t size)
{
    ssize_t got = TEMP_FAILURE_RETRY(pread(window->fd, window->data, size, base));

    if (got < 0)
        window->error = errno;
    window->base = base;
    window->length = got > 0 ? (size_t)got : 0;
    return (struct slice){window->data, window->length};
}

static struct slice load_before(struct log_line_reader *window, off_t end)
{
    off_t base = end > WINDOW_SIZE ? end - WINDOW_SIZE : 0;

    return load(window, base, (size_t)(end - base));
}

static bool holds_position(const struct log_line_reader *window)
{
    return window->position >= window->base &&
           window->position <= window->base + (off_t)window->length;
}

off_t log_line_reader_to_end(struct log_line_reader *window)
{
    off_t size = lseek(window->fd, 0, SEEK_END);

    window->position = 0;
    for (off_t end = size; end > 0; end = window->base) {
        struct slice bytes = load_before(window, end);
        const char *newline = memrchr(bytes.data, '\n', bytes.length);

        if (newline) {
            window->position = window->base + (newline + 1 - bytes.data);
            break;
        }
    }
    return size > 0 ? size - window->position : 0;
}

bool log_line_reader_next(struct log_line_reader *window, struct slice *line)
{
    struct slice rest = {window->data, window->length};
    const char *newline = NULL;

    if (holds_position(window)) {
        rest = slice_skip(rest, (size_t)(window->position - window->base));
        newline = memchr(rest.data, '\n', rest.length);
    }
    if (!newline) {
        rest = log_line_reader_rest(window);
        newline = memchr(rest.data, '\n', rest.length);
    }
    if (!newline && rest.length < WINDOW_SIZE)
        return false;
    *line = newline ? slice_take(rest, (size_t)(newline - rest.data)) : rest;
    window->position += (off_t)line->length + (newline != NULL);
    return true;
}

/* The line that ends at the position, as far as the window holds it. */
static bool find_previous(struct log_line_reader *window, struct slice *line)
{
    size_t end = (size_t)(window->position - window->base);

    if (end > 0 && window->data[end - 1] == '\n')
        end--;

    const char *newline = memrchr(window->data, '\n', end);
    const char *start = newline ? newline + 1 : window->data;

    *line = (struct slice){start, end - (size_t)(start - window->data)};
    return newline || window->base == 0;
}

bool log_line_reader_previous(struct log_line_reader *window, struct slice *line)
{
    if (window->position == 0)
        return false;
    if (!holds_position(window) || !find_previous(window, line)) {
        load_before(window, window->position);
        if (window->length == 0 || !holds_position(window))
            return false;
        find_previous(window, line);
    }
    window->position = window->base + (line->data - window->data);
    return true;
}

struct slice log_line_reader_rest(struct log_line_reader *window)
{
    return load(window, window->position, WINDOW_SIZE);
}
