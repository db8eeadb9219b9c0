#include "ctl/workspace/git_folders.h"

#include <fcntl.h>
#include <stdlib.h>

#include "ctl/workspace/untrusted_files.h"

void git_config_load(const char *path, struct git_config *config)
{
    char *real = realpath(path, NULL);
    struct buffer text = {0};

    *config = (struct git_config){0};
    if (real && untrusted_read(AT_FDCWD, real, &text))
        git_config_parse(buffer_slice(&text), config);
    buffer_free(&text);
    free(real);
}

void git_user_settings(const char *home, struct paths *files)
{
    const char *chosen = getenv("GIT_CONFIG_GLOBAL"), *base = getenv("XDG_CONFIG_HOME");

    if (chosen && *chosen == '/')
        paths_take(files, xstrdup(chosen));
    if (base && *base == '/')
        paths_take(files, path_join(base, "git/config"));
    if (home) {
        paths_take(files, path_join(home, ".config/git/config"));
        paths_take(files, path_join(home, ".gitconfig"));
    }
}

char *git_pointer_target(const char *path)
{
    struct slice prefix = strcasecmp(path_name(path), ".git") == 0 ? SLICE("gitdir: ") : SLICE("");
    struct buffer text = {0};
    char *target = NULL;

    if (untrusted_read(AT_FDCWD, path, &text) && slice_starts_with(buffer_slice(&text), prefix)) {
        char *folder = path_parent(path), *named;

        buffer_consume(&text, prefix.length);
        while (buffer_length(&text) && strchr("\r\n", text.data[text.end - 1]))
            text.end--;
        named = *buffer_text(&text) == '/' ? xstrdup(buffer_text(&text))
                                           : path_join(folder, buffer_text(&text));
        target = path_resolve(named, NULL);
        free(named);
        free(folder);
    }
    buffer_free(&text);
    return target;
}

static char *target_of(const char *folder, const char *name)
{
    char *path = path_join(folder, name), *target = git_pointer_target(path);

    free(path);
    return target;
}

static char *configured_work_tree(const char *git_folder)
{
    char *path = path_join(git_folder, "config"), *named = NULL, *real;
    struct git_config config;

    git_config_load(path, &config);
    for (size_t i = 0; i < config.count; i++) {
        if (strcmp(config.at[i].key, "core.worktree") == 0) {
            free(named);
            named = git_setting_path(&config.at[i], git_folder, NULL);
        }
    }
    real = named ? path_resolve(named, NULL) : NULL;
    git_config_free(&config);
    free(named);
    free(path);
    return real;
}

char *git_work_tree(const char *git_folder)
{
    char *dot_git = target_of(git_folder, "gitdir");
    char *work_tree = dot_git ? path_parent(dot_git) : configured_work_tree(git_folder);

    free(dot_git);
    if (work_tree)
        return work_tree;
    return strcmp(path_name(git_folder), ".git") == 0 ? path_parent(git_folder)
                                                      : xstrdup(git_folder);
}

char *git_outer_repository(const char *workspace)
{
    char *own = target_of(workspace, ".git"), *found = NULL;

    if (own && !path_below(own, workspace)) {
        char *work_tree = git_work_tree(own), *common = target_of(own, "commondir");
        char *worktrees = path_parent(own), *above = path_parent(worktrees);

        if (strcmp(work_tree, workspace) == 0 && (!common || strcmp(common, above) == 0))
            found = xstrdup(common ? common : own);
        free(work_tree);
        free(common);
        free(worktrees);
        free(above);
    }
    free(own);
    return found;
}
