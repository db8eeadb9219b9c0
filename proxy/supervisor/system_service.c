#include "proxy/supervisor/system_service.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <malloc.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "certs/ca_files.h"
#include "common/store/file.h"
#include "proxy/confine/confine.h"

enum { DESCRIPTORS_WANTED = 1 << 20, HEAP_BLOCK_MAX = 1 << 20, HEAP_SLACK = 4 << 20 };

void service_prepare(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < DESCRIPTORS_WANTED) {
        limit.rlim_cur = limit.rlim_max < DESCRIPTORS_WANTED ? limit.rlim_max : DESCRIPTORS_WANTED;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
#ifdef M_MMAP_THRESHOLD
    /* Otherwise each use of a large buffer costs system calls and page faults. */
    mallopt(M_MMAP_THRESHOLD, HEAP_BLOCK_MAX);
    mallopt(M_TRIM_THRESHOLD, HEAP_SLACK);
#endif
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    umask(077);
}

bool service_find_user(const char *name, const struct state *state, struct service_user *user,
                       struct diag *diag)
{
    uint64_t uid = state->owner;
    bool numbered = !name || (slice_to_number(slice_of(name), &uid) && uid < UINT32_MAX);

    *user = (struct service_user){0};
    if (!name && (geteuid() != 0 || state->owner == 0))
        return true;

    const struct passwd *known = numbered ? getpwuid((uid_t)uid) : getpwnam(name);

    if (!known && !numbered)
        return diag_set(diag, "there is no user %s; make one with: useradd --system %s", name,
                        name);
    user->uid = known ? known->pw_uid : (uid_t)uid;
    user->gid = known ? known->pw_gid : user->uid == state->owner ? state->group : user->uid;
    user->changes = user->uid != geteuid();
    if (user->changes && geteuid() != 0)
        return diag_set(diag, "only root can run the daemon as %s", name);
    if (geteuid() == 0 && state->owner != 0 && state->owner != user->uid)
        return diag_set(diag, "%s does not belong to %s; give it with chown -R, or use --state",
                        state->path, name);
    user->group_count = SERVICE_GROUPS_MAX;
    if (!known || getgrouplist(known->pw_name, user->gid, user->groups, &user->group_count) < 0)
        user->group_count = 0;
    return true;
}

void service_join_group(struct service_user *user, gid_t group)
{
    if (!user->changes)
        user->group_count = getgroups(SERVICE_GROUPS_MAX, user->groups);
    if (user->group_count < 0 || user->group_count == SERVICE_GROUPS_MAX)
        return;
    user->groups[user->group_count++] = group;
    /* Root is about to lose its capabilities. Anyone else fails, and must be a member already. */
    if (!user->changes)
        (void)!setgroups((size_t)user->group_count, user->groups);
}

/* A folder comes after its contents, so the user can change nothing while this walks it. What is
 * mounted read-only, such as a CA from a Secret, stays as it is. */
static bool give_tree(int parent, const char *name, const struct service_user *user)
{
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : must(fdopendir(fd));
    bool given = true;

    for (const struct dirent *entry; folder && given && (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            given = give_tree(fd, entry->d_name, user);
    if (folder)
        closedir(folder);
    return given && (fchownat(parent, name, user->uid, user->gid, AT_SYMLINK_NOFOLLOW) == 0 ||
                     errno == EROFS || errno == ENOENT);
}

/* So that a mistyped --state cannot give away a folder of the system. */
static bool holds_only_state(const struct state *state, struct diag *diag)
{
    static const char *const ours[] = {
        ".",          "..",      "ca",       "log",   "sandboxes",  "secrets", "trust",     "nssdb",
        "lost+found", "removed", "captures", "homes", "workspaces", "trusted", "held-ports"};
    DIR *folder = opendir(state->path);
    struct stat status;
    bool only = true;

    if (!folder || fstat(state->fd, &status) != 0 || (status.st_mode & 077))
        only = false;
    for (const struct dirent *entry; only && (entry = readdir(folder));) {
        only = entry->d_type != DT_DIR;
        for (size_t i = 0; i < COUNT_OF(ours); i++)
            only |= strcmp(entry->d_name, ours[i]) == 0;
    }
    if (folder)
        closedir(folder);
    return only || diag_set(diag,
                            "%s is root's and is not a state directory alone; make one that "
                            "belongs to the --user",
                            state->path);
}

bool service_hand_over(const struct service_user *user, struct state *state, struct diag *diag)
{
    if (!user->changes || state->owner == user->uid)
        return true;
    if (!holds_only_state(state, diag))
        return false;
    if (!give_tree(state->fd, ".", user))
        return diag_errno(diag, "cannot give %s to the --user", state->path);
    state->owner = user->uid;
    state->group = user->gid;
    return true;
}

bool service_become(const struct service_user *user, struct diag *diag)
{
    confine_bound_capabilities();
    return !user->changes ||
           (setgroups((size_t)user->group_count, user->groups) == 0 &&
            setresgid(user->gid, user->gid, user->gid) == 0 &&
            setresuid(user->uid, user->uid, user->uid) == 0) ||
           diag_errno(diag, "cannot become the user %lu", (unsigned long)user->uid);
}

bool service_publish_ca(const struct state *state, struct diag *diag)
{
    struct state folder = {.path = getenv("RUNTIME_DIRECTORY")};
    struct buffer anchors = {0};
    struct ca ca = {0};

    if (!folder.path)
        return true;
    folder.fd = open(folder.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    bool ok = folder.fd >= 0 ? ca_read(state, &ca, diag)
                             : diag_errno(diag, "cannot open %s", folder.path);

    ca_anchors(&ca, &anchors);
    ok = ok && state_write(&folder, "ca.crt", buffer_slice(&anchors), STATE_VOLATILE, diag) &&
         (fchmodat(folder.fd, "ca.crt", 0644, 0) == 0 ||
          diag_errno(diag, "cannot make %s/ca.crt readable", folder.path));
    buffer_free(&anchors);
    ca_free(&ca);
    file_close(folder.fd);
    return ok;
}

static int relay = -1;

void service_use_relay(int fd)
{
    relay = fd;
}

void service_report_success(void)
{
    if (relay >= 0)
        service_notify(SERVICE_SUCCESS);
}

void service_notify(const char *news)
{
    struct slice path = slice_of(getenv("NOTIFY_SOCKET"));
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    if (relay >= 0)
        send(relay, news, strlen(news), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (!path.length || path.length >= sizeof(address.sun_path))
        return;
    memcpy(address.sun_path, path.data, path.length);
    if (address.sun_path[0] == '@')
        address.sun_path[0] = '\0';

    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return;
    sendto(fd, news, strlen(news), MSG_DONTWAIT, (struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + path.length));
    close(fd);
}

void service_notify_reloading(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);

    char *news = xasprintf("RELOADING=1\nMONOTONIC_USEC=%lld",
                           (long long)now.tv_sec * 1000000 + now.tv_nsec / 1000);

    service_notify(news);
    free(news);
}
