#include "ctl/jail/run_directory.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ctl/jail/mounts.h"

/* Removable disks, lock files, and NixOS's programs. */
static const char *const kept_folders[] = {"media", "lock", "wrappers"};

/* Adds `path`, relative to /run, if it is a folder in there. /run itself and a user's runtime
 * folder stay out even so: their sockets are the point. */
static void keep(struct paths *kept, const char *path)
{
    const char *rest = path_below(path, RUN_DIRECTORY);
    const char *user = path_below(path, RUN_DIRECTORY "/user");

    if (rest && *rest && !(user && !strchr(user, '/')))
        paths_take(kept, xstrdup(rest));
}

static void list_kept(const struct run_options *options, struct paths *kept)
{
    for (size_t i = 0; i < COUNT_OF(kept_folders); i++)
        paths_take(kept, xstrdup(kept_folders[i]));
    keep(kept, options->directory);
    for (struct slice rest = slice_of(getenv("PATH")); rest.length;) {
        char *folder = slice_dup(slice_split(&rest, ':'));

        keep(kept, folder);
        free(folder);
    }
}

static void copy_links(DIR *host, int run)
{
    for (const struct dirent *entry; (entry = readdir(host));) {
        char target[PATH_MAX] = "";

        if (readlinkat(dirfd(host), entry->d_name, target, sizeof target - 1) > 0 &&
            symlinkat(target, run, entry->d_name) != 0)
            continue; /* the jail has something of its own by that name */
    }
}

static bool bring_back(DIR *host, int run, const char *name, struct diag *diag)
{
    char *path = path_join(RUN_DIRECTORY, name);
    struct stat status;
    bool wanted = fstatat(dirfd(host), name, &status, 0) == 0 && S_ISDIR(status.st_mode) &&
                  stat(path, &status) != 0; /* else a link leads to it already */
    bool ok = !wanted || (mounts_make_path(run, name, S_IFDIR, diag) &&
                          mount_bind(dirfd(host), name, path, WRITABLE, diag));

    free(path);
    return ok;
}

static bool make_runtime_folder(const struct identity *user, int run, struct diag *diag)
{
    char *name = xasprintf("user/%u", user->uid);
    bool ok = mounts_make_path(run, name, S_IFDIR, diag);

    if (ok && (fchownat(run, name, user->uid, user->gid, 0) || fchmodat(run, name, 0700, 0)))
        ok = diag_errno(diag, "cannot make " RUN_DIRECTORY "/%s", name);
    free(name);
    return ok;
}

/* It is nearly always a link to /run. */
static bool replace_var_run(int run, struct diag *diag)
{
    struct stat status;

    return lstat("/var/run", &status) != 0 || !S_ISDIR(status.st_mode) ||
           mount_bind(run, "", "/var/run", WRITABLE, diag);
}

bool run_directory_replace(const struct run_options *options, int run, struct diag *diag)
{
    DIR *host = opendir(RUN_DIRECTORY);
    struct paths kept = {0};
    bool ok;

    if (!host)
        return diag_errno(diag, "cannot open " RUN_DIRECTORY);
    copy_links(host, run);
    list_kept(options, &kept);
    ok = make_runtime_folder(&options->user, run, diag) &&
         mount_bind(run, "", RUN_DIRECTORY, WRITABLE, diag) && replace_var_run(run, diag);
    for (size_t i = 0; ok && i < kept.count; i++)
        ok = bring_back(host, run, kept.at[i], diag);
    paths_free(&kept);
    closedir(host);
    return ok;
}
