#include "ctl/help/man_page.h"

#include <ctype.h>

#include "ctl/help/help.h"

static const char closing[] =
    ".SH ENVIRONMENT\n"
    ".TP\n.B EGRESS_STATE\n"
    "The state directory. Without it, that is " STATE_SYSTEM_PATH " for root, and for anyone else\n"
    "egress in $XDG_STATE_HOME or ~/.local/state.\n"
    ".TP\n.B NO_COLOR\nTurns colour off. It is used only on a terminal in any case.\n"
    ".SH EXIT STATUS\n"
    "0 if done, 1 if refused or failed, 2 for bad usage or a bad rule.\n"
    ".B run\npasses on the status of its command.\n"
    "With \\-\\-json, any other command that fails also prints an object with\n"
    ".B error\n(a code such as exists, not_found or address_in_use) and\n.BR message .\n"
    ".SH SEE ALSO\n.BR egressd (8),\n.BR egress\\-policy (5),\n"
    "and the manual in\n.I share/doc/egressd\nunder the installation's prefix.\n";

/* In prose, `words` become bold. */
static void print_text(FILE *stream, struct slice text, bool prose)
{
    bool bold = false;

    for (size_t i = 0; i < text.length; i++) {
        char c = text.data[i];

        if (c == '`' && prose) {
            bold = !bold;
            fputs(bold ? "\\fB" : "\\fR", stream);
        } else if (c == '-' || c == '\\') {
            fputs(c == '-' ? "\\-" : "\\e", stream);
        } else if (c == '\'') {
            fputs("\\(aq", stream);
        } else {
            fprintf(stream, "%s%c", c == '.' && i == 0 ? "\\&" : "", c);
        }
    }
}

/* Indented lines are kept as they are, and so are all of an example. */
static void print_lines(FILE *stream, const char *text, bool example)
{
    struct slice rest = slice_of(text);
    bool verbatim = false;

    if (rest.length)
        fputs(".PP\n", stream);
    while (rest.length) {
        struct slice line = slice_split(&rest, '\n');

        if (verbatim != (line.length && (example || line.data[0] == ' '))) {
            verbatim = !verbatim;
            fputs(verbatim ? ".RS 4\n.EX\n" : ".EE\n.RE\n", stream);
        }
        print_text(stream, line, !verbatim);
        fputs(line.length ? "\n" : ".PP\n", stream);
    }
    if (verbatim)
        fputs(".EE\n.RE\n", stream);
}

static void print_entry(FILE *stream, const struct flag *flag)
{
    fputs(".TP\n\\fB", stream);
    if (flag->letter)
        fprintf(stream, "\\-%c, ", flag->letter);
    fputs("\\-\\-", stream);
    print_text(stream, slice_of(flag->name), false);
    fputs(flag->value ? " \\fI" : "", stream);
    print_text(stream, slice_of(flag->value), false);
    fputs("\\fR\n", stream);
    print_text(stream, slice_of(flag->help), true);
    fputc('\n', stream);
}

static const struct command *first_to_take(const struct flag *table)
{
    const struct command *command;

    for (size_t i = 0; (command = command_at(i, NULL)); i++)
        for (size_t j = 0; j < COUNT_OF(command->flags); j++)
            if (command->flags[j] == table)
                return command;
    return NULL;
}

/* Flags that several commands share are explained under the first, and only named elsewhere. */
static void print_flags(FILE *stream, const struct command *command, const struct flag *table)
{
    const struct command *first = first_to_take(table);

    if (first == command) {
        for (const struct flag *flag = table; flag->name; flag++)
            print_entry(stream, flag);
        return;
    }
    fputs(".PP\nAs for \\fB", stream);
    print_text(stream, slice_of(first->name), false);
    fputs("\\fR:\n", stream);
    for (const struct flag *flag = table; flag->name; flag++) {
        fputs("\\fB\\-\\-", stream);
        print_text(stream, slice_of(flag->name), false);
        fputs(flag[1].name ? "\\fR,\n" : "\\fR.\n", stream);
    }
}

static void print_section(FILE *stream, const struct command *command)
{
    fputs(".SS ", stream);
    print_text(stream, slice_of(command->name), false);
    fputs(command->operands ? " " : "", stream);
    print_text(stream, slice_of(command->operands), false);
    fputc('\n', stream);
    print_text(stream, slice_of(command->summary), true);
    fputs(".\n", stream);
    print_lines(stream, command->details, false);
    for (size_t i = 0; i < COUNT_OF(command->flags) && command->flags[i]; i++)
        print_flags(stream, command, command->flags[i]);
    print_lines(stream, command->examples, true);
}

void manual_print(FILE *stream)
{
    const struct command *command;
    const char *heading, *previous = "";

    fputs(".TH EGRESSCTL 1 \"\" \"egressd " PACKAGE_VERSION "\"\n.ad l\n.nh\n"
          ".SH NAME\negressctl \\- " HELP_PURPOSE "\n"
          ".SH SYNOPSIS\n\\fBegressctl\\fR [\\fB\\-s\\fI SANDBOX\\fR] \\fICOMMAND\\fR "
          "[\\fIARGUMENT\\fR...]\n"
          ".SH DESCRIPTION\n"
          "A change works whether or not egressd runs. Once the command has succeeded, the change "
          "is\n"
          "on the disk and in force.\n",
          stream);
    print_lines(stream, help_first_steps, true);
    fputs(".SH OPTIONS\nThese may stand before or after the command.\n", stream);
    for (const struct flag *flag = global_flags; flag->name; flag++)
        print_entry(stream, flag);
    for (size_t i = 0; (command = command_at(i, &heading)); i++) {
        if (strcmp(heading, previous) != 0) {
            fputs(".SH ", stream);
            for (const char *at = heading; *at; at++)
                fputc(toupper((unsigned char)*at), stream);
            fputc('\n', stream);
        }
        previous = heading;
        print_section(stream, command);
    }
    fputs(closing, stream);
}
