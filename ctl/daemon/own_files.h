/* The daemon's files that lie outside its state directory, and that a jailed command must be kept
 * from as well: what --config, --policy-file and --log name. */
#pragma once

#include "common/store/state.h"
#include "ctl/jail/paths.h"

/* Asks the daemon that runs, or else reads the settings that one would have. The log's folder is
 * left out if it holds `directory`, where the command is to work. */
void daemon_own_files(const struct state *state, const char *directory, struct paths *hidden,
                      struct paths *read_only);
