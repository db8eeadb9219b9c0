/* The commands of egressctl, a table for each group. */
#pragma once

#include "ctl/cli/command.h"

extern const struct command rule_commands[];
extern const struct command limit_commands[];
extern const struct command price_commands[];
extern const struct command sandbox_commands[];
extern const struct command trust_commands[];
extern const struct command agent_commands[];
extern const struct command jail_commands[];
extern const struct command home_commands[];
extern const struct command firewall_commands[];
extern const struct command log_commands[];
extern const struct command ui_commands[];
extern const struct command secret_commands[];
extern const struct command doctor_commands[];
extern const struct command help_commands[];
extern const struct command operations_commands[];
