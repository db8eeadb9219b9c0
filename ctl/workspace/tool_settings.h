/* Copies of the settings of git and the package managers for the private home, so that commits have
 * their author and installs their registry. Whatever looks like a credential is left out. */
#pragma once

#include "ctl/jail/mount_plan.h"
#include "ctl/run/options.h"
#include "ctl/workspace/git_config.h"

void tool_settings_plan(struct mount_plan *plan, const struct run_options *options);

/* Puts such copies over the settings that lie in a toolchain's folder, which the plan shows. */
void tool_settings_cover(struct mount_plan *plan, const char *toolchain);

/* For files of NAME = VALUE lines: INI, TOML, .npmrc and the like. Comments are left out too. */
void tool_settings_filter_lines(struct slice text, struct buffer *out);
void tool_settings_filter_git(const struct git_config *config, struct buffer *out);
