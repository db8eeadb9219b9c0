#include "log/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/store/file.h"

/* Read and write, so that a FIFO opens without a reader, and outlasts one. */
#define OPEN_FLAGS (O_RDWR | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)

const char *log_destination_name(const struct log_destination *target)
{
    return target->place.path ? target->place.path : "standard output";
}

/* Takes over `fd` as the one to write to, unless it is -1. */
static bool adopt(struct log_destination *target, int fd)
{
    struct stat status = {0};

    if (fd < 0)
        return false;
    fstat(fd, &status);
    file_close(target->fd);
    target->fd = fd;
    target->stream = !S_ISREG(status.st_mode) || !target->place.path;
    target->socket = S_ISSOCK(status.st_mode);
    target->size = (uint64_t)status.st_size;
    return true;
}

static int open_by_name(const struct log_destination *target, struct diag *diag)
{
    if (!target->file)
        return state_open_file(target->state, LOG_USUAL_FILE, OPEN_FLAGS | O_CREAT, diag);

    int fd = openat(target->place.directory, target->place.name, OPEN_FLAGS | O_CREAT | O_NOFOLLOW,
                    0600);

    if (fd < 0)
        diag_errno(diag, "cannot open the log %s", target->place.path);
    return fd;
}

/* O_NONBLOCK is shared by all who have the same open pipe or terminal, standard error among them,
 * so it is opened anew where that can be done. A file needs no such flag, nor does a socket. */
static int open_standard_output(struct diag *diag)
{
    struct stat status = {0};

    fstat(STDOUT_FILENO, &status);

    bool can_block = !S_ISREG(status.st_mode) && !S_ISSOCK(status.st_mode);
    int fd = can_block ? open("/proc/self/fd/1", O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) : -1;

    if (fd >= 0)
        return fd;
    fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
    if (fd < 0)
        diag_errno(diag, "cannot log to standard output");
    else if (can_block)
        fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    return fd;
}

/* Links are followed once and for all, so that rotation renames the file and not a link to it. */
static char *resolve_path(const char *path, struct diag *diag)
{
    if (strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0)
        return xstrdup("-");

    int fd = open(path, OPEN_FLAGS | O_CREAT, 0600);
    char *resolved = fd < 0 ? NULL : realpath(path, NULL);

    if (!resolved)
        diag_errno(diag, "cannot open the log %s", path);
    file_close(fd);
    return resolved;
}

bool log_destination_reopen(struct log_destination *target, struct diag *diag)
{
    return adopt(target, open_by_name(target, diag));
}

bool log_destination_open_noted(struct log_destination *target, const char *file, struct diag *diag)
{
    target->file = file ? xstrdup(file) : NULL;
    if (file && strcmp(file, "-") == 0)
        return adopt(target, open_standard_output(diag));
    return log_place_open(&target->place, target->state, file, diag) &&
           log_destination_reopen(target, diag);
}

bool log_destination_open(struct log_destination *target, const char *path, struct diag *diag)
{
    char *file = path ? resolve_path(path, diag) : NULL;
    bool opened = (file || !path) && log_destination_open_noted(target, file, diag);

    free(file);
    return opened;
}

void log_destination_close(struct log_destination *target)
{
    file_close(target->fd);
    log_place_close(&target->place);
    free(target->file);
}

bool log_destination_is_named(const struct log_destination *target)
{
    struct stat named, ours;

    return fstatat(target->place.directory, target->place.name, &named, 0) == 0 &&
           fstat(target->fd, &ours) == 0 && log_file_is_same(&named, &ours);
}

/* Takes back the part of a line that a full disk let through, and returns what stays written. */
static size_t keep_whole_lines(struct log_destination *target, struct slice written)
{
    const char *newline = written.length ? memrchr(written.data, '\n', written.length) : NULL;
    size_t whole = newline ? (size_t)(newline + 1 - written.data) : 0;
    off_t excess = (off_t)(written.length - whole);

    if (excess && ftruncate(target->fd, lseek(target->fd, 0, SEEK_END) - excess) != 0)
        return written.length;
    return whole;
}

enum log_flush log_destination_write(struct log_destination *target, struct buffer *queue,
                                     struct diag *diag)
{
    struct slice queued = buffer_slice(queue);
    enum log_flush result = LOG_FLUSH_DONE;
    size_t done = 0;

    while (done < queued.length && result == LOG_FLUSH_DONE) {
        struct slice rest = slice_skip(queued, done);
        ssize_t count = target->socket
                            ? send(target->fd, rest.data, rest.length, MSG_DONTWAIT | MSG_NOSIGNAL)
                            : write(target->fd, rest.data, rest.length);

        if (count >= 0) {
            done += (size_t)count;
        } else if (errno == EAGAIN) {
            diag_set(diag, "nothing reads the log from %s", log_destination_name(target));
            result = LOG_FLUSH_BLOCKED;
        } else if (errno != EINTR) {
            diag_errno(diag, "cannot write the log to %s", log_destination_name(target));
            result = LOG_FLUSH_FAILED;
        }
    }
    if (result != LOG_FLUSH_DONE && !target->stream)
        done = keep_whole_lines(target, slice_take(queued, done));
    target->size += done;
    buffer_consume(queue, done);
    return result;
}
