#include "ctl/cli/cmdline.h"

#include <stdlib.h>

#include "ctl/help/did_you_mean.h"

struct parser {
    struct cmdline *line;
    char **next;
    bool flags_ended;
    struct diag *diag;
};

static bool flag_is(const struct flag *flag, struct slice name, char letter)
{
    return letter ? flag->letter == letter : slice_equals(slice_of(flag->name), name);
}

/* By `letter`, or by `name` if that is 0. */
static const struct flag *find_flag(const struct command *command, struct slice name, char letter)
{
    const struct flag *flag;

    for (size_t i = 0; command && (flag = command_flag_at(command, i)); i++)
        if (flag_is(flag, name, letter))
            return flag;
    for (flag = global_flags; flag->name; flag++)
        if (flag_is(flag, name, letter))
            return flag;
    return NULL;
}

static bool refuse_flag(const struct parser *parser, const char *dashes, struct slice name)
{
    const struct command *command = parser->line->invocation.command;
    const struct flag *meant = suggest_flag(command, name);

    if (command && command->flags_follow)
        return diag_set(parser->diag,
                        "unknown flag %s%.*s; the agent's own flags go after --%s%s%s", dashes,
                        SLICE_ARGS(name), meant ? ". Or did you mean --" : "",
                        meant ? meant->name : "", meant ? "?" : "");
    if (meant)
        return diag_set(parser->diag, "unknown flag %s%.*s; did you mean --%s?", dashes,
                        SLICE_ARGS(name), meant->name);
    if (!command)
        return diag_set(parser->diag,
                        "%s%.*s is not a global option; a command's own flags go after its name",
                        dashes, SLICE_ARGS(name));
    return diag_set(parser->diag, "`%s` has no flag %s%.*s; see `egressctl %s --help`",
                    command->name, dashes, SLICE_ARGS(name), command->name);
}

static bool set_once(const struct parser *parser, const struct flag *flag, const char **setting,
                     const char *value)
{
    if (*setting && strcmp(*setting, value) != 0)
        return diag_set(parser->diag, "--%s is given twice; keep one", flag->name);
    *setting = value;
    return true;
}

static bool keep_flag(struct parser *parser, const struct flag *flag, const char *value)
{
    struct cmdline *line = parser->line;
    struct invocation *invocation = &line->invocation;
    const char *earlier = flag->repeats ? NULL : flag_value(invocation, flag->name);

    if (flag == &global_flags[GLOBAL_SANDBOX])
        return set_once(parser, flag, &invocation->sandbox, value);
    if (flag == &global_flags[GLOBAL_STATE])
        return set_once(parser, flag, &invocation->state_path, value);
    if (flag == &global_flags[GLOBAL_JSON])
        invocation->json = true;
    else if (flag == &global_flags[GLOBAL_HELP])
        line->help = true;
    else if (flag == &global_flags[GLOBAL_VERSION])
        line->version = true;
    else
        line->arguments[invocation->argument_count++] = (struct argument){flag, value};
    return set_once(parser, flag, &earlier, value);
}

/* `attached` is the value that was part of the same word, or NULL. */
static bool take_flag(struct parser *parser, const struct flag *flag, const char *attached)
{
    if (!flag->value && attached)
        return diag_set(parser->diag, "--%s takes no value", flag->name);
    if (!flag->value || attached)
        return keep_flag(parser, flag, attached ? attached : "");
    if (!*parser->next)
        parser->line->unfinished = flag;
    if (!*parser->next || strncmp(*parser->next, "--", 2) == 0)
        return diag_set(parser->diag, "--%s needs a value: --%s %s", flag->name, flag->name,
                        flag->value);
    return keep_flag(parser, flag, *parser->next++);
}

static bool take_long_flag(struct parser *parser, const char *text)
{
    struct slice name = {text, strcspn(text, "=")};
    const struct flag *flag = find_flag(parser->line->invocation.command, name, 0);

    if (!flag)
        return refuse_flag(parser, "--", name);
    return take_flag(parser, flag, text[name.length] ? text + name.length + 1 : NULL);
}

