#include "ctl/workspace/mount_layout.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "ctl/jail/system_folders.h"
#include "ctl/workspace/git_folders.h"
#include "ctl/workspace/homes.h"
#include "ctl/workspace/tool_settings.h"
#include "ctl/workspace/toolchains.h"

bool layout_check_flags(const struct invocation *flags, struct diag *diag)
{
    static const char *const of_workspace[] = {"workspace", "ephemeral", "home"};
    const char *home = flag_value(flags, "home");

    for (size_t i = 0; i < COUNT_OF(of_workspace); i++)
        if (flag_given(flags, "host-files") && flag_given(flags, of_workspace[i]))
            return diag_set(diag,
                            "--%s cannot go with --host-files, which shows the host's files in "
                            "place of a workspace and a private home",
                            of_workspace[i]);
    return !home || home_name_check(home, diag) || diag_prefix(diag, "--home");
}

/* Whether `inner` lies at or below `outer`, wherever their links lead. Either may be NULL. */
static bool lies_in(const char *inner, const char *outer)
{
    char *real_inner = inner && *inner == '/' ? path_resolve(inner, NULL) : NULL;
    char *real_outer = outer && *outer == '/' ? path_resolve(outer, NULL) : NULL;
    bool does = real_inner && real_outer && path_below(real_inner, real_outer);

    free(real_inner);
    free(real_outer);
    return does;
}

/* What `real` is, if that keeps it from being a workspace. */
static const char *find_objection(const char *real, const struct run_options *options)
{
    const char *homes[] = {getenv("HOME"), options->user.home};

    for (size_t i = 0; i < COUNT_OF(homes); i++)
        if (lies_in(homes[i], real))
            return lies_in(real, homes[i]) ? "the home" : "above the home";
    for (size_t i = 0; i < options->state_directories.count; i++)
        if (lies_in(real, options->state_directories.at[i]))
            return "in a state directory";
    return system_folders_include(real) ? "a folder of the system" : NULL;
}

static bool choose_workspace(struct layout *layout, const struct run_options *options,
                             struct diag *diag)
{
    const char *given = flag_value(&options->flags, "workspace");
    char *real = realpath(given ? given : options->directory, NULL);

    if (!real)
        return given ? diag_errno(diag, "--workspace %s", given)
                     : diag_errno(diag, "%s", options->directory);
    layout->why_none = path_type(real) == S_IFDIR ? find_objection(real, options) : "no folder";
    if (layout->why_none) {
        free(real);
        return !given || diag_set(diag,
                                  "--workspace %s: that is %s. Name a project's folder, or use "
                                  "--host-files",
                                  given, layout->why_none);
    }
    layout->workspace = real;
    layout->repository = git_outer_repository(real);
    if (layout->repository && find_objection(layout->repository, options)) {
        free(layout->repository);
        layout->repository = NULL;
    }
    return true;
}

bool layout_choose(struct layout *layout, const struct run_options *options, struct diag *diag)
{
    const char *home = run_options_home(options);

    *layout = (struct layout){.host_files = flag_given(&options->flags, "host-files"),
                              .ephemeral = flag_given(&options->flags, "ephemeral")};
    for (size_t i = 0; i < options->writable.count; i++) {
        char *real = realpath(options->writable.at[i], NULL);

        if (!real)
            return diag_errno(diag, "--writable %s", options->writable.at[i]);
        paths_take(&layout->writable, real);
    }
    if (paths_have(&layout->writable, "/"))
        return diag_set(diag, "--writable /: for all of the host's files, use --host-files");
    if (layout->host_files)
        return options->user.uid != 0 ||
               diag_set(diag, "--host-files: root's command would own the system's files, and "
                              "could use them to get out. Add --user NAME");
    layout->home = home && *home == '/' ? path_resolve(home, NULL) : NULL;
    return choose_workspace(layout, options, diag);
}

void layout_free(struct layout *layout)
{
    free(layout->workspace);
    free(layout->repository);
    free(layout->home);
    paths_free(&layout->writable);
}

/* A home that a system user merely has on paper, such as / or /nonexistent, gets nothing. */
static void plan_home(struct mount_plan *plan, const struct layout *layout,
                      const struct run_options *options, const char *kept_home)
{
    bool is_thrown_away = layout->ephemeral && !flag_given(&options->flags, "home");
    struct paths links = {0};

    if (!layout->home ||
        (!mount_plan_holder(plan, layout->home) &&
         (path_type(layout->home) != S_IFDIR || system_folders_include(layout->home))))
        return;
    mount_plan_add_text(plan, is_thrown_away ? MOUNT_HOME_OVERLAY : MOUNT_HOME, layout->home,
                        slice_of(kept_home));
    free(path_resolve(run_options_home(options), &links));
    mount_plan_keep_links(plan, &links);
    paths_free(&links);
}

