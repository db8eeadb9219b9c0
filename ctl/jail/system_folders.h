/* What a command sees outside its workspace and its home: the system's programs and settings,
 * read-only. Folders that hold people's and services' data are empty, and /dev has no disks. */
#pragma once

#include "ctl/jail/mount_plan.h"
#include "ctl/run/options.h"

/* For a run with --host-files, which shares all but the caller's terminals and control groups. */
void system_folders_share(struct mount_plan *plan, const struct run_options *options);

/* For any other. It seals the plan. */
void system_folders_isolate(struct mount_plan *plan, const struct run_options *options);

/* Root's command has no capabilities, but owns root's files: this hides those that other users may
 * not read, and seals the kernel's settings. */
void system_folders_guard_from_root(struct mount_plan *plan, const struct paths *private_files);

/* True for a folder that is the system's, or that everyone shares, and so is nobody's project. */
bool system_folders_include(const char *real);
