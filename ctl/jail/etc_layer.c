#include "ctl/jail/etc_layer.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/store/file.h"

#define ETC "/etc"
/* Stands for the root: the host's /etc is in it, so that relative links out of that still work. */
#define HOST_ROOT ".host"

/* A new folder with the plan's files, or -1. */
static int write_own_files(struct mounts *mounts, const struct mount_plan *plan)
{
    int folder = mounts_folder(mounts, NULL);

    for (size_t i = 0; folder >= 0 && i < plan->count; i++) {
        const struct mount_step *step = &plan->steps[i];
        const char *name = path_below(step->path, ETC);

        if (step->kind != MOUNT_ETC_FILE || mount_plan_access(plan, step->path) == HOST_HIDDEN)
            continue;
        if (!mounts_make_path(folder, name, S_IFREG) || unlinkat(folder, name, 0) != 0 ||
            !mounts_write(folder, name, buffer_slice(&step->text))) {
            file_close(folder);
            return -1;
        }
    }
    return folder;
}

static bool is_inside_etc(const char *path)
{
    const char *rest = path_below(path, ETC);

    return rest && *rest;
}

bool etc_layer_by_overlay(struct mounts *mounts, const struct mount_plan *plan,
                          const struct mount_table *table)
{
    char *options;
    int own;
    bool ok;

    for (size_t i = 0; i < table->count; i++)
        if (is_inside_etc(table->at[i].point) && mount_table_shows(table, &table->at[i]))
            return false;
    for (size_t i = 0; i < plan->count; i++) /* the overlay is read-only */
        if (plan->steps[i].kind == MOUNT_SHOW_WRITABLE && path_below(plan->steps[i].path, ETC))
            return false;
    own = write_own_files(mounts, plan);
    options = xasprintf("lowerdir=/proc/self/fd/%d:" ETC, own);
    ok = own >= 0 && mount("egress", ETC, "overlay", MS_RDONLY, options) == 0;
    file_close(own);
    free(options);
    return ok;
}

static bool link_entries(int own, const char *host_path, const char *way);

/* `way` leads from the folder `own` to the host's, which is open as `host`. */
static bool link_entry(int own, int host, const char *host_path, const char *way,
                       const struct dirent *entry)
{
    const char *name = entry->d_name;
    char target[PATH_MAX] = "";
    char *inner_path, *inner_way;
    int inner;
    bool ok;

    /* Programs read the targets of some, such as localtime. Those of an outer jail would loop. */
    if (entry->d_type == DT_REG || entry->d_type == DT_DIR ||
        readlinkat(host, name, target, sizeof target - 1) < 0 || strstr(target, HOST_ROOT ETC))
        snprintf(target, sizeof target, "%s/%s", way, name);
    if (symlinkat(target, own, name) == 0)
        return true;
    if (errno != EEXIST)
        return false;
    if ((inner = openat(own, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return errno == ENOTDIR;
    inner_path = path_join(host_path, name);
    inner_way = xasprintf("../%s/%s", way, name);
    ok = link_entries(inner, inner_path, inner_way);
    free(inner_path);
    free(inner_way);
    close(inner);
    return ok;
}

static bool link_entries(int own, const char *host_path, const char *way)
{
    DIR *host = opendir(host_path);
    bool ok = true;

    if (!host)
        return true;
    for (const struct dirent *entry; ok && (entry = readdir(host));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            strcmp(entry->d_name, HOST_ROOT) != 0)
            ok = link_entry(own, dirfd(host), host_path, way, entry);
    closedir(host);
    return ok;
}

static bool link_root(int own)
{
    struct paths names = {0};
    bool ok = mounts_make_path(own, HOST_ROOT ETC, S_IFDIR);

    paths_list_folder(&names, "/");
    for (size_t i = 0; ok && i < names.count; i++) {
        char *link = path_join(HOST_ROOT, names.at[i]), *target = path_join("/", names.at[i]);

        ok = symlinkat(target, own, link) == 0 || errno == EEXIST;
        free(link);
        free(target);
    }
    paths_free(&names);
    return ok;
}

bool etc_layer_by_links(struct mounts *mounts, const struct mount_plan *plan, struct diag *diag)
{
    int own = write_own_files(mounts, plan), host = mount_tree(AT_FDCWD, ETC, WRITABLE);
    bool ok = own >= 0 && host >= 0 && link_entries(own, ETC, HOST_ROOT ETC) && link_root(own) &&
              mount_attach(mount_tree(own, "", READ_ONLY), AT_FDCWD, ETC) &&
              mount_attach(dup(host), AT_FDCWD, ETC "/" HOST_ROOT ETC);

    file_close(own);
    file_close(host);
    return ok || mount_failed(ETC, diag);
}