/* -f, -fq, -s NAME, -sNAME or -s=NAME. */
static bool take_letters(struct parser *parser, const char *letters)
{
    const struct command *command = parser->line->invocation.command;
    struct slice word = {letters, strcspn(letters, "=")};

    /* Read as letters, -state would mean the sandbox "tate". */
    if (word.length > 1 && find_flag(command, word, 0))
        return refuse_flag(parser, "-", word);
    for (const char *at = letters; *at; at++) {
        const struct flag *flag = find_flag(command, word, *at);

        if (!flag)
            return refuse_flag(parser, "-", word);
        if (flag->value && at[1])
            return take_flag(parser, flag, at + (at[1] == '=' ? 2 : 1));
        if (!take_flag(parser, flag, NULL))
            return false;
    }
    return true;
}

/* Makes `word` part of the command's name, if some command's name goes on that way. */
static bool extend_name(struct cmdline *line, const char *word)
{
    struct buffer longer = {0};
    const struct command *command;

    buffer_printf(&longer, "%.*s%s%s", SLICE_ARGS(buffer_slice(&line->words)),
                  buffer_length(&line->words) ? " " : "", word);
    for (size_t i = 0; (command = command_at(i, NULL)); i++)
        if (command_is_under(command, buffer_slice(&longer)))
            break;
    if (!command) {
        buffer_free(&longer);
        return false;
    }
    buffer_free(&line->words);
    line->words = longer;
    line->invocation.command = command_named(buffer_slice(&longer));
    return true;
}

/* Flags that came before the last word of the name were read as those of a shorter name. */
static bool rebind_flags(const struct parser *parser)
{
    struct cmdline *line = parser->line;

    for (size_t i = 0; i < line->invocation.argument_count; i++) {
        const struct flag *old = line->arguments[i].flag;
        const struct flag *flag = find_flag(line->invocation.command, slice_of(old->name), 0);

        if (!flag || !flag->value != !old->value)
            return refuse_flag(parser, "--", slice_of(old->name));
        line->arguments[i].flag = flag;
    }
    return true;
}

static bool take_word(struct parser *parser, char *word)
{
    struct cmdline *line = parser->line;
    struct invocation *invocation = &line->invocation;
    bool may_be_name = !invocation->command || (!invocation->operand_count && !parser->flags_ended);

    if (may_be_name && extend_name(line, word))
        return rebind_flags(parser);
    if (!invocation->command)
        return suggest_command(buffer_text(&line->words), word, parser->diag);
    line->arguments[invocation->argument_count++] = (struct argument){NULL, word};
    invocation->operands[invocation->operand_count++] = word;
    parser->flags_ended |= invocation->command->runs_program && !invocation->command->flags_follow;
    return true;
}

static bool take_next(struct parser *parser)
{
    char *word = *parser->next++;

    if (parser->flags_ended || word[0] != '-' || word[1] == '\0')
        return take_word(parser, word);
    if (word[1] != '-')
        return take_letters(parser, word + 1);
    if (word[2] != '\0')
        return take_long_flag(parser, word + 2);
    parser->flags_ended = true;
    return true;
}

/* Surplus operands are not repeated back: one may be a secret that was typed in the wrong place. */
static bool check_operands(const struct invocation *invocation, struct diag *diag)
{
    const struct command *command = invocation->command;
    int count = (int)invocation->operand_count;

    if (count < command->min_operands)
        return diag_set(diag, "`%s` needs %s; see `egressctl %s --help`", command->name,
                        command->operands, command->name);
    if (command->max_operands == OPERANDS_ANY || count <= command->max_operands)
        return true;
    return diag_set(diag, "too many arguments: `%s` takes %s; see `egressctl %s --help`",
                    command->name, command->max_operands ? command->operands : "none",
                    command->name);
}

bool cmdline_parse(struct cmdline *line, char **argv, struct diag *diag)
{
    struct parser parser = {.line = line, .next = argv, .diag = diag};
    struct invocation *invocation = &line->invocation;
    size_t room = 1;

    /* Each letter of a word can be a flag. */
    for (char **word = argv; *word; word++)
        room += (*word)[0] == '-' ? strlen(*word) : 1;
    *line = (struct cmdline){.arguments = xcalloc(room, sizeof *line->arguments)};
    invocation->arguments = line->arguments;
    invocation->operands = xcalloc(room, sizeof *invocation->operands);

    while (*parser.next)
        if (!take_next(&parser))
            return false;
    invocation->sandbox_given = invocation->sandbox != NULL;
    if (!invocation->sandbox_given)
        invocation->sandbox = DEFAULT_SANDBOX;
    return line->help || line->version || !invocation->command || check_operands(invocation, diag);
}

void cmdline_free(struct cmdline *line)
{
    free(line->arguments);
    free(line->invocation.operands);
    buffer_free(&line->words);
}
