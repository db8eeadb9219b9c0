#include "ctl/workspace/autorun_guards.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "ctl/jail/protected_paths.h"
#include "ctl/workspace/git_config_filter.h"
#include "ctl/workspace/git_folders.h"

/* For a core.hooksPath that is the workspace itself. */
static const char *const hook_names[] = {
    "applypatch-msg", "commit-msg",        "post-applypatch",    "post-checkout",
    "post-commit",    "post-index-change", "post-merge",         "post-rewrite",
    "pre-applypatch", "pre-auto-gc",       "pre-commit",         "pre-merge-commit",
    "pre-push",       "pre-rebase",        "prepare-commit-msg", "reference-transaction",
};

/* What a shell, its prompt, a script or egressctl itself starts, and few projects install. */
static const char everyday_programs[] =
    "awk basename bash cat clear cp cut date direnv dirname egressctl env find git grep head id "
    "less ls mkdir mv rm sed sh sort ssh stty sudo tail tput tr uname wc zsh "
    "apt-get conda ip6tables-restore iptables-restore mamba micromamba nft node npm yarn";

/* Adds the file that `named` leads to, even if it does not exist yet, and the links on the way. */
static void add_route(struct autorun_survey *survey, const char *named)
{
    struct paths route = {0};
    char *real = path_resolve(named, &route);

    if (real)
        paths_take(&route, real);
    for (size_t i = 0; i < route.count; i++)
        autorun_add(survey, AUTORUN_PLAIN, route.at[i], true);
    paths_free(&route);
}

static void add_hooks_path(struct autorun_survey *survey, const char *named)
{
    char *real = path_resolve(named, NULL), *parent = real ? path_parent(real) : NULL;

    /* Husky's hooks run the scripts in the folder above. */
    if (parent && strcmp(path_name(parent), ".husky") == 0)
        add_route(survey, parent);
    add_route(survey, named);
    for (size_t i = 0; real && paths_have(&survey->scope->roots, real) && i < COUNT_OF(hook_names);
         i++) {
        char *hook = path_join(real, hook_names[i]);

        add_route(survey, hook);
        free(hook);
    }
    free(parent);
    free(real);
}

/* `work_tree` is where git runs its hooks. */
static void follow_settings(struct autorun_survey *survey, const char *path, const char *work_tree,
                            int depth)
{
    char *folder = path_parent(path);
    struct git_config config;

    git_config_load(path, &config);
    for (const struct git_setting *setting = config.at; setting < config.at + config.count;
         setting++) {
        bool includes = git_setting_matches(setting, git_include_keys);
        char *named = git_setting_path(setting, includes ? folder : work_tree, survey->scope->home);

        if (named && includes && depth < GIT_INCLUDE_DEPTH) {
            add_route(survey, named);
            follow_settings(survey, named, work_tree, depth + 1);
        } else if (named && strcmp(setting->key, "core.hookspath") == 0) {
            add_hooks_path(survey, named);
        } else if (named && strcmp(setting->key, "core.fsmonitor") == 0 &&
                   path_type(named) == S_IFREG) {
            add_route(survey, named);
        }
        free(named);
    }
    git_config_free(&config);
    free(folder);
}

static void follow_repository(struct autorun_survey *survey, const struct autorun_file *file,
                              const struct paths *user_settings)
{
    const char *workspace = survey->scope->roots.at[0];
    char *folder = path_parent(file->path), *work_tree = git_work_tree(folder);
    bool serves_workspace = !path_below(folder, workspace) && !path_below(work_tree, workspace);

    follow_settings(survey, file->path, serves_workspace ? workspace : work_tree, 0);
    for (size_t i = 0; i < user_settings->count; i++)
        follow_settings(survey, user_settings->at[i], serves_workspace ? workspace : work_tree, 0);
    free(work_tree);
    free(folder);
}

/* A hook is often a link to a script of the project. */
static void follow_links_in(struct autorun_survey *survey, const char *folder)
{
    struct paths names = {0};

    paths_list_folder(&names, folder);
    for (size_t i = 0; i < names.count; i++) {
        char *path = path_join(folder, names.at[i]);

        if (path_type(path) == S_IFLNK)
            add_route(survey, path);
        free(path);
    }
    paths_free(&names);
}

/* To git in the jail a worktree that lies elsewhere seems gone, and it would prune its records. */
static void keep_other_worktree(struct autorun_survey *survey, const struct autorun_file *commondir)
{
    char *records = path_parent(commondir->path), *work_tree = git_work_tree(records);

    if (path_type(work_tree) == S_IFDIR && !paths_holding(&survey->scope->roots, work_tree))
        autorun_add(survey, AUTORUN_PLAIN, records, false);
    free(work_tree);
    free(records);
}

static void follow(struct autorun_survey *survey, const struct autorun_file *file,
                   const struct paths *user_settings)
{
    if (S_ISLNK(file->mode))
        add_route(survey, file->path);
    else if (S_ISDIR(file->mode))
        follow_links_in(survey, file->path);
    if (file->kind == AUTORUN_GIT_CONFIG)
        follow_repository(survey, file, user_settings);
    else if (file->kind == AUTORUN_GIT_POINTER && strcmp(path_name(file->path), "commondir") == 0)
        keep_other_worktree(survey, file);
}

