#include "ctl/help/help.h"

#include "ctl/cli/output.h"

enum { PAGE_WIDTH = 100, NARROWEST_PAGE = 60, COMMAND_COLUMN = 20, FLAG_COLUMN = 28 };

const char help_first_steps[] =
    "egressctl run --allow-host example.com -- curl https://example.com/\n"
    "egressctl allow-host api.example.com --method GET\n"
    "egressctl limit --upload 10MB\n"
    "egressctl log --blocked";

/* Prints `text` and a newline, from `column`, where the cursor is; later lines start there too. */
static void print_wrapped(FILE *stream, struct slice text, size_t column)
{
    size_t width = terminal_width(stream), at = column;

    if (width < NARROWEST_PAGE || width > PAGE_WIDTH)
        width = PAGE_WIDTH;
    while (text.length) {
        struct slice word = slice_split(&text, ' ');

        if (at > column && at + 1 + word.length >= width) {
            fprintf(stream, "\n%*s", (int)column, "");
            at = column;
        }
        at += (size_t)fprintf(stream, "%s%.*s", at > column ? " " : "", SLICE_ARGS(word));
    }
    fputc('\n', stream);
}

/* Lines run together into paragraphs, but for indented ones, which are kept as they are. */
static void print_paragraphs(FILE *stream, struct slice text)
{
    struct buffer paragraph = {0};

    while (text.length) {
        struct slice line = slice_split(&text, '\n');
        bool prose = line.length && line.data[0] != ' ';

        if (prose)
            buffer_printf(&paragraph, "%.*s ", SLICE_ARGS(line));
        if (buffer_length(&paragraph) && (!prose || !text.length)) {
            print_wrapped(stream, buffer_slice(&paragraph), 0);
            buffer_clear(&paragraph);
        }
        if (!prose)
            fprintf(stream, "%.*s\n", SLICE_ARGS(line));
    }
    buffer_free(&paragraph);
}

static void print_heading(FILE *stream, const char *heading)
{
    fprintf(stream, "\n%s%s:%s\n", colour(stream, COLOUR_BOLD), heading,
            colour(stream, COLOUR_NONE));
}

/* Finishes an entry of a list, whose term took `used` columns. */
static void print_meaning(FILE *stream, int used, int column, const char *meaning)
{
    if (used + 2 > column) {
        fputc('\n', stream);
        used = 0;
    }
    fprintf(stream, "%*s", column - used, "");
    print_wrapped(stream, slice_of(meaning), (size_t)column);
}

static void print_flag(FILE *stream, const struct flag *flag)
{
    int used = fprintf(stream, "  ");

    if (flag->letter)
        used += fprintf(stream, "-%c, ", flag->letter);
    used += fprintf(stream, "--%s", flag->name);
    if (flag->value)
        used += fprintf(stream, " %s", flag->value);
    print_meaning(stream, used, FLAG_COLUMN, flag->help);
}

static void print_examples(FILE *stream, const char *examples)
{
    struct slice rest = slice_of(examples);

    if (rest.length)
        print_heading(stream, "Examples");
    while (rest.length) {
        struct slice line = slice_split(&rest, '\n');

        fprintf(stream, "  %.*s\n", SLICE_ARGS(line));
    }
}

/* Lists the commands whose names go on from `words`. */
static void print_commands(FILE *stream, const char *words)
{
    const struct command *command;
    const char *heading, *previous = "";

    for (size_t i = 0; (command = command_at(i, &heading)); i++) {
        if (*words &&
            (!command_is_under(command, slice_of(words)) || !command->name[strlen(words)]))
            continue;
        if (*words)
            heading = "Commands";
        if (strcmp(heading, previous) != 0)
            print_heading(stream, heading);
        previous = heading;
        print_meaning(stream, fprintf(stream, "  %s", command->name), COMMAND_COLUMN,
                      command->summary);
    }
}

static void print_command(FILE *stream, const struct command *command)
{
    const struct flag *flag = command_flag_at(command, 0);

    fprintf(stream, "Usage: egressctl %s%s%s%s\n\n", command->name, flag ? " [FLAG...]" : "",
            command->operands ? " " : "", command->operands ? command->operands : "");
    print_wrapped(stream, slice_of(command->summary), 0);
    if (command->details) {
        fputc('\n', stream);
        print_paragraphs(stream, slice_of(command->details));
    }
    if (flag)
        print_heading(stream, "Flags");
    for (size_t i = 0; (flag = command_flag_at(command, i)); i++)
        print_flag(stream, flag);
    print_commands(stream, command->name);
    print_examples(stream, command->examples);
    fputs("\nGlobal options: -s SANDBOX, --state DIR, --json. See `egressctl --help`.\n", stream);
}

static void print_overview(FILE *stream)
{
    fputs("Usage: egressctl [-s SANDBOX] COMMAND [ARGUMENT...]\n\negressctl: " HELP_PURPOSE ".\n",
          stream);
    print_commands(stream, "");
    print_heading(stream, "Global options, before or after the command");
    for (const struct flag *flag = global_flags; flag->name; flag++)
        print_flag(stream, flag);
    print_examples(stream, help_first_steps);
    fputs("\nExit status: 0 done, 1 refused or failed, 2 bad usage or a bad rule.\n"
          "`egressctl COMMAND --help` explains one command.\n",
          stream);
}

static bool print_family(FILE *stream, const char *words)
{
    const struct command *command;
    struct buffer examples = {0};
    bool found = false;

    for (size_t i = 0; (command = command_at(i, NULL)); i++) {
        if (!command_is_under(command, slice_of(words)))
            continue;
        found = true;
        if (command->examples)
            buffer_printf(&examples, "%.*s\n", (int)strcspn(command->examples, "\n"),
                          command->examples);
    }
    if (found) {
        fprintf(stream, "Usage: egressctl %s COMMAND [ARGUMENT...]\n", words);
        print_commands(stream, words);
        print_examples(stream, buffer_text(&examples));
    }
    buffer_free(&examples);
    return found;
}

bool help_print(FILE *stream, const char *words)
{
    const struct command *command = command_named(slice_of(words));

    if (command)
        print_command(stream, command);
    else if (!*words)
        print_overview(stream);
    else
        return print_family(stream, words);
    return true;
}
