/* The text of --help, made from the tables of commands. */
#pragma once

#include <stdio.h>

#include "ctl/cli/command.h"

#define HELP_PURPOSE "decide what sandboxes may reach through egressd, and see what they did"

/* One command a line. */
extern const char help_first_steps[];

/* Help on the command or the family of commands called `words`; on everything, if that is "".
 * False, with nothing printed, if there is no such thing. */
bool help_print(FILE *stream, const char *words);
