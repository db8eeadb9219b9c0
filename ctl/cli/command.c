#include "ctl/cli/command.h"

#include "ctl/cli/command_groups.h"

const struct flag note_flags[] = {
    {.name = "note", .value = "TEXT", .help = "say why, for the log"},
    {0},
};

const struct flag global_flags[] = {
    [GLOBAL_SANDBOX] = {"sandbox", "NAME", "the sandbox to act on, if not `default`", 's', false},
    [GLOBAL_STATE] = {"state", "DIR", "the state directory, if not $EGRESS_STATE", 0, false},
    [GLOBAL_JSON] = {"json", NULL, "print data as JSON", 0, false},
    [GLOBAL_HELP] = {"help", NULL, "show help and examples", 'h', false},
    [GLOBAL_VERSION] = {"version", NULL, "show the version", 0, false},
    {0},
};

static const struct {
    const char *heading;
    const struct command *commands;
} groups[] = {
    {"Confinement", agent_commands},
    {"Confinement", jail_commands},
    {"Confinement", home_commands},
    {"Confinement", firewall_commands},
    {"Rules", rule_commands},
    {"Limits", limit_commands},
    {"Limits", price_commands},
    {"Sandboxes", sandbox_commands},
    {"Clients and certificates", trust_commands},
    {"Review", log_commands},
    {"Review", ui_commands},
    {"Secrets and approvals", secret_commands},
    {"Operations", operations_commands},
    {"Help", doctor_commands},
    {"Help", help_commands},
};

const struct command *command_at(size_t index, const char **heading)
{
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        for (const struct command *command = groups[i].commands; command->name; command++) {
            if (index-- > 0)
                continue;
            if (heading)
                *heading = groups[i].heading;
            return command;
        }
    }
    return NULL;
}

const struct command *command_named(struct slice name)
{
    const struct command *command;

    for (size_t i = 0; (command = command_at(i, NULL)); i++)
        if (slice_equals(slice_of(command->name), name))
            break;
    return command;
}

bool command_is_under(const struct command *command, struct slice words)
{
    return slice_starts_with(slice_of(command->name), words) &&
           (command->name[words.length] == '\0' || command->name[words.length] == ' ');
}

const struct flag *command_flag_at(const struct command *command, size_t index)
{
    for (size_t i = 0; i < COUNT_OF(command->flags); i++)
        for (const struct flag *flag = command->flags[i]; flag && flag->name; flag++)
            if (index-- == 0)
                return flag;
    return NULL;
}

bool argument_is(const struct argument *argument, const char *name)
{
    return argument->flag && strcmp(argument->flag->name, name) == 0;
}

const char *flag_value(const struct invocation *invocation, const char *name)
{
    for (size_t i = invocation->argument_count; i-- > 0;)
        if (argument_is(&invocation->arguments[i], name))
            return invocation->arguments[i].value;
    return NULL;
}

bool flag_given(const struct invocation *invocation, const char *name)
{
    return flag_value(invocation, name) != NULL;
}
