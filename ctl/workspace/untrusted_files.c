#include "ctl/workspace/untrusted_files.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/store/file.h"
#include "ctl/jail/namespaces.h"

enum { SETTINGS_MAX = 1 << 20 };

int untrusted_open(int folder, const char *path, int flags)
{
    struct open_how how = {
        .flags = (unsigned)(flags | O_CLOEXEC | (flags & O_PATH ? 0 : O_NONBLOCK | O_NOCTTY)),
        .mode = flags & O_CREAT ? 0600 : 0,
        .resolve = RESOLVE_NO_SYMLINKS,
    };

    return (int)syscall(SYS_openat2, folder, path, &how, sizeof how);
}

bool untrusted_read(int folder, const char *path, struct buffer *out)
{
    int fd = untrusted_open(folder, path, O_RDONLY);
    struct stat status;
    bool ok = fd >= 0 && fstat(fd, &status) == 0;

    if (ok && !S_ISREG(status.st_mode)) {
        errno = EINVAL;
        ok = false;
    }
    ok = ok && file_read_fd(fd, path, SETTINGS_MAX, out, NULL);
    file_close(fd);
    return ok;
}

/* Where it fails, so will the first step that needed it, which is then reported. */
void untrusted_override_modes(void)
{
    uid_t uid = geteuid();
    gid_t gid = getegid();

    if (uid != 0 && unshare(CLONE_NEWUSER) == 0)
        namespaces_map_self(uid, gid);
}
