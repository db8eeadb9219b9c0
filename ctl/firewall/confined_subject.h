/* Whom a firewall confines: a user, all users but one, a cgroup, or what lies behind an interface.
 */
#pragma once

#include <net/if.h>

#include "common/net/address.h"
#include "ctl/cli/command.h"

enum { SUBJECT_UID_RANGES_MAX = 16, SUBJECT_SOURCES_MAX = 16, SUBJECT_ID_LENGTH = 8 };

enum subject_kind {
    SUBJECT_NONE,
    SUBJECT_UID,
    SUBJECT_EXCEPT_UID,
    SUBJECT_CGROUP,
    SUBJECT_INTERFACE
};

/* Both ends belong to it. */
struct range {
    uint32_t first, last;
};

/* A plain value. */
struct subject {
    enum subject_kind kind;
    char text[1024];                /* one spelling for each subject, such as "uid 1000" */
    char id[SUBJECT_ID_LENGTH + 1]; /* a digest of that, which names its chains */

    uid_t uid;
    char cgroup[512]; /* below the root of the hierarchy */
    char interface[IF_NAMESIZE];
    struct cidr sources[SUBJECT_SOURCES_MAX];
    size_t source_count;

    /* From subject_resolve(). */
    struct range uids[SUBJECT_UID_RANGES_MAX];
    size_t uid_count;
    const char *cgroup_mount; /* the hierarchy's place within /sys/fs/cgroup: "" or "unified/" */
    uint64_t cgroup_inode;
};

/* From --uid, --except-uid, --cgroup, --interface and --source. The kind is SUBJECT_NONE if none
 * was given. The subject need not exist, so that rules can be removed after it has gone. */
bool subject_parse(const struct invocation *invocation, struct subject *subject, struct diag *diag);

/* Looks up what rules need in order to match it. */
bool subject_resolve(struct subject *subject, struct diag *diag);

bool subject_has_uid(const struct subject *subject, uid_t uid);
