#include "ctl/jail/lockdown.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/landlock.h>
#include <linux/securebits.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/store/file.h"

/* These are newer than Debian 12's kernel headers. */
#ifndef LANDLOCK_ACCESS_FS_RESOLVE_UNIX
#define LANDLOCK_ACCESS_FS_RESOLVE_UNIX (1ULL << 16)
#endif
#ifndef UNSHARE_EMPTY_MNTNS
#define UNSHARE_EMPTY_MNTNS 0x00100000
#endif

enum { LANDLOCK_ABI_WITH_SOCKETS = 9 };

bool lockdown_can_refuse_sockets(void)
{
    return syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) >=
           LANDLOCK_ABI_WITH_SOCKETS;
}

static bool grant(int ruleset, const char *path, uint64_t access, struct diag *diag)
{
    struct landlock_path_beneath_attr rule = {access, open(path, O_PATH | O_CLOEXEC)};
    bool ok = (rule.parent_fd >= 0 && syscall(SYS_landlock_add_rule, ruleset,
                                              LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0) ||
              diag_errno(diag, "cannot let the command reach %s", path);

    file_close(rule.parent_fd);
    return ok;
}

/* Sockets that are bound inside stay usable. Any ruleset forbids moving files between folders
 * unless it grants that. */
static bool refuse_host_sockets(const struct paths *allowed, struct diag *diag)
{
    struct landlock_ruleset_attr handled = {
        .handled_access_fs = LANDLOCK_ACCESS_FS_RESOLVE_UNIX | LANDLOCK_ACCESS_FS_REFER,
    };
    int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    bool ok;

    if (ruleset < 0)
        return diag_errno(diag, "cannot make a Landlock ruleset");
    ok = grant(ruleset, "/", LANDLOCK_ACCESS_FS_REFER, diag);
    for (size_t i = 0; ok && i < allowed->count; i++)
        ok = grant(ruleset, allowed->at[i], LANDLOCK_ACCESS_FS_RESOLVE_UNIX, diag);
    if (ok && syscall(SYS_landlock_restrict_self, ruleset, 0) != 0)
        ok = diag_errno(diag, "cannot apply the Landlock ruleset");
    close(ruleset);
    return ok;
}

/* A call fails with `error` if `argument & mask` is `value`; with a mask of 0, always. */
struct refusal {
    int call, error;
    unsigned argument;
    uint32_t mask, value;
};

static const struct refusal ways_out[] = {
    /* A virtual machine's line to its host belongs to no network namespace. */
    {SCMP_SYS(socket), EAFNOSUPPORT, 0, UINT32_MAX, AF_VSOCK},
    /* A ring can make sockets, unseen by this filter. */
    {SCMP_SYS(io_uring_setup), ENOSYS, 0, 0, 0},
    /* The caller's keyrings hold credentials, and asking for a key can make the host look up a
     * name. */
    {SCMP_SYS(request_key), ENOSYS, 0, 0, 0},
    {SCMP_SYS(add_key), ENOSYS, 0, 0, 0},
    {SCMP_SYS(keyctl), ENOSYS, 0, 0, 0},
    /* These type into a terminal. */
    {SCMP_SYS(ioctl), EPERM, 1, UINT32_MAX, TIOCSTI},
    {SCMP_SYS(ioctl), EPERM, 1, UINT32_MAX, TIOCLINUX},
};

#ifdef __s390__
enum { CLONE_FLAGS_ARGUMENT = 1 };
#else
enum { CLONE_FLAGS_ARGUMENT = 0 };
#endif

/* A mount point can be renamed from a mount namespace in which it is none. */
static const struct refusal mount_namespaces[] = {
    {SCMP_SYS(unshare), EPERM, 0, CLONE_NEWNS, CLONE_NEWNS},
    {SCMP_SYS(unshare), EPERM, 0, UNSHARE_EMPTY_MNTNS, UNSHARE_EMPTY_MNTNS},
    {SCMP_SYS(clone), EPERM, CLONE_FLAGS_ARGUMENT, CLONE_NEWNS, CLONE_NEWNS},
    {SCMP_SYS(setns), EPERM, 1, CLONE_NEWNS, CLONE_NEWNS},
    {SCMP_SYS(setns), EPERM, 1, UINT32_MAX, 0},
    /* Its flags are out of a filter's reach. C libraries fall back on clone(). */
    {SCMP_SYS(clone3), ENOSYS, 0, 0, 0},
};

/* These three return 0 or a negated errno, as libseccomp does. */
static int add_refusals(scmp_filter_ctx filter, const struct refusal *refusals, size_t count)
{
    int result = 0;

    for (const struct refusal *r = refusals; result == 0 && r < refusals + count; r++) {
        struct scmp_arg_cmp test = {r->argument, SCMP_CMP_MASKED_EQ, r->mask, r->value};

        result = seccomp_rule_add_array(filter, SCMP_ACT_ERRNO((unsigned)r->error), r->call,
                                        r->mask ? 1 : 0, &test);
    }
    return result;
}

/* A call by an architecture that the filter does not know kills the caller. */
static int add_32_bit_calls(scmp_filter_ctx filter)
{
    switch (seccomp_arch_native()) {
    case SCMP_ARCH_X86_64:
        return seccomp_arch_add(filter, SCMP_ARCH_X86);
    case SCMP_ARCH_AARCH64:
        return seccomp_arch_add(filter, SCMP_ARCH_ARM);
    default:
        return 0;
    }
}

static int load_filter(scmp_filter_ctx filter, bool nested_mounts)
{
    int result = add_32_bit_calls(filter);

    if (result == 0)
        result = add_refusals(filter, ways_out, COUNT_OF(ways_out));
    if (result == 0 && !nested_mounts)
        result = add_refusals(filter, mount_namespaces, COUNT_OF(mount_namespaces));
    return result == 0 ? seccomp_load(filter) : result;
}

static bool filter_calls(bool nested_mounts, struct diag *diag)
{
    scmp_filter_ctx filter = must(seccomp_init(SCMP_ACT_ALLOW));
    int result = load_filter(filter, nested_mounts);

    seccomp_release(filter);
    errno = -result;
    return result == 0 || diag_errno(diag, "cannot load the system call filter");
}

struct capabilities {
    struct __user_cap_header_struct header;
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
};

bool lockdown_lend_network_powers(struct diag *diag)
{
    struct capabilities held = {.header.version = _LINUX_CAPABILITY_VERSION_3};
    bool ok = syscall(SYS_capget, &held.header, held.sets) == 0;

    held.sets[0].inheritable = CAP_TO_MASK(CAP_NET_ADMIN) | CAP_TO_MASK(CAP_NET_RAW);
    ok = ok && syscall(SYS_capset, &held.header, held.sets) == 0 &&
         prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_NET_ADMIN, 0, 0) == 0 &&
         prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_NET_RAW, 0, 0) == 0;
    return ok || diag_errno(diag, "cannot pass on the right to set firewall rules");
}

