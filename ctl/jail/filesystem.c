#include "ctl/jail/filesystem.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "certs/trust_bundle.h"
#include "ctl/jail/etc_files.h"
#include "ctl/jail/protected_paths.h"

static bool has_type(const char *path, mode_t type)
{
    struct stat status;

    return lstat(path, &status) == 0 && (status.st_mode & S_IFMT) == type;
}

/* The caller's other terminals could be read from and written to. */
static bool replace_terminals(struct diag *diag)
{
    if (!has_type("/dev/pts", S_IFDIR))
        return true;
    if (mount("devpts", "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "ptmxmode=0666,mode=0620") !=
        0)
        return diag_errno(diag, "cannot mount /dev/pts");
    return !has_type("/dev/ptmx", S_IFCHR) ||
           mount_bind(AT_FDCWD, "/dev/pts/ptmx", "/dev/ptmx", WRITABLE, diag);
}

/* A user's own control groups can be frozen or killed, and the daemon may be in one. */
static bool seal_control_groups(struct diag *diag)
{
    return !has_type("/sys/fs/cgroup", S_IFDIR) || mount_read_only("/sys/fs/cgroup", diag);
}

static bool cover_system_bundles(int folder, struct diag *diag)
{
    bool ok = true;

    for (const char *const *path = bundle_system_paths; ok && *path; path++) {
        char *real = realpath(*path, NULL);

        ok = !real || mount_bind(folder, trust_file_name(TRUST_BUNDLE), real, READ_ONLY, diag);
        free(real);
    }
    return ok;
}

static bool place_trust_files(const struct trust_files *files, int run, struct diag *diag)
{
    int folder;
    bool ok;

    if (!mounts_make_path(run, JAIL_TRUST_NAME, S_IFDIR, diag))
        return false;
    folder = openat(run, JAIL_TRUST_NAME, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return diag_errno(diag, "cannot open " JAIL_TRUST_FOLDER);
    ok = trust_files_write(files, folder, diag) && cover_system_bundles(folder, diag);
    close(folder);
    return ok;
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

static bool fill_nssdb(int folder, const struct nssdb *database, const struct identity *user,
                       struct diag *diag)
{
    bool ok = fchown(folder, user->uid, user->gid) == 0;

    for (size_t i = 0; ok && i < NSSDB_FILE_COUNT; i++)
        ok = mounts_write(folder, nssdb_file_names[i], buffer_slice(&database->files[i]), NULL) &&
             fchownat(folder, nssdb_file_names[i], user->uid, user->gid, 0) == 0;
    return ok || diag_errno(diag, "cannot write the NSS database");
}

/* It comes last, and writable, because NSS ignores a database that it cannot change. */
static bool place_nssdb(const struct run_options *options, int folder, struct diag *diag)
{
    char *place = find_nssdb_folder_as_user(options);
    bool ok = !place || !has_type(place, S_IFDIR) || mount_bind(folder, "", place, WRITABLE, diag);

    free(place);
    return ok;
}

/* The descriptors that this leaves open are closed with all others before the command starts. */
bool filesystem_build(const struct run_options *options, const struct jail_trust *trust,
                      struct diag *diag)
{
    struct mounts mounts;
    int run, nssdb;

    if (!mounts_open(&mounts, diag) || (run = mounts_folder(&mounts, diag)) < 0 ||
        (nssdb = mounts_folder(&mounts, diag)) < 0)
        return false;
    if (!replace_terminals(diag) || !seal_control_groups(diag) ||
        !etc_cover(&mounts, &options->user, diag))
        return false;
    if (!place_trust_files(&trust->files, run, diag) ||
        !fill_nssdb(nssdb, &trust->nssdb, &options->user, diag))
        return false;
    if (!protect_paths(&mounts, options, run, diag) || !mount_read_only(JAIL_TRUST_FOLDER, diag))
        return false;
    if (!nssdb_is_empty(&trust->nssdb) && !place_nssdb(options, nssdb, diag))
        return false;
    /* The one that was inherited lies beneath the new mounts. */
    return chdir(options->directory) == 0 ||
           diag_errno(diag, "cannot enter the working directory %s in the jail",
                      options->directory);
}
