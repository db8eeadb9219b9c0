/* The commands that explain the others. */
#include "ctl/groups.h"
#include "ctl/help/help.h"
#include "ctl/help/suggest.h"
#include "ctl/output.h"

static int run_help(struct invocation *invocation)
{
    struct buffer words = {0};
    struct diag diag;
    int status = EXIT_DONE;

    for (size_t i = 0; i < invocation->operand_count; i++)
        buffer_printf(&words, "%s%s", i ? " " : "", invocation->operands[i]);
    if (!help_print(stdout, buffer_text(&words))) {
        suggest_command("", buffer_text(&words), &diag);
        status = fail(EXIT_USAGE, "%s", diag.text);
    }
    buffer_free(&words);
    return status;
}

const struct command help_commands[] = {
    {
        .name = "help",
        .operands = "[COMMAND]",
        .max_operands = OPERANDS_ANY,
        .summary = "Explain a command, or list them all",
        .examples = "egressctl help allow-host",
        .stateless = true,
        .run = run_help,
    },
    {0},
};
