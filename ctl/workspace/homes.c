#include "ctl/workspace/homes.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/store/file.h"

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-."

enum { HOME_NAME_MAX = 100, STEM_MAX = 32 };

bool home_name_check(const char *name, struct diag *diag)
{
    size_t length = strspn(name, NAME_CHARACTERS);

    return (length && length <= HOME_NAME_MAX && !name[length] && !strchr(".-", *name)) ||
           diag_quote(diag, slice_of(name),
                      "is no name for a home: use up to 100 letters, digits, '_', '-' and '.', "
                      "and start with a letter or a digit");
}

/* FNV-1a tells apart the folders of one name. */
char *home_name_for(const char *workspace, uid_t uid)
{
    char *identity = xasprintf("%u:%s", uid, workspace ? workspace : "");
    const char *stem = workspace ? path_name(workspace) : "no-workspace";
    uint64_t hash = slice_hash(SLICE_HASH_START, slice_of(identity));
    size_t length;

    free(identity);
    stem += strspn(stem, ".-");
    length = strspn(stem, NAME_CHARACTERS);
    return xasprintf("%.*s%s%016" PRIx64, (int)(length < STEM_MAX ? length : STEM_MAX), stem,
                     length ? "-" : "", hash);
}

char *home_part(const char *name, const char *part)
{
    return xasprintf(HOMES_FOLDER "/%s/%s", name, part);
}

/* The state directory's owner may be another user, such as the daemon's. */
static bool make_files(const struct state *state, const char *name, const struct identity *user,
                       struct diag *diag)
{
    char *path = home_part(name, "files");
    bool is_new = !state_exists(state, path);
    bool ok = !is_new || state_make_directory(state, path, diag);
    int folder = ok ? state_open_file(state, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, diag) : -1;
    struct stat status;

    ok = folder >= 0;
    if (ok && is_new && geteuid() == 0 && fchown(folder, user->uid, user->gid) != 0)
        ok = diag_errno(diag, "cannot give the home %s to its user", name);
    if (ok && fstat(folder, &status) == 0 && status.st_uid != user->uid)
        ok = diag_set(diag, "the home %s is another user's; give --home another name", name);
    file_close(folder);
    free(path);
    return ok;
}

int home_open(const struct state *state, const char *name, const char *workspace,
              const struct identity *user, struct diag *diag)
{
    char *path = home_part(name, "workspace");
    int lock = state_open_file(state, path, O_RDWR | O_CREAT, diag);
    struct slice note = slice_of(workspace);
    bool ok = lock >= 0;

    if (ok && (flock(lock, LOCK_SH) != 0 || !file_write_fd(lock, note) ||
               ftruncate(lock, (off_t)note.length) != 0))
        ok = diag_errno(diag, "cannot write %s/%s", state->path, path);
    free(path);
    if (ok && make_files(state, name, user, diag))
        return lock;
    file_close(lock);
    return -1;
}