static void add_programs_of(struct autorun_survey *survey, const char *folder)
{
    for (struct slice rest = slice_of(everyday_programs); rest.length;) {
        struct slice name = slice_split(&rest, ' ');
        char *program = xasprintf("%s/%.*s", folder, SLICE_ARGS(name));

        if (path_type(program) != S_IFDIR)
            add_route(survey, program);
        free(program);
    }
}

/* In a folder that is on PATH before the system's, these names would take the place of its own. */
static void add_everyday_programs(struct autorun_survey *survey)
{
    const struct paths *roots = &survey->scope->roots;

    for (struct slice rest = slice_of(getenv("PATH")); rest.length;) {
        struct slice entry = slice_split(&rest, ':');

        if (slice_equals(entry, SLICE("/usr/bin")))
            break;

        char *named = xasprintf("%s/%.*s", slice_starts_with(entry, SLICE("/")) ? "" : roots->at[0],
                                SLICE_ARGS(entry));

        if (path_leads_through(named, roots))
            add_programs_of(survey, named);
        free(named);
    }
}

static bool has_hooks(const char *folder)
{
    struct paths names = {0};
    bool has = false;

    paths_list_folder(&names, folder);
    for (size_t i = 0; i < names.count; i++)
        has |= !autorun_is_sample_hook(names.at[i]);
    paths_free(&names);
    return has;
}

static bool has_risky_settings(const struct autorun_file *file, const struct git_place *place)
{
    struct git_config config;
    bool has = !git_config_parse(buffer_slice(&file->contents), &config);

    for (size_t i = 0; i < config.count; i++)
        has |= !git_setting_is_harmless(&config.at[i], place);
    git_config_free(&config);
    return has;
}

/* A mount keeps a folder from being removed. So a clone or a worktree that a build or an agent has
 * made, and that has nothing to run, gets none. */
static bool needs_guard(struct autorun_file *file, const struct autorun_scope *scope)
{
    const char *workspace = scope->roots.at[0], *rest = path_below(file->path, workspace);
    bool is_own = !rest || path_below(rest, ".git") || !strchr(rest, '/');
    char *folder = path_parent(file->path), *work_tree = NULL;
    bool needs = true;

    if (S_ISDIR(file->mode) && file->kind == AUTORUN_GIT_HOOKS) {
        needs = is_own || has_hooks(file->path);
    } else if (S_ISREG(file->mode) && file->kind == AUTORUN_GIT_CONFIG) {
        needs = is_own || has_risky_settings(file, &(struct git_place){folder, workspace});
    } else if (S_ISREG(file->mode) && file->kind == AUTORUN_GIT_POINTER) {
        if (strcmp(path_name(file->path), "commondir") == 0)
            needs = strcmp(work_tree = git_work_tree(folder), workspace) == 0;
        else
            needs = is_own || !strstr(buffer_text(&file->contents), "/worktrees/");
    }
    free(work_tree);
    free(folder);
    return needs;
}

/* Git changes its settings by a rename, and follows a link before it does. */
static void give_copy(const struct autorun_file *file, struct mount_plan *plan)
{
    char *copy = xasprintf(GIT_CONFIG_COPIES "/%zu", file->number);

    if (!mount_plan_find(plan, MOUNT_SCRATCH, GIT_CONFIG_COPIES))
        mount_plan_add_scratch(plan, GIT_CONFIG_COPIES, 0700);
    mount_plan_add_text(plan, MOUNT_COPY, copy, buffer_slice(&file->contents));
    mount_plan_add_text(plan, MOUNT_REDIRECT, file->path, slice_of(copy));
    free(copy);
}

static void plan_guard(const struct autorun_file *file, struct mount_plan *plan, uid_t uid)
{
    if (mount_plan_access(plan, file->path) != HOST_WRITABLE)
        return;
    protected_paths_pin(plan, file->path, uid);
    if (file->kind == AUTORUN_GIT_CONFIG && S_ISREG(file->mode) && file->has_contents)
        give_copy(file, plan);
    else if (!S_ISLNK(file->mode))
        mount_plan_add(plan, MOUNT_READ_ONLY, file->path);
}

void autorun_guard(struct autorun_survey *survey, struct mount_plan *plan, uid_t uid)
{
    const struct autorun_scope *scope = survey->scope;
    struct paths user_settings = {0};

    git_user_settings(scope->home, &user_settings);
    paths_take(&user_settings, xstrdup("/etc/gitconfig"));
    for (size_t i = 0; i < user_settings.count; i++) /* the workspace may hold one's dotfiles */
        add_route(survey, user_settings.at[i]);
    add_everyday_programs(survey);
    for (size_t i = 0; i < survey->count; i++)
        follow(survey, survey->files[i], &user_settings);
    paths_free(&user_settings);
    for (size_t i = 0; i < survey->count; i++) {
        struct autorun_file *file = survey->files[i];

        file->guarded = file->mode && needs_guard(file, scope);
        if (file->guarded)
            plan_guard(file, plan, uid);
    }
}
