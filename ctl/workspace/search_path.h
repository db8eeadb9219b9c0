/* Keeps a run from starting, outside the jail, a program that an earlier command left in the
 * workspace. A folder on PATH may lie there, as that of an active virtual environment does, and a
 * run starts nft and the tools of presets. */
#pragma once

#include "ctl/cli/command.h"

/* Takes those folders out of $PATH. Returns what search_path_restore() takes over. */
char *search_path_narrow(const struct invocation *flags);
void search_path_restore(char *saved);