/* With these, not even uid 0 gains a capability by starting a program. */
static bool forbid_new_capabilities(void)
{
    for (int capability = 0; prctl(PR_CAPBSET_READ, capability, 0, 0, 0) >= 0; capability++)
        if (prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) != 0)
            return false;
    return prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NOROOT_LOCKED, 0, 0, 0) == 0 &&
           prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
}

static bool become(const struct identity *user)
{
    return setgroups(user->group_count, user->groups) == 0 &&
           setresgid(user->gid, user->gid, user->gid) == 0 &&
           setresuid(user->uid, user->uid, user->uid) == 0;
}

bool lockdown_apply(const struct run_options *options, struct diag *diag)
{
    struct capabilities none = {.header.version = _LINUX_CAPABILITY_VERSION_3};

    if (!forbid_new_capabilities())
        return diag_errno(diag, "cannot give up privileges");
    if (options->landlock && !refuse_host_sockets(&options->allowed_sockets, diag))
        return false;
    if (options->user.switched && !become(&options->user))
        return diag_errno(diag, "cannot become the user %s", options->user.name);
    /* Were this process dumpable, the command could read the caller's variables from it. */
    if (syscall(SYS_capset, &none.header, none.sets) != 0 ||
        prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) != 0)
        return diag_errno(diag, "cannot give up privileges");
    return filter_calls(options->nested_mounts, diag);
}
