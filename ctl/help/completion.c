#include "ctl/help/completion.h"

#include "ctl/cli/cmdline.h"

/* Each falls back on file names when there is no candidate. */
static const struct {
    const char *shell, *script;
} scripts[] = {
    {"bash", "_egressctl() {\n"
             "    mapfile -t COMPREPLY < <(egressctl completion --words -- \\\n"
             "        \"${COMP_WORDS[@]:1:COMP_CWORD}\" 2>/dev/null | cut -f1)\n"
             "}\n"
             "complete -o default -F _egressctl egressctl\n"},
    {"zsh", "#compdef egressctl\n"
            "_egressctl() {\n"
            "    local -a found\n"
            "    found=(${(f)\"$(egressctl completion --words -- \"${(@)words[2,CURRENT]}\")\"})\n"
            "    found=(${found/$'\\t'/:})\n"
            "    _describe egressctl found || _files\n"
            "}\n"
            "if [[ $funcstack[1] = _egressctl ]]; then\n"
            "    _egressctl \"$@\"\n"
            "else\n"
            "    compdef _egressctl egressctl\n"
            "fi\n"},
    {"fish",
     "function __egressctl_complete\n"
     "    set -l last (commandline -ct)\n"
     "    set -l found (egressctl completion --words -- (commandline -opc)[2..] \"$last\")\n"
     "    string join \\n -- $found\n"
     "    set -q found[1]; or __fish_complete_path \"$last\"\n"
     "end\n"
     "complete -c egressctl -f -a '(__egressctl_complete)'\n"},
};

const char *completion_script(const char *shell)
{
    for (size_t i = 0; i < COUNT_OF(scripts); i++)
        if (strcmp(shell, scripts[i].shell) == 0)
            return scripts[i].script;
    return NULL;
}

/* The lower-case words of a synopsis such as "[off|log|block]". */
static void offer_choices(FILE *stream, const char *synopsis, struct slice typed)
{
    struct slice rest = slice_of(synopsis && strchr(synopsis, '|') ? synopsis : NULL);

    while (rest.length) {
        struct slice word = slice_split(&rest, '|');

        word = slice_skip(word, word.length && word.data[0] == '[');
        word.length = strspn(word.data, "abcdefghijklmnopqrstuvwxyz");
        if (word.length && slice_starts_with(word, typed))
            fprintf(stream, "%.*s\t\n", SLICE_ARGS(word));
    }
}

static void offer_flag(FILE *stream, const struct flag *flag, struct slice typed)
{
    if (slice_starts_with(slice_of(flag->name), slice_skip(typed, 2)))
        fprintf(stream, "--%s\t%s\n", flag->name, flag->help);
}

static void offer_flags(FILE *stream, const struct command *command, struct slice typed)
{
    const struct flag *flag;

    for (size_t i = 0; command && (flag = command_flag_at(command, i)); i++)
        offer_flag(stream, flag, typed);
    for (flag = global_flags; flag->name; flag++)
        offer_flag(stream, flag, typed);
}

/* The next word of each name that goes on from `words`. */
static void offer_commands(FILE *stream, struct slice words, struct slice typed)
{
    const struct command *command;
    struct slice previous = {0};

    for (size_t i = 0; (command = command_at(i, NULL)); i++) {
        struct slice rest = slice_trim(slice_skip(slice_of(command->name), words.length));
        struct slice next = slice_split(&rest, ' ');

        if ((words.length && !command_is_under(command, words)) || !next.length ||
            slice_equals(next, previous) || !slice_starts_with(next, typed))
            continue;
        fprintf(stream, "%.*s\t%s\n", SLICE_ARGS(next), rest.length ? "" : command->summary);
        previous = next;
    }
}

void completion_print(FILE *stream, char **words, size_t count)
{
    char *last = words[count - 1];
    struct slice typed = slice_of(last);
    struct cmdline line;

    /* A line that is not finished fails to parse, but tells how far it came. */
    words[count - 1] = NULL;
    cmdline_parse(&line, words, NULL);
    words[count - 1] = last;

    const struct command *command = line.invocation.command;
    bool has_operands = line.invocation.operand_count > 0;

    if (line.unfinished) {
        offer_choices(stream, line.unfinished->value, typed);
    } else if (last[0] == '-') {
        if (!(has_operands && command->runs_program && !command->flags_follow))
            offer_flags(stream, command, typed);
    } else if (!has_operands) {
        offer_commands(stream, buffer_slice(&line.words), typed);
        offer_choices(stream, command ? command->operands : NULL, typed);
    }
    cmdline_free(&line);
}
