/* Where git keeps things: gitrepository-layout(5). The caller frees every path, and none has links.
 */
#pragma once

#include "ctl/jail/paths.h"
#include "ctl/workspace/git_config.h"

/* The depth of includes at which git gives up. */
enum { GIT_INCLUDE_DEPTH = 10 };

/* Empty if the file cannot be read. */
void git_config_load(const char *path, struct git_config *config);

/* Adds the files of the user's own settings, which need not exist. `home` may be NULL. */
void git_user_settings(const char *home, struct paths *files);

/* The path in a file such as .git, commondir or gitdir; NULL if it has none. */
char *git_pointer_target(const char *path);

/* The folder that is checked out from this one; itself, if it is bare. */
char *git_work_tree(const char *git_folder);

/* The repository of a worktree or a submodule, if it lies outside `workspace` and in turn names
 * that as its own. Otherwise NULL: a .git file alone could lead to any other project. */
char *git_outer_repository(const char *workspace);
