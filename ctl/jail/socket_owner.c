#include "ctl/jail/socket_owner.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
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
    bool is_steady; /* that number was guessed */
    bool was_put_off;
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
    const char *last =
        pread(owners->load, text, sizeof(text) - 1, 0) > 0 ? strrchr(text, ' ') : NULL;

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

/* printf() would take as long as the look itself. */
static const char *path_of(struct socket_owners *owners, pid_t pid, struct slice name, int fd)
{
    buffer_clear(&owners->path);
    buffer_append_number(&owners->path, (uint64_t)pid);
    buffer_append(&owners->path, name);
    if (fd >= 0)
        buffer_append_number(&owners->path, (uint64_t)fd);
    return buffer_text(&owners->path);
}

size_t socket_owner_read_link(struct socket_owners *owners, pid_t pid, struct slice name, char *out,
                              size_t size)
{
    ssize_t length = readlinkat(owners->proc, path_of(owners, pid, name, -1), out, size);

    return length < 0 ? 0 : (size_t)length;
}

static bool holds_at(struct socket_owners *owners, struct known_process *process, int fd)
{
    char text[NAME_SIZE];
    uint64_t inode;

    if (!owners->looks_left)
        return false;
    owners->looks_left--;

    ssize_t length = readlinkat(owners->proc, path_of(owners, process->pid, SLICE("/fd/"), fd),
                                text, sizeof(text));
    struct slice target = {text, length < 0 ? 0 : (size_t)length};

    if (!slice_take_prefix(&target, SLICE("socket:[")) ||
        !slice_to_number(slice_take_digits(&target), &inode) || inode != owners->wanted)
        return false;
    owners->last_fd = process->fd = fd;
    return true;
}

/* A new socket gets the lowest free number, which is mostly the last one's or the next. For a
 * process's first, the best guess is the number that another used. */
static bool holds_as_before(struct socket_owners *owners, struct known_process *process)
{
    bool holds = process->fd ? holds_at(owners, process, process->fd) ||
                                   holds_at(owners, process, process->fd + 1)
                             : owners->last_fd && holds_at(owners, process, owners->last_fd);

    process->is_steady |= holds;
    return holds;
}

static bool holds_anywhere(struct socket_owners *owners, struct known_process *process,
                           int lowest_fd)
{
    struct buffer fds = {0};
    bool found = false;

    list_numbers(owners, path_of(owners, process->pid, SLICE("/fd"), -1), &fds);
    for (size_t i = buffer_length(&fds) / sizeof(int);
         !found && i-- > 0 && number_at(&fds, i) >= lowest_fd;)
        found = holds_at(owners, process, number_at(&fds, i));
    buffer_free(&fds);
    process->is_steady &= !found;
    return found;
}

static struct known_process take_out(struct socket_owners *owners, size_t index)
{
    struct known_process process = owners->processes[index];

    memmove(&owners->processes[index], &owners->processes[index + 1],
            (--owners->count - index) * sizeof(process));
    return process;
}

static pid_t put_last(struct socket_owners *owners, size_t index)
{
    struct known_process owner = take_out(owners, index);

    owners->processes[owners->count++] = owner;
    return owner.pid;
}

/* Looks through the processes that have run since the last look at them. One whose numbers could be
 * guessed so far has its descriptors listed only if nothing else helps. */
static pid_t search(struct socket_owners *owners, int lowest_fd)
{
    for (size_t i = owners->count; owners->looks_left && i-- > 0;) {
        struct known_process *process = &owners->processes[i];
        int64_t before_ns = process->cpu_ns;

        process->cpu_ns = cpu_time(process->pid);
        process->was_put_off = process->is_steady && process->cpu_ns != before_ns;
        if (process->cpu_ns < 0)
            take_out(owners, i);
        else if (process->cpu_ns != before_ns &&
                 ((process->pid != owners->guessed && holds_as_before(owners, process)) ||
                  (!process->is_steady && holds_anywhere(owners, process, lowest_fd))))
            return put_last(owners, i);
    }
    for (size_t i = owners->count; owners->looks_left && i-- > 0;)
        if (owners->processes[i].was_put_off &&
            holds_anywhere(owners, &owners->processes[i], lowest_fd))
            return put_last(owners, i);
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
    pid_t pid = 0;

    owners->wanted = inode;
    owners->looks_left = LOOKS_MAX;
    if (last && holds_as_before(owners, last))
        return last->pid;
    owners->guessed = last ? last->pid : 0;
    if (owners->count >= owners->tidy_at)
        drop_ended(owners);
    add_new_processes(owners);
    /* The time of a process that is on another processor shows only once that has let go of it. */
    for (int pass = 0; !pid && pass < 2; pass++)
        pid = search(owners, STDERR_FILENO + 1);
    if (pid || !owners->looks_left)
        return pid;
    /* Start afresh. A fork takes its number before the process can be seen, so one may be missing.
     */
    list_processes(owners);
    return search(owners, STDIN_FILENO);
}

void socket_owners_open(struct socket_owners *owners)
{
    *owners = (struct socket_owners){.proc = open("/proc", O_PATH | O_CLOEXEC),
                                     .load = open("/proc/loadavg", O_RDONLY | O_CLOEXEC)};
}

void socket_owners_close(struct socket_owners *owners)
{
    file_close(owners->proc);
    file_close(owners->load);
    buffer_free(&owners->path);
    free(owners->processes);
}
