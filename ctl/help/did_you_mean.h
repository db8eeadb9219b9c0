/* Guesses which command or flag a mistyped one was meant to be. */
#pragma once

#include "ctl/cli/command.h"

/* Explains that no command is called `words` (which may be "") followed by `word`, and names the
 * nearest. Returns false. */
bool suggest_command(const char *words, const char *word, struct diag *diag);

/* The nearest flag of `command`, which may be NULL, or global option. NULL if none is near. */
const struct flag *suggest_flag(const struct command *command, struct slice typed);
