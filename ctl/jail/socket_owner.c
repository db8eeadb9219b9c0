#include "ctl/jail/socket_owner.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "common/store/file.h"

enum {
    LOOKS_MAX = 20000,   /* at descriptors, for one socket */
    NEW_PIDS_MAX = 1024, /* beyond it, listing /proc is quicker than trying each */
    NAME_SIZE = 48,
};

struct known_process {
    pid_t pid;
    int fd;         /* that of its last socket, or 0 */
    int64_t cpu_ns; /* when its descriptors were last looked through */
};

/* -1 for a process that has ended, and for a thread. It costs a tenth of one look under /proc. */
static int64_t cpu_time(pid_t pid)
{
    struct timespec used;
    /* What clock_getcpuclockid() gives, without its system call. */
    clockid_t clock = (clockid_t)(~(unsigned)pid << 3 | 2);

    return clock_gettime(clock, &used) == 0 ? used.tv_sec * INT64_C(1000000000) + used.tv_nsec : -1;
}

static void add_process(struct socket_owners *owners, pid_t pid)
{
    if (pid == getpid() || cpu_time(pid) < 0)
        return;
    if (!owners->processes || owners->count == owners->capacity) {
        owners->capacity = 2 * owners->capacity + 16;
        owners->processes =
            xreallocarray(owners->processes, owners->capacity, sizeof(*owners->processes));
    }
    owners->processes[owners->count++] = (struct known_process){.pid = pid, .cpu_ns = -1};
}

