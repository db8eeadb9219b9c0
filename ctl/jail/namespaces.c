#include "ctl/jail/namespaces.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/store/file.h"
#include "ctl/jail/filesystem.h"

enum { SETTING_MAX = 64 };

/* A setting under /proc/sys that refuses user namespaces when it has this value. */
static const struct obstacle {
    const char *path, *value, *cure;
} obstacles[] = {
    {"kernel/unprivileged_userns_clone", "0",
     "kernel.unprivileged_userns_clone is 0. Run: sudo sysctl kernel.unprivileged_userns_clone=1"},
    {"user/max_user_namespaces", "0",
     "user.max_user_namespaces is 0. Run: sudo sysctl user.max_user_namespaces=15000"},
    {"kernel/apparmor_restrict_unprivileged_userns", "1",
     "AppArmor grants them only to programs with a profile. Copy " PKGDATADIR
     "/apparmor/egressctl to /etc/apparmor.d, and run: sudo apparmor_parser -r "
     "/etc/apparmor.d/egressctl"},
};

static bool stands_in_the_way(const struct obstacle *obstacle)
{
    struct buffer path = {0}, value = {0};
    bool stands;

    buffer_printf(&path, "/proc/sys/%s", obstacle->path);
    stands = file_read(AT_FDCWD, buffer_text(&path), SETTING_MAX, &value, NULL) &&
             slice_equals(slice_trim(buffer_slice(&value)), slice_of(obstacle->value));
    buffer_free(&path);
    buffer_free(&value);
    return stands;
}

static const char *find_cure(const struct identity *user, int error)
{
    if (access(JAIL_TRUST_FOLDER, F_OK) == 0)
        return "this is a jail already. Give the outer `egressctl run` --allow-mounts";
    for (size_t i = 0; !user->switched && i < COUNT_OF(obstacles); i++)
        if (stands_in_the_way(&obstacles[i]))
            return obstacles[i].cure;
    if (error == ENOSPC)
        return "there are too many. Raise the limits that `sysctl user` lists";
    if (prctl(PR_GET_SECCOMP) > 0)
        return "a system call filter is in force, as in a container. In Docker, start it with "
               "--security-opt seccomp=unconfined, or confine it with `egressctl firewall`";
    return "a container, a chroot or a security module may forbid them. Where that cannot be "
           "changed, root can confine a user with `egressctl firewall`";
}

static bool explain_refusal(const struct identity *user, struct diag *diag)
{
    int error = errno;

    return diag_set(diag, "the system refuses %snamespaces (%s): %s", user->switched ? "" : "user ",
                    strerror(error), find_cure(user, error));
}

pid_t namespaces_fork(const struct identity *user, struct diag *diag)
{
    unsigned long flags = CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | SIGCHLD |
                          (user->switched ? 0 : CLONE_NEWUSER);
#ifdef __s390__
    pid_t child = (pid_t)syscall(SYS_clone, NULL, flags, NULL, NULL, NULL);
#else
    pid_t child = (pid_t)syscall(SYS_clone, flags, NULL, NULL, NULL, NULL);
#endif

    if (child < 0 && (errno == EAGAIN || errno == ENOMEM))
        diag_errno(diag, "cannot start a process");
    else if (child < 0)
        explain_refusal(user, diag);
    return child;
}

bool namespaces_set(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    bool ok = fd >= 0 && file_write_fd(fd, slice_of(text));

    file_close(fd);
    return ok;
}

static bool map_to_itself(const char *path, unsigned id)
{
    char line[32];

    snprintf(line, sizeof line, "%u %u 1", id, id);
    return namespaces_set(path, line);
}

bool namespaces_map_self(uid_t uid, gid_t gid)
{
    return namespaces_set("/proc/self/setgroups", "deny") &&
           map_to_itself("/proc/self/uid_map", uid) && map_to_itself("/proc/self/gid_map", gid);
}

bool namespaces_adopt(const struct identity *user, struct diag *diag)
{
    bool mapped = user->switched || namespaces_map_self(user->uid, user->gid);

    /* AppArmor lets the namespace be made, and refuses the first use of it. */
    return (mapped && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0) ||
           explain_refusal(user, diag);
}
