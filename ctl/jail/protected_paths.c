#include "ctl/jail/protected_paths.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "ctl/jail/private_slash_run.h"

struct protection {
    struct mount_plan *plan;
    const struct run_options *options;
    const struct mount_table *table;
    struct diag *diag;
};

static bool command_can_change(const struct mount_plan *plan, const char *folder, uid_t uid)
{
    struct stat status;

    return mount_plan_access(plan, folder) == HOST_WRITABLE &&
           (stat(folder, &status) != 0 || status.st_uid == uid ||
            (status.st_mode & (S_IWGRP | S_IWOTH)));
}

void protected_paths_pin(struct mount_plan *plan, const char *real, uid_t uid)
{
    char *entry = xstrdup(real);

    while (strcmp(entry, "/") != 0 && !mount_plan_find(plan, MOUNT_PIN, entry)) {
        char *folder = path_parent(entry);

        if (command_can_change(plan, folder, uid))
            mount_plan_add(plan, MOUNT_PIN, entry);
        free(entry);
        entry = folder;
    }
    free(entry);
}

/* Adds every place at which `named` shows. What this process cannot reach, the command cannot
 * either. */
static bool locate(const struct protection *p, const char *named, struct paths *places)
{
    char *real = realpath(named, NULL);

    if (!real)
        return errno == ENOENT || errno == ENOTDIR || errno == EACCES ||
               diag_errno(p->diag, "%s", named);
    mount_table_aliases(p->table, real, places);
    paths_take(places, real);
    return true;
}

static void pin_route(const struct protection *p, const char *named)
{
    struct paths route = {0};
    char *real = path_resolve(named, &route);

    if (real)
        paths_take(&route, real);
    for (size_t i = 0; real && i < route.count; i++)
        protected_paths_pin(p->plan, route.at[i], p->options->user.uid);
    paths_free(&route);
}

/* Whether any of the host's files at or below `path` would show. */
static bool is_in_sight(const struct mount_plan *plan, const char *path)
{
    for (size_t i = 0; i < plan->count; i++)
        if ((plan->steps[i].kind == MOUNT_SHOW || plan->steps[i].kind == MOUNT_SHOW_WRITABLE) &&
            path_below(plan->steps[i].path, path))
            return true;
    return mount_plan_access(plan, path) != HOST_HIDDEN;
}

static bool guard_all(const struct protection *p, enum mount_kind kind, const struct paths *named)
{
    struct paths places = {0};
    bool ok = true;

    for (size_t i = 0; ok && i < named->count; i++) {
        ok = locate(p, named->at[i], &places);
        if (path_type(named->at[i]))
            pin_route(p, named->at[i]);
    }
    if (ok && kind == MOUNT_HIDE && paths_have(&places, "/"))
        ok = diag_set(p->diag, "/ cannot be hidden: the command would have nothing to run");
    for (size_t i = 0; ok && i < places.count; i++)
        if (is_in_sight(p->plan, places.at[i]))
            mount_plan_add(p->plan, kind, places.at[i]);
    paths_free(&places);
    return ok;
}

static bool allow_sockets(const struct protection *p)
{
    const struct paths *allowed = &p->options->allowed_sockets;
    struct paths states = {0};
    bool ok = true;

    for (size_t i = 0; ok && allowed->count && i < p->options->state_directories.count; i++)
        ok = locate(p, p->options->state_directories.at[i], &states);
    for (size_t i = 0; ok && i < allowed->count; i++) {
        char *real = realpath(allowed->at[i], NULL);

        if (!real)
            ok = diag_errno(p->diag, "--allow-socket %s", allowed->at[i]);
        else if (paths_holding(&states, real))
            ok = diag_set(p->diag,
                          "--allow-socket %s: that would let the command change its own rules; "
                          "use egressctl from outside instead",
                          real);
        else
            mount_plan_show(p->plan, MOUNT_SOCKET, allowed->at[i]);
        if (ok && strstr(path_name(allowed->at[i]), "gpg-agent"))
            run_directory_plan_gpg_agent(p->plan, &p->options->user, real);
        free(real);
    }
    paths_free(&states);
    return ok;
}

static void cover_host_sockets(const struct protection *p)
{
    const struct paths *candidates = &p->options->host_sockets;
    struct paths places = {0};

    for (size_t i = 0; i < candidates->count; i++) {
        struct stat status;

        if (stat(candidates->at[i], &status) == 0 && S_ISSOCK(status.st_mode))
            locate(p, candidates->at[i], &places);
    }
    for (size_t i = 0; i < places.count; i++)
        if (is_in_sight(p->plan, places.at[i]) &&
            !mount_plan_find(p->plan, MOUNT_SOCKET, places.at[i]))
            mount_plan_add(p->plan, MOUNT_HIDE, places.at[i]);
    paths_free(&places);
}

bool protected_paths_plan(struct mount_plan *plan, const struct run_options *options,
                          const struct mount_table *table, struct diag *diag)
{
    const struct protection p = {plan, options, table, diag};

    if (!allow_sockets(&p))
        return false;
    cover_host_sockets(&p);
    return guard_all(&p, MOUNT_HIDE, &options->state_directories) &&
           guard_all(&p, MOUNT_HIDE, &options->hidden) &&
           guard_all(&p, MOUNT_READ_ONLY, &options->read_only) &&
           guard_all(&p, MOUNT_READ_ONLY, &options->daemon_files);
}