/* Appends the names of a folder under /proc that are numbers, as ints in rising order. */
static void list_numbers(const struct socket_owners *owners, const char *path, struct buffer *out)
{
    int fd = openat(owners->proc, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    uint64_t number;

    if (!folder) {
        file_close(fd);
        return;
    }
    for (const struct dirent *entry;
         buffer_length(out) < LOOKS_MAX * sizeof(int) && (entry = readdir(folder));)
        if (slice_to_number(slice_of(entry->d_name), &number) && number <= INT_MAX)
            buffer_append(out, (struct slice){(const char *)&(int){(int)number}, sizeof(int)});
    closedir(folder);
}

static int number_at(const struct buffer *numbers, size_t index)
{
    int number;

    memcpy(&number, numbers->data + index * sizeof(int), sizeof(int));
    return number;
}

/* The last field of /proc/loadavg; 0 if it cannot be read. */
static pid_t newest_pid(const struct socket_owners *owners)
{
    char text[128] = "";
    int fd = openat(owners->proc, "loadavg", O_RDONLY | O_CLOEXEC);
    const char *last = fd >= 0 && read(fd, text, sizeof(text) - 1) > 0 ? strrchr(text, ' ') : NULL;

    file_close(fd);
    return last ? (pid_t)strtol(last, NULL, 10) : 0;
}

static void list_processes(struct socket_owners *owners)
{
    struct buffer pids = {0};

    owners->newest = newest_pid(owners);
    owners->count = 0;
    list_numbers(owners, ".", &pids);
    for (size_t i = 0; i < buffer_length(&pids) / sizeof(int); i++)
        add_process(owners, number_at(&pids, i));
    buffer_free(&pids);
}

static void add_new_processes(struct socket_owners *owners)
{
    pid_t newest = newest_pid(owners);

    if (newest <= 0 || newest < owners->newest || newest - owners->newest > NEW_PIDS_MAX)
        list_processes(owners);
    else
        while (owners->newest < newest)
            add_process(owners, ++owners->newest);
}

static bool holds_at(struct socket_owners *owners, struct known_process *process, int fd,
                     const char *wanted)
{
    char path[NAME_SIZE], target[NAME_SIZE];

    if (!owners->looks_left)
        return false;
    owners->looks_left--;
    snprintf(path, sizeof(path), "%d/fd/%d", process->pid, fd);

    ssize_t length = readlinkat(owners->proc, path, target, sizeof(target));

    if (length < 0 || !slice_equals((struct slice){target, (size_t)length}, slice_of(wanted)))
        return false;
    owners->last_fd = process->fd = fd;
    return true;
}

/* A new socket gets the lowest free number, which is mostly the last one's or the next. For a
 * process's first, the best guess is the number that another used. */
static bool holds_as_before(struct socket_owners *owners, struct known_process *process,
                            const char *wanted)
{
    if (!process->fd)
        return owners->last_fd && holds_at(owners, process, owners->last_fd, wanted);
    return holds_at(owners, process, process->fd, wanted) ||
           holds_at(owners, process, process->fd + 1, wanted);
}

static bool holds(struct socket_owners *owners, struct known_process *process, const char *wanted,
                  int lowest_fd)
{
    struct buffer fds = {0};
    char path[NAME_SIZE];
    bool found = process->pid != owners->guessed && holds_as_before(owners, process, wanted);

    snprintf(path, sizeof(path), "%d/fd", process->pid);
    if (!found)
        list_numbers(owners, path, &fds);
    for (size_t i = buffer_length(&fds) / sizeof(int);
         !found && i-- > 0 && number_at(&fds, i) >= lowest_fd;)
        found = holds_at(owners, process, number_at(&fds, i), wanted);
    buffer_free(&fds);
    return found;
}

static struct known_process take_out(struct socket_owners *owners, size_t index)
{
    struct known_process process = owners->processes[index];

    memmove(&owners->processes[index], &owners->processes[index + 1],
            (--owners->count - index) * sizeof(process));
    return process;
}

/* Looks through the processes that have run since the last look at them. */
static pid_t search(struct socket_owners *owners, const char *wanted, int lowest_fd)
{
    for (size_t i = owners->count; owners->looks_left && i-- > 0;) {
        struct known_process *process = &owners->processes[i];
        int64_t before_ns = process->cpu_ns;

        process->cpu_ns = cpu_time(process->pid);
        if (process->cpu_ns < 0) {
            take_out(owners, i);
        } else if (process->cpu_ns != before_ns && holds(owners, process, wanted, lowest_fd)) {
            struct known_process owner = take_out(owners, i);

            owners->processes[owners->count++] = owner;
            return owner.pid;
        }
    }
    return 0;
}

/* Processes that come and go are seldom reached by a search, which would drop them. */
static void drop_ended(struct socket_owners *owners)
{
    size_t kept = 0;

    for (size_t i = 0; owners->processes && i < owners->count; i++)
        if (cpu_time(owners->processes[i].pid) >= 0)
            owners->processes[kept++] = owners->processes[i];
    owners->count = kept;
    owners->tidy_at = 2 * kept + NEW_PIDS_MAX;
}

pid_t socket_owner_find(struct socket_owners *owners, uint32_t inode)
{
    struct known_process *last = owners->count ? &owners->processes[owners->count - 1] : NULL;
    char wanted[NAME_SIZE];
    pid_t pid = 0;

    snprintf(wanted, sizeof(wanted), "socket:[%u]", inode);
    owners->looks_left = LOOKS_MAX;
    if (last && holds_as_before(owners, last, wanted))
        return last->pid;
    owners->guessed = last ? last->pid : 0;
    if (owners->count >= owners->tidy_at)
        drop_ended(owners);
    add_new_processes(owners);
    /* The time of a process that is on another processor shows only once that has let go of it. */
    for (int pass = 0; !pid && pass < 2; pass++)
        pid = search(owners, wanted, STDERR_FILENO + 1);
    if (pid || !owners->looks_left)
        return pid;
    /* Start afresh. A fork takes its number before the process can be seen, so one may be missing.
     */
    list_processes(owners);
    return search(owners, wanted, STDIN_FILENO);
}

void socket_owners_free(struct socket_owners *owners)
{
    free(owners->processes);
}
