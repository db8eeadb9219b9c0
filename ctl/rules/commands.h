/* The commands that read and change rules. commands.c has their table. */
#pragma once

#include "ctl/cli/command.h"
#include "rules/policy.h"

/* alter.c */
int run_rule_verb(struct invocation *invocation);
int run_remove(struct invocation *invocation);
int run_policy(struct invocation *invocation);
int run_proxy(struct invocation *invocation);
int run_import(struct invocation *invocation);
int run_preset_add(struct invocation *invocation);
int run_preset_remove(struct invocation *invocation);

/* show.c */
int run_rules(struct invocation *invocation);
int run_export(struct invocation *invocation);
int run_preset_list(struct invocation *invocation);
int run_preset_show(struct invocation *invocation);
int show_default_policy(struct invocation *invocation);

/* history_command.c */
void print_rule_history(const struct invocation *invocation, const struct ruleset *rules);

/* check.c */
int run_check(struct invocation *invocation);
