/* The commands that explain the others. */
#include "ctl/cli/command_groups.h"
#include "ctl/cli/output.h"
#include "ctl/help/completion.h"
#include "ctl/help/did_you_mean.h"
#include "ctl/help/help.h"
#include "ctl/help/man_page.h"

static int run_help(struct invocation *invocation)
{
    struct buffer words = {0};
    struct diag diag;
    int status = EXIT_DONE;

    if (flag_given(invocation, "man")) {
        manual_print(stdout);
        return EXIT_DONE;
    }
    for (size_t i = 0; i < invocation->operand_count; i++)
        buffer_printf(&words, "%s%s", i ? " " : "", invocation->operands[i]);
    if (!help_print(stdout, buffer_text(&words))) {
        suggest_command("", buffer_text(&words), &diag);
        status = fail_with(EXIT_USAGE, &diag);
    }
    buffer_free(&words);
    return status;
}

static int run_completion(struct invocation *invocation)
{
    const char *script = completion_script(invocation->operands[0]);

    if (flag_given(invocation, "words"))
        completion_print(stdout, invocation->operands, invocation->operand_count);
    else if (script && invocation->operand_count == 1)
        fputs(script, stdout);
    else
        return fail(EXIT_USAGE, "name one shell: bash, zsh or fish");
    return EXIT_DONE;
}

static const struct flag help_flags[] = {
    {.name = "man", .help = "print the manual page, as roff"},
    {0},
};

static const struct flag completion_flags[] = {
    {.name = "words",
     .help = "list what the last of the words after -- may become; the scripts use this"},
    {0},
};

const struct command help_commands[] = {
    {
        .name = "help",
        .operands = "[COMMAND]",
        .max_operands = OPERANDS_ANY,
        .summary = "Explain a command, or list them all",
        .examples = "egressctl help allow-host\negressctl help --man | man -l -",
        .flags = {help_flags},
        .stateless = true,
        .run = run_help,
    },
    {
        .name = "completion",
        .operands = "bash|zsh|fish",
        .min_operands = 1,
        .max_operands = OPERANDS_ANY,
        .summary = "Print the script that makes Tab complete commands and flags",
        .examples = "source <(egressctl completion bash)\negressctl completion fish | source",
        .flags = {completion_flags},
        .stateless = true,
        .run = run_completion,
    },
    {0},
};
