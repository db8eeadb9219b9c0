#include "ctl/firewall/saved_rules.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/store/file.h"

#define FOLDER_IN_ETC "egressd/firewall"

/* A unit may lack the right to look at process 1, and is then in its network all the same. */
static bool is_the_hosts_network(void)
{
    struct stat ours, first;

    return access("/run/systemd/system", F_OK) == 0 && stat("/proc/self/ns/net", &ours) == 0 &&
           (stat("/proc/1/ns/net", &first) != 0 || first.st_ino == ours.st_ino);
}

static bool save(const char *id, struct slice script, struct diag *diag)
{
    struct state etc = {.path = "/etc", .fd = open("/etc", O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    char *path = xasprintf(FOLDER_IN_ETC "/%s.nft", id);
    bool saved = state_write(&etc, path, script, STATE_DURABLE, diag);

    free(path);
    file_close(etc.fd);
    return saved;
}

bool saved_rules_update(const struct rule_plan *plan, const struct backend *backend,
                        struct diag *diag)
{
    struct buffer script = {0};

    if (backend != &nft_backend || plan->subject->kind == SUBJECT_CGROUP)
        return saved_rules_forget(plan->subject->id, diag);
    if (!is_the_hosts_network())
        return true;
    backend->show(plan, &script);

    bool saved = save(plan->subject->id, buffer_slice(&script), diag);

    buffer_free(&script);
    return saved;
}

bool saved_rules_forget(const char *id, struct diag *diag)
{
    char *path = xasprintf("/etc/" FOLDER_IN_ETC "/%s.nft", id);
    bool gone = !is_the_hosts_network() || access(path, F_OK) != 0 || unlink(path) == 0 ||
                diag_errno(diag, "cannot remove %s", path);

    free(path);
    return gone;
}