static void plan_project_folder(struct mount_plan *plan, const struct layout *layout,
                                const struct run_options *options, const char *folder)
{
    if (!folder)
        return;
    mount_plan_add(plan, MOUNT_SHOW_WRITABLE, folder);
    if (layout->ephemeral)
        mount_plan_add(plan, MOUNT_OVERLAY, folder);
    else if (options->read_only.count || options->daemon_files.count)
        mount_plan_add(plan, MOUNT_WRITABLE, folder);
}

/* `--read-only data` must not show ~/.ssh because a command has made `data` a link to it. */
static bool check_route(const struct mount_plan *plan, const char *flag, const char *named,
                        struct diag *diag)
{
    struct paths links = {0};
    char *real = path_resolve(named, &links);
    const char *link = mount_plan_could_plant(plan, &links);
    bool ok = !real || !link || mount_plan_access(plan, real) == HOST_WRITABLE ||
              diag_set(diag,
                       "--%s %s: the link %s leads out of the workspace, and a command could have "
                       "made it. If you mean %s, name that",
                       flag, named, link, real);

    paths_free(&links);
    free(real);
    return ok;
}

/* The root cannot be mounted over, so it shows by losing its covers. */
static void uncover_root(struct mount_plan *plan)
{
    for (size_t i = 0; i < plan->count; i++)
        if (plan->steps[i].kind == MOUNT_EMPTY && strcmp(plan->steps[i].path, "/dev") != 0)
            plan->steps[i].kind = MOUNT_SHOW;
}

static bool plan_path_flags(struct mount_plan *plan, const struct run_options *options,
                            struct diag *diag)
{
    for (size_t i = 0; i < options->writable.count; i++)
        if (!check_route(plan, "writable", options->writable.at[i], diag))
            return false;
    for (size_t i = 0; i < options->read_only.count; i++)
        if (!check_route(plan, "read-only", options->read_only.at[i], diag))
            return false;
    for (size_t i = 0; i < options->writable.count; i++)
        mount_plan_show(plan, MOUNT_SHOW_WRITABLE, options->writable.at[i]);
    for (size_t i = 0; i < options->read_only.count; i++) {
        if (lies_in("/", options->read_only.at[i]))
            uncover_root(plan);
        else
            mount_plan_show(plan, MOUNT_SHOW, options->read_only.at[i]);
    }
    return true;
}

static void plan_temporary_folder(struct mount_plan *plan, const char *named)
{
    char *real = named && *named == '/' ? realpath(named, NULL) : NULL;
    const struct mount_step *holder = real ? mount_plan_holder(plan, real) : NULL;

    if (real && path_type(real) == S_IFDIR && !system_folders_include(real) &&
        mount_plan_access(plan, real) != HOST_WRITABLE &&
        !(holder && strcmp(holder->path, real) == 0))
        mount_plan_add_scratch(plan, real, 01777);
    free(real);
}

/* The working directory, if the command can do its work there. */
static const char *choose_directory(const struct layout *layout, const struct mount_plan *plan,
                                    const char *directory)
{
    if (mount_plan_access(plan, directory) != HOST_HIDDEN &&
        (!layout->workspace || mount_plan_holder(plan, directory)))
        return directory;
    if (layout->workspace)
        return layout->workspace;
    for (size_t i = 0; i < plan->count; i++)
        if (mount_is_layout(plan->steps[i].kind) && path_below(plan->steps[i].path, directory))
            return directory;
    return layout->home && mount_plan_holder(plan, layout->home) ? layout->home : "/";
}

bool layout_plan(const struct layout *layout, const struct run_options *options,
                 const char *kept_home, struct jail_files *files, struct diag *diag)
{
    struct mount_plan *plan = &files->plan;

    for (size_t i = 0; i < layout->writable.count; i++)
        mount_plan_add(plan, MOUNT_WRITABLE, layout->writable.at[i]);
    if (layout->host_files) {
        system_folders_share(plan, options);
        files->directory = xstrdup(options->directory);
        return true;
    }
    system_folders_isolate(plan, options);
    plan_home(plan, layout, options, kept_home);
    plan_project_folder(plan, layout, options, layout->workspace);
    plan_project_folder(plan, layout, options, layout->repository);
    if (!plan_path_flags(plan, options, diag))
        return false;
    files->directory = xstrdup(choose_directory(layout, plan, options->directory));
    plan_temporary_folder(plan, getenv("TMPDIR"));
    toolchains_plan(plan, layout->home);
    tool_settings_plan(plan, options);
    return true;
}
