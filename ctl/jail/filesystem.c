#include "ctl/jail/filesystem.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ctl/jail/channel.h"
#include "ctl/jail/etc_files.h"
#include "ctl/jail/etc_layer.h"
#include "ctl/jail/mount_steps.h"
#include "ctl/jail/protected_paths.h"
#include "ctl/jail/system_folders.h"

static bool place_trust_files(struct mounts *mounts, const struct trust_files *files,
                              struct diag *diag)
{
    int folder = mounts_folder(mounts, NULL);

    if (folder >= 0 && !trust_files_write(files, folder, diag))
        return false;
    return mount_attach(mount_tree(folder, "", READ_ONLY), AT_FDCWD, JAIL_TRUST_FOLDER) ||
           mount_failed(JAIL_TRUST_FOLDER, diag);
}

/* Chromium takes the first of these that exists. If neither does, the older is made, empty, as it
 * would have done itself. NULL if there is no place for it. The caller frees the path. */
static char *find_nssdb_folder(const char *home)
{
    const char *data = getenv("XDG_DATA_HOME");
    char *parent = path_join(home, ".pki"), *older = path_join(parent, "nssdb");
    char *newer = data && data[0] == '/' ? path_join(data, "pki/nssdb")
                                         : path_join(home, ".local/share/pki/nssdb");
    char *found = realpath(older, NULL);

    if (!found && !(found = realpath(newer, NULL))) {
        mkdir(parent, 0700);
        mkdir(older, 0700);
        found = realpath(older, NULL);
    }
    free(parent);
    free(older);
    free(newer);
    return found;
}

/* As the user, since with --user these are root's steps in someone else's folder. */
static char *find_nssdb_folder_as_user(const struct run_options *options)
{
    gid_t group = (gid_t)setfsgid(options->user.gid);
    uid_t user = (uid_t)setfsuid(options->user.uid);
    char *found = run_options_home(options) ? find_nssdb_folder(run_options_home(options)) : NULL;

    setfsuid(user);
    setfsgid(group);
    return found;
}

static bool fill_nssdb(int folder, const struct nssdb *database, const struct identity *user)
{
    bool ok = fchown(folder, user->uid, user->gid) == 0;

    for (size_t i = 0; ok && i < NSSDB_FILE_COUNT; i++)
        ok = mounts_write(folder, nssdb_file_names[i], buffer_slice(&database->files[i])) &&
             fchownat(folder, nssdb_file_names[i], user->uid, user->gid, 0) == 0;
    return ok;
}

/* It is writable, because NSS ignores a database that it cannot change. */
static bool place_nssdb(struct mounts *mounts, const struct run_options *options,
                        const struct nssdb *database, struct diag *diag)
{
    char *place = nssdb_is_empty(database) ? NULL : find_nssdb_folder_as_user(options);
    bool ok = true;

    if (place && path_type(place) == S_IFDIR) {
        int folder = mounts_folder(mounts, NULL);

        ok = (fill_nssdb(folder, database, &options->user) &&
              mount_attach(mount_tree(folder, "", WRITABLE), AT_FDCWD, place)) ||
             mount_failed(place, diag);
    }
    free(place);
    return ok;
}

/* This part is planned here, where the caller's own folders are open whatever their modes. */
static bool complete_plan(struct jail_files *files, const struct run_options *options,
                          const struct jail_trust *trust, const struct mount_table *table,
                          struct diag *diag)
{
    struct mount_plan *plan = &files->plan;

    mount_plan_add(plan, MOUNT_EMPTY, JAIL_TRUST_FOLDER);
    if (options->user.uid == 0)
        system_folders_guard_from_root(plan, &files->private_files);
    if (!protected_paths_plan(plan, options, table, diag))
        return false;
    etc_files_plan(plan, options, buffer_slice(&trust->files.contents[TRUST_BUNDLE]));
    mount_plan_sort(plan);
    return true;
}

static bool carry_out(struct mounts *mounts, const struct mount_plan *plan,
                      const struct mount_table *table, const struct identity *user,
                      struct diag *diag)
{
    bool has_etc = etc_layer_by_overlay(mounts, plan, table);

    return mount_steps_take(mounts, plan, user, diag) &&
           (has_etc || etc_layer_by_links(mounts, plan, diag));
}

/* The descriptors that this leaves open are closed with all others before the command starts. */
bool filesystem_build(struct jail_files *files, const struct run_options *options,
                      const struct jail_trust *trust, struct diag *diag)
{
    struct mount_table table = {0};
    struct mounts mounts;
    bool ok = mounts_open(&mounts, diag) && mount_table_read(&table, diag) &&
              complete_plan(files, options, trust, &table, diag) &&
              carry_out(&mounts, &files->plan, &table, &options->user, diag) &&
              place_trust_files(&mounts, &trust->files, diag) &&
              place_nssdb(&mounts, options, &trust->nssdb, diag);

    mount_table_free(&table);
    if (!ok)
        return false;
    if (!jail_channel_send(files->stage_socket, must(json_object()), &mounts.fd, 1))
        return diag_errno(diag, "cannot pass the jail's tmpfs out");
    /* The one that was inherited lies beneath the new mounts. */
    return chdir(files->directory) == 0 ||
           diag_errno(diag, "cannot enter the working directory %s in the jail", files->directory);
}
