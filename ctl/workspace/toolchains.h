/* The programs that a command can still run although their folders are hidden: those on PATH, and
 * the toolchains that installers put in the home. All are shown read-only. */
#pragma once

#include "ctl/jail/mount_plan.h"

/* `home` has no links, and may be NULL. The layout already shows what is writable. */
void toolchains_plan(struct mount_plan *plan, const char *home);
