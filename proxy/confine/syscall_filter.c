/* The system calls that each process may make. They are listed by name, for every architecture at
 * once. Any other fails with ENOSYS, on which a newer C library falls back to an older call. */
#include "proxy/confine/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <linux/sockios.h>
#include <sched.h>
#include <seccomp.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/slice.h"

static const char basic_calls[] =
    "brk mmap mmap2 munmap mremap mprotect madvise futex futex_time64 getrandom getpid gettid "
    "clock_gettime clock_gettime64 gettimeofday time rt_sigaction rt_sigprocmask rt_sigreturn "
    "sigreturn restart_syscall exit exit_group close write writev poll ppoll ppoll_time64 "
    "recv recvfrom send sendto sendmsg";

static const char proxy_calls[] =
    "read readv recvmsg recvmmsg sendmmsg accept accept4 connect shutdown getsockname getpeername "
    "getsockopt setsockopt splice pipe pipe2 dup eventfd2 epoll_create1 epoll_ctl epoll_wait "
    "epoll_pwait epoll_pwait2 timerfd_create timerfd_settime timerfd_settime64 clock_getres "
    "nanosleep clock_nanosleep clock_nanosleep_time64 sched_yield sched_getaffinity "
    "set_robust_list rseq membarrier fstat fstat64 newfstatat fstatat64 statx lseek _llseek "
    "pread64 pwrite64 ftruncate ftruncate64 msync getuid geteuid getgid getegid getuid32 "
    "geteuid32 getgid32 getegid32 uname sysinfo getrlimit ugetrlimit";

static const char opening_calls[] = "open openat openat2 creat";

static const char instrument_calls[] =
    "open openat read pread64 lseek fstat newfstatat stat statx access faccessat readlink "
    "readlinkat getdents getdents64 mkdir mkdirat fcntl ftruncate clone wait4 ptrace prctl getppid "
    "sigaltstack sched_yield sched_getaffinity nanosleep clock_nanosleep prlimit64 getrlimit";

static bool add_each(scmp_filter_ctx filter, uint32_t action, const char *names)
{
    bool added = true;

    for (struct slice rest = slice_of(names); rest.length;) {
        char *name = slice_dup(slice_split(&rest, ' '));
        int call = seccomp_syscall_resolve_name(name);

        if (call != __NR_SCMP_ERROR)
            added &= seccomp_rule_add(filter, action, call, 0) == 0;
        free(name);
    }
    return added;
}

static bool allow_if(scmp_filter_ctx filter, int call, unsigned argument, uint32_t mask,
                     uint32_t value)
{
    return seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 1,
                            SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, mask, value)) == 0;
}

static bool allow_proxy(scmp_filter_ctx filter)
{
    static const uint32_t controls[] = {F_GETFD,         F_SETFD,      F_GETFL,     F_SETFL,
                                        F_DUPFD_CLOEXEC, F_GETPIPE_SZ, F_SETPIPE_SZ};
    static const uint32_t requests[] = {FIONREAD, FIONBIO, SIOCOUTQ, SIOCOUTQNSD, SIOCGIFINDEX};
    /* No Unix socket, which could reach the control socket, and threads but no processes. */
    bool added = add_each(filter, SCMP_ACT_ALLOW, proxy_calls) &&
                 allow_if(filter, SCMP_SYS(socket), 0, UINT32_MAX, AF_INET) &&
                 allow_if(filter, SCMP_SYS(socket), 0, UINT32_MAX, AF_INET6) &&
                 allow_if(filter, SCMP_SYS(prctl), 0, UINT32_MAX, PR_SET_NAME) &&
                 allow_if(filter, SCMP_SYS(clone), seccomp_arch_native() == SCMP_ARCH_S390X,
                          CLONE_THREAD, CLONE_THREAD) &&
                 seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(prlimit64), 1,
                                  SCMP_A2(SCMP_CMP_EQ, 0, 0)) == 0;

    for (size_t i = 0; added && i < COUNT_OF(controls); i++)
        added = allow_if(filter, SCMP_SYS(fcntl), 1, UINT32_MAX, controls[i]) &&
                allow_if(filter, SCMP_SYS(fcntl64), 1, UINT32_MAX, controls[i]);
    for (size_t i = 0; added && i < COUNT_OF(requests); i++)
        added = allow_if(filter, SCMP_SYS(ioctl), 1, UINT32_MAX, requests[i]);
    return added;
}

static bool allow_child(scmp_filter_ctx filter, enum role role)
{
    return (confine_is_instrumented() ? add_each(filter, SCMP_ACT_ALLOW, instrument_calls)
                                      : add_each(filter, SCMP_ACT_ERRNO(EACCES), opening_calls)) &&
           add_each(filter, SCMP_ACT_ALLOW, basic_calls) &&
           allow_if(filter, SCMP_SYS(tgkill), 0, UINT32_MAX, (uint32_t)getpid()) && /* abort() */
           (role != ROLE_PROXY || allow_proxy(filter));
}

/* Its children inherit this filter, so it can only name what none of the three needs. */
static bool restrain_supervisor(scmp_filter_ctx filter)
{
    return add_each(filter, SCMP_ACT_ERRNO(EPERM),
                    "execve execveat process_vm_readv process_vm_writev") &&
           (confine_is_instrumented() || add_each(filter, SCMP_ACT_ERRNO(EPERM), "ptrace"));
}

/* A kernel that has filters gets as far as reading this one, which is not there. */
static bool kernel_lacks_filters(void)
{
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, NULL, 0, 0) != 0 &&
           (errno == EINVAL || errno == ENOSYS);
}

enum layer_result confine_calls(enum role role)
{
    scmp_filter_ctx filter =
        must(seccomp_init(role == ROLE_SUPERVISOR ? SCMP_ACT_ALLOW : SCMP_ACT_ERRNO(ENOSYS)));

    /* Older kernels otherwise slow a filtered process down, to guard it from code that it runs. */
    seccomp_attr_set(filter, SCMP_FLTATR_CTL_SSB, 1);
    seccomp_attr_set(filter, SCMP_FLTATR_API_SYSRAWRC, 1);

    bool built = role == ROLE_SUPERVISOR ? restrain_supervisor(filter) : allow_child(filter, role);
    int error = built ? -seccomp_load(filter) : EINVAL;

    seccomp_release(filter);
    if (!error)
        return LAYER_HOLDS;
    if (kernel_lacks_filters())
        return LAYER_ABSENT;
    errno = error;
    return LAYER_FAILED;
}
