/* Linked into the programs of the flavour `jitter`, in place of the C library's calls by which a
 * thread wakes or tells another of something. After each, the thread may pause as if it had lost
 * the processor, so that a race shows in a few runs instead of a thousand. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    PAUSE_MAX_US = 30000,
    STALL_MAX_US = 600000,   /* one pause in 16 is a stall */
    SPELL_US = 300000,       /* for which a thread stays slow, or quick */
    CREDIT_MAX_US = 1000000, /* of pauses. It grows at a third of the clock's pace. */
};

static _Thread_local struct {
    int64_t seen_us, spell_ends_us, credit_us;
    bool slow;
} thread;

static long pause_after(long result)
{
    int error = errno;
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);

    int64_t now_us = now.tv_sec * 1000000 + now.tv_nsec / 1000;
    uint32_t lot = ((uint64_t)now.tv_nsec * 0x9e3779b97f4a7c15) >> 32;

    thread.credit_us += (now_us - thread.seen_us) / 3;
    thread.seen_us = now_us;
    if (thread.credit_us > CREDIT_MAX_US)
        thread.credit_us = CREDIT_MAX_US;
    if (now_us > thread.spell_ends_us) {
        thread.spell_ends_us = now_us + SPELL_US;
        thread.slow = lot >> 31;
    }

    long pause_us = (long)(lot % ((lot >> 25) % 16 ? PAUSE_MAX_US : STALL_MAX_US));

    if (thread.slow && (lot >> 29) % 4 && pause_us < thread.credit_us) {
        thread.credit_us -= pause_us;
        /* Every confined process may make this call. */
        ppoll(NULL, 0, &(struct timespec){.tv_nsec = pause_us * 1000}, NULL);
    }
    errno = error;
    return result;
}

/* The parameters have the C library's names. */
ssize_t write(int fd, const void *buf, size_t n)
{
    return pause_after(syscall(SYS_write, fd, buf, n));
}

ssize_t send(int fd, const void *buf, size_t n, int flags)
{
    return pause_after(syscall(SYS_sendto, fd, buf, n, flags, NULL, 0));
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    return pause_after(syscall(SYS_sendmsg, fd, message, flags));
}

int eventfd_write(int fd, eventfd_t value)
{
    return write(fd, &value, sizeof(value)) < 0 ? -1 : 0;
}

int shutdown(int fd, int how)
{
    return (int)pause_after(syscall(SYS_shutdown, fd, how));
}

int kill(pid_t pid, int sig)
{
    return (int)pause_after(syscall(SYS_kill, pid, sig));
}

int poll(struct pollfd *fds, nfds_t nfds, int timeout)
{
    struct timespec limit = {timeout / 1000, timeout % 1000 * 1000000L};

    return (int)pause_after(ppoll(fds, nfds, timeout < 0 ? NULL : &limit, NULL));
}

int epoll_wait(int epfd, struct epoll_event *events, int maxevents, int timeout)
{
    return (int)pause_after(epoll_pwait(epfd, events, maxevents, timeout, NULL));
}
