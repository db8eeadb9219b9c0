#include "ctl/cli/output.h"

#include <stdarg.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/control/message.h"
#include "common/text.h"
#include "ctl/cli/command.h"

enum { COLUMN_GAP = 2, NARROWEST_CUT = 12 };

struct cell {
    char *text; /* printable ASCII, so its length is its width */
    enum colour colour;
};

struct column {
    size_t width;
    bool right;
};

struct grid {
    struct column *columns;
    size_t column_count;
    struct cell *cells; /* the headings first */
    size_t cell_count, capacity;
};

static struct {
    int status; /* EXIT_DONE until there is one */
    struct diag diag;
} first_failure;
static bool answered_in_json;

static PRINTF_LIKE(1, 0) char *format_text(const char *format, va_list arguments)
{
    char *text;

    return must(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

/* Later lines are indented, so that no text can pass for a message of its own. */
static PRINTF_LIKE(2, 0) void complain(const char *label, const char *format, va_list arguments)
{
    char *text = format_text(format, arguments);
    struct slice rest = slice_of(text);
    struct buffer message = {0};

    buffer_printf(&message, "egressctl: %s", label);
    do {
        text_printable(&message, slice_split(&rest, '\n'));
        buffer_append(&message, rest.length ? SLICE("\n  ") : SLICE("\n"));
    } while (rest.length);
    fflush(stdout);
    fputs(buffer_text(&message), stderr);
    buffer_free(&message);
    free(text);
}

int fail(int status, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    char *text = format_text(format, arguments);
    va_end(arguments);

    notice("%s", text);
    if (!first_failure.status) {
        first_failure.status = status;
        diag_set(&first_failure.diag, "%s", text);
    }
    free(text);
    return status;
}

int fail_with(int status, const struct diag *diag)
{
    bool first = !first_failure.status;

    fail(status, "%s", diag->text);
    if (first)
        first_failure.diag.code = diag->code;
    return status;
}

void print_error_as_json(void)
{
    const struct diag *diag = &first_failure.diag;
    bool misused = first_failure.status == EXIT_USAGE && diag->code == ERROR_OTHER;

    if (first_failure.status && !answered_in_json)
        print_json(json_pack("{ss so}", "error",
                             misused ? "invalid_argument" : error_code_name(diag->code), "message",
                             message_string(diag->text)));
}

void notice(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    complain("", format, arguments);
    va_end(arguments);
}

void warning(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    complain("warning: ", format, arguments);
    va_end(arguments);
}

void print_json(json_t *value)
{
    json_dumpf(must(value), stdout,
               JSON_COMPACT | JSON_ENSURE_ASCII | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    putchar('\n');
    json_decref(value);
    answered_in_json = true;
}

const char *colour(FILE *stream, enum colour which)
{
    static const char *const sequences[] = {
        [COLOUR_NONE] = "\033[0m",    [COLOUR_RED] = "\033[31m", [COLOUR_GREEN] = "\033[32m",
        [COLOUR_YELLOW] = "\033[33m", [COLOUR_DIM] = "\033[2m",  [COLOUR_BOLD] = "\033[1m",
    };
    const char *refused = getenv("NO_COLOR"), *terminal = getenv("TERM");

    if ((refused && *refused) || (terminal && strcmp(terminal, "dumb") == 0))
        return "";
    return isatty(fileno(stream)) ? sequences[which] : "";
}

unsigned terminal_width(FILE *stream)
{
    struct winsize size;

    return ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}

struct grid *grid_new(const char *const *headings)
{
    struct grid *grid = xcalloc(1, sizeof *grid);

    do
        grid->column_count++;
    while (headings[grid->column_count]);
    grid->columns = xcalloc(grid->column_count, sizeof *grid->columns);
    for (size_t i = 0; i < grid->column_count; i++) {
        grid->columns[i].right = headings[i][0] == '>';
        grid_cell(grid, COLOUR_BOLD, "%s", headings[i] + grid->columns[i].right);
    }
    return grid;
}

void grid_cell(struct grid *grid, enum colour which, const char *format, ...)
{
    struct column *column = &grid->columns[grid->cell_count % grid->column_count];

    va_list arguments;

    va_start(arguments, format);
    char *text = format_text(format, arguments);
    va_end(arguments);

    char *shown = text_printable_copy(slice_of(text));

    if (strlen(shown) > column->width)
        column->width = strlen(shown);
    if (grid->cell_count == grid->capacity) {
        grid->capacity = 2 * grid->capacity + 16;
        grid->cells = xreallocarray(grid->cells, grid->capacity, sizeof *grid->cells);
    }
    grid->cells[grid->cell_count++] = (struct cell){shown, which};
    free(text);
}

static void fit_columns(struct grid *grid, size_t room)
{
    size_t total = COLUMN_GAP * (grid->column_count - 1);

    for (size_t i = 0; i < grid->column_count; i++)
        total += grid->columns[i].width;
    for (; total > room; total--) {
        struct column *widest = grid->columns;

        for (size_t i = 1; i < grid->column_count; i++)
            if (grid->columns[i].width > widest->width)
                widest = &grid->columns[i];
        if (widest->width <= NARROWEST_CUT)
            return;
        widest->width--;
    }
}

/* Spaces are owed until text follows them, so that no line ends in any. */
static void print_cell(const struct cell *cell, const struct column *column, size_t *owed,
                       FILE *stream)
{
    size_t length = strlen(cell->text);
    const char *start = cell->colour ? colour(stream, cell->colour) : "";

    if (length > column->width) {
        length = column->width;
        memcpy(cell->text + length - 3, "...", sizeof "...");
    }
    if (column->right)
        *owed += column->width - length;
    if (length) {
        fprintf(stream, "%*s%s%s%s", (int)*owed, "", start, cell->text,
                *start ? colour(stream, COLOUR_NONE) : "");
        *owed = 0;
    }
    *owed += COLUMN_GAP + (column->right ? 0 : column->width - length);
}

void grid_print(struct grid *grid, FILE *stream)
{
    unsigned room = terminal_width(stream);
    size_t owed = 0;

    if (room)
        fit_columns(grid, room);
    for (size_t i = 0; i < grid->cell_count; i++) {
        size_t column = i % grid->column_count;

        print_cell(&grid->cells[i], &grid->columns[column], &owed, stream);
        free(grid->cells[i].text);
        if (column + 1 == grid->column_count || i + 1 == grid->cell_count) {
            fputc('\n', stream);
            owed = 0;
        }
    }
    free(grid->cells);
    free(grid->columns);
    free(grid);
}
