#include "proxy/confine/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/capability.h>
#include <linux/landlock.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/store/file.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
extern void __sanitizer_set_report_path(const char *path) __attribute__((weak));
extern void __gcov_init(void *unit) __attribute__((weak));
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
extern void llvm_gcov_init(void *write, void *reset) __attribute__((weak));

/* Landlock's ruleset as of its version 6, which the system's headers may not know yet. */
struct ruleset_scope {
    uint64_t files, network, scoped;
};

enum { NETWORK_BIND = 1, NETWORK_CONNECT = 2, SCOPED_SOCKETS_AND_SIGNALS = 3 };

static struct {
    bool no_capabilities, no_new_privs, no_core_dumps, seccomp, landlock;
} layers;

static bool has_coverage(void)
{
    return __gcov_init || llvm_gcov_init;
}

bool confine_is_instrumented(void)
{
    return __sanitizer_set_report_path || has_coverage();
}

void confine_bound_capabilities(void)
{
    for (unsigned long capability = 0; prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0;)
        capability++;
}

static bool drop_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {{0}};

    return syscall(SYS_capset, &header, none) == 0;
}

static void allow_beneath(int ruleset, const char *path, uint64_t access)
{
    struct landlock_path_beneath_attr rule = {access, open(path, O_PATH | O_CLOEXEC)};

    if (rule.parent_fd < 0)
        return;
    syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
    close(rule.parent_fd);
}

static void allow_instruments(int ruleset, uint64_t everything)
{
    uint64_t reading = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
    char *program = realpath("/proc/self/exe", NULL);

    allow_beneath(ruleset, "/proc", reading);
    allow_beneath(ruleset, "/usr", reading);
    if (program)
        allow_beneath(ruleset, dirname(program), has_coverage() ? everything : reading);
    free(program);
}

enum layer_result confine_files(enum role role)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);

    if (version < 0)
        return errno == ENOSYS || errno == EOPNOTSUPP ? LAYER_ABSENT : LAYER_FAILED;

    /* Versions 2, 3 and 5 each added a right to the first thirteen. */
    unsigned rights = 13U + (version >= 2) + (version >= 3) + (version >= 5);
    uint64_t network = role == ROLE_SIGNER ? NETWORK_BIND | NETWORK_CONNECT : NETWORK_BIND;
    struct ruleset_scope scope = {.files = (UINT64_C(1) << rights) - 1,
                                  .network = version >= 4 ? network : 0,
                                  .scoped = version >= 6 ? SCOPED_SOCKETS_AND_SIGNALS : 0};
    int ruleset = (int)syscall(SYS_landlock_create_ruleset, &scope, sizeof(scope), 0);

    if (ruleset < 0)
        return LAYER_FAILED;
    if (confine_is_instrumented())
        allow_instruments(ruleset, scope.files);

    bool restricted = syscall(SYS_landlock_restrict_self, ruleset, 0) == 0;

    file_close(ruleset);
    return restricted ? LAYER_HOLDS : LAYER_FAILED;
}

static bool fail(const char *layer, struct diag *diag)
{
    diag_errno(diag, "cannot confine egressd with %s", layer);
    return diag_prefix(diag,
                       "refusing to run unconfined without \"confine\": false in egressd.json");
}

static bool note(enum layer_result result, bool *holds)
{
    *holds = result == LAYER_HOLDS;
    return result != LAYER_FAILED;
}

bool confine(enum role role, struct diag *diag)
{
    if (!(layers.no_capabilities = drop_capabilities()))
        return fail("no-capabilities", diag);
    if (!(layers.no_new_privs = prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0))
        return fail("no-new-privs", diag);
    /* Not being dumpable also keeps the user's other processes out of this one's memory. */
    layers.no_core_dumps = setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0 &&
                           prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) == 0;
    if (!layers.no_core_dumps)
        return fail("no-core-dumps", diag);
    if (role == ROLE_LAUNCHER)
        return true;
    if (role != ROLE_SUPERVISOR && !note(confine_files(role), &layers.landlock))
        return fail("landlock", diag);
    return note(confine_calls(role), &layers.seccomp) || fail("seccomp", diag);
}

json_t *confine_layers(void)
{
    return must(json_pack("[s*s*s*s*s*]", layers.no_capabilities ? "no-capabilities" : NULL,
                          layers.no_new_privs ? "no-new-privs" : NULL,
                          layers.no_core_dumps ? "no-core-dumps" : NULL,
                          layers.seccomp ? "seccomp" : NULL, layers.landlock ? "landlock" : NULL));
}
