#include "common/log_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/log_chain.h"
#include "common/log_files.h"

enum { LOCK_WAIT_MS = 2000, LOCK_RETRY_US = 2000 };

/* Read and write, so that a FIFO opens without a reader, and outlasts one. */
#define OPEN_FLAGS (O_RDWR | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)

struct log_writer {
    const struct state *state;
    const struct log_settings *settings; /* NULL for a guest */
    int lock, fd;
    char *file; /* as in a log_note */
    struct log_place place;
    bool stream, socket;
    uint64_t size, rotate_at;
    struct log_chain chain;
    struct buffer queue;
};

bool log_writer_add(struct log_writer *writer, const struct record *record)
{
    if (buffer_length(&writer->queue) >= LOG_QUEUE_MAX)
        return false;
    log_chain_extend(&writer->chain, record, &writer->queue);
    return true;
}

void log_writer_remark(struct log_writer *writer, const char *kind, uint64_t count,
                       const char *format, ...)
{
    char detail[RECORD_PROSE_MAX];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(detail, sizeof(detail), format, arguments);
    va_end(arguments);

    struct record record = {
        .event = EVENT_DAEMON, .kind = slice_of(kind), .detail = slice_of(detail), .count = count};

    log_chain_extend(&writer->chain, &record, &writer->queue);
}

size_t log_writer_queued(const struct log_writer *writer)
{
    return buffer_length(&writer->queue);
}

int log_writer_fd(const struct log_writer *writer)
{
    return writer->fd;
}

static const char *name_of(const struct log_writer *writer)
{
    return writer->place.path ? writer->place.path : "standard output";
}

/* The note only helps readers and the next writer, so the log goes on without it. */
static void leave_note(const struct log_writer *writer)
{
    struct log_note note = {writer->file, writer->stream, writer->chain.seq, writer->chain.head};

    if (writer->settings && buffer_length(&writer->queue) == 0)
        log_note_write(writer->state, &note, NULL);
}

/* Takes over `fd` as the one to write to. */
static void adopt(struct log_writer *writer, int fd)
{
    struct stat status = {0};

    fstat(fd, &status);
    file_close(writer->fd);
    writer->fd = fd;
    writer->stream = !S_ISREG(status.st_mode) || !writer->place.path;
    writer->socket = S_ISSOCK(status.st_mode);
    writer->size = (uint64_t)status.st_size;
    writer->rotate_at = writer->settings ? writer->settings->rotate_bytes : 0;
}

static int open_by_name(const struct log_writer *writer, struct diag *diag)
{
    if (!writer->file)
        return state_open_file(writer->state, LOG_USUAL_FILE, OPEN_FLAGS | O_CREAT, diag);

    int fd = openat(writer->place.directory, writer->place.name, OPEN_FLAGS | O_CREAT | O_NOFOLLOW,
                    0600);

    if (fd < 0)
        diag_errno(diag, "cannot open the log %s", writer->place.path);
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

/* The note is the word of the directory's owner, which must not steer root's writes. */
static bool guest_may_follow(const struct state *state, const struct log_note *note)
{
    struct stat status;

    return note->file && !note->stream && geteuid() == state->owner &&
           stat(note->file, &status) == 0 && S_ISREG(status.st_mode);
}

static bool open_target(struct log_writer *writer, const struct log_note *note, struct diag *diag)
{
    if (writer->settings && writer->settings->file) {
        writer->file = resolve_path(writer->settings->file, diag);
        if (!writer->file)
            return false;
    } else if (!writer->settings && guest_may_follow(writer->state, note)) {
        writer->file = xstrdup(note->file);
    }

    int fd = -1;

    if (writer->file && strcmp(writer->file, "-") == 0)
        fd = open_standard_output(diag);
    else if (log_place_open(&writer->place, writer->state, writer->file, diag))
        fd = open_by_name(writer, diag);
    if (fd >= 0)
        adopt(writer, fd);
    return fd >= 0;
}

static bool resume_from_earlier_file(struct log_writer *writer, struct diag *diag)
{
    struct log_files files;
    bool resumed = log_files_list(&writer->place, &files, diag);

    if (files.count) {
        const char *name = files.items[files.count - 1].name;
        int fd = openat(writer->place.directory, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);

        resumed = fd >= 0 ? log_chain_resume(&writer->chain, fd, diag)
                          : diag_errno(diag, "cannot open %s", name);
        file_close(fd);
    }
    log_files_free(&files);
    return resumed;
}

static bool find_end(struct log_writer *writer, const struct log_note *note, struct diag *diag)
{
    struct log_chain *chain = &writer->chain;
    uint64_t noted = slice_equals(slice_of(note->file), slice_of(writer->file)) ? note->seq : 0;
    struct buffer torn = {0};

    chain->head = log_hash_origin();
    bool found = writer->stream || (log_chain_mend(writer->fd, &torn, diag) &&
                                    log_chain_resume(chain, writer->fd, diag));
    bool fresh = writer->stream || lseek(writer->fd, 0, SEEK_END) == 0;

    if (found && fresh && !writer->stream)
        found = resume_from_earlier_file(writer, diag);
    if (fresh && noted > chain->seq) {
        chain->seq = noted;
        chain->head = note->head;
    }

    uint64_t last = chain->seq;

    if (fresh && last > 0)
        log_writer_remark(writer, "reopened", 0, "continued from record %" PRIu64, last);
    if (noted > last)
        log_writer_remark(writer, "recovered", 0,
                          "the log ended at record %" PRIu64 ", but had reached %" PRIu64, last,
                          noted);
    if (buffer_length(&torn))
        log_writer_remark(writer, "recovered", 0, "%s", buffer_text(&torn));
    buffer_free(&torn);
    log_writer_check(writer);
    return found || diag_prefix(diag, "the log %s", name_of(writer));
}

static int take_lock(const struct state *state, struct diag *diag)
{
    int64_t deadline = clock_steady_ms() + LOCK_WAIT_MS;
    int lock;

    while ((lock = state_lock(state, "log/lock", false, diag)) < 0 && errno == EWOULDBLOCK) {
        if (clock_steady_ms() >= deadline) {
            diag_set(diag, "another process is writing the log of %s; try again", state->path);
            errno = EWOULDBLOCK;
            break;
        }
        usleep(LOCK_RETRY_US);
    }
    return lock;
}

static void writer_free(struct log_writer *writer)
{
    file_close(writer->fd);
    close(writer->lock);
    log_place_close(&writer->place);
    log_chain_free(&writer->chain);
    buffer_free(&writer->queue);
    free(writer->file);
    free(writer);
}

struct log_writer *log_writer_open(const struct state *state, const struct log_settings *settings,
                                   struct diag *diag)
{
    int lock = take_lock(state, diag);

    if (lock < 0)
        return NULL;

    struct log_writer *writer = xmalloc(sizeof(*writer));
    struct log_note note;

    *writer = (struct log_writer){.state = state, .settings = settings, .lock = lock, .fd = -1};
    if (log_note_read(state, &note, diag) && open_target(writer, &note, diag) &&
        find_end(writer, &note, diag)) {
        log_writer_flush(writer, NULL);
        leave_note(writer);
    } else {
        writer_free(writer);
        writer = NULL;
    }
    free(note.file);
    return writer;
}

void log_writer_close(struct log_writer *writer)
{
    if (!writer)
        return;
    leave_note(writer);
    writer_free(writer);
}

static bool name_means_our_file(const struct log_writer *writer)
{
    struct stat named, ours;

    return fstatat(writer->place.directory, writer->place.name, &named, 0) == 0 &&
           fstat(writer->fd, &ours) == 0 && log_file_is_same(&named, &ours);
}

static bool begin_file(struct log_writer *writer, const char *kind, struct diag *diag)
{
    int fd = open_by_name(writer, diag);

    if (fd < 0)
        return false;
    adopt(writer, fd);
    leave_note(writer);
    log_writer_remark(writer, kind, 0, "continued from record %" PRIu64, writer->chain.seq);
    return true;
}

bool log_writer_reopen(struct log_writer *writer, struct diag *diag)
{
    return writer->stream || name_means_our_file(writer) || begin_file(writer, "reopened", diag);
}

void log_writer_check(struct log_writer *writer)
{
    struct stat status;

    if (writer->stream || fstat(writer->fd, &status) != 0)
        return;
    writer->size = (uint64_t)status.st_size;
    if (status.st_nlink == 0)
        begin_file(writer, "reopened", NULL);
}

static bool rename_and_begin(struct log_writer *writer, const char *name, struct diag *diag)
{
    int directory = writer->place.directory;

    if (faccessat(directory, name, F_OK, 0) == 0)
        return diag_set(diag, "%s is in the way", name);
    if (renameat(directory, writer->place.name, directory, name) != 0)
        return diag_errno(diag, "cannot rename %s", writer->place.path);
    if (begin_file(writer, "rotated", diag))
        return true;
    (void)renameat(directory, name, directory, writer->place.name);
    return false;
}

/* The queue is empty. If this fails, the file goes on growing, and it is tried again later. */
static void rotate(struct log_writer *writer)
{
    char *name = log_place_rotated_name(&writer->place, writer->chain.seq);
    struct diag diag;

    if (writer->rotate_at)
        writer->rotate_at = writer->size + writer->settings->rotate_bytes / 4;
    if (name_means_our_file(writer) ? !rename_and_begin(writer, name, &diag)
                                    : !begin_file(writer, "reopened", &diag))
        log_writer_remark(writer, "rotation_failed", 0, "%s", diag.text);
    free(name);
}

static void prune(struct log_writer *writer)
{
    const struct log_settings *settings = writer->settings;
    uint64_t total = writer->size > settings->rotate_bytes ? writer->size : settings->rotate_bytes;
    int64_t now_ms = clock_wall_ms();
    struct log_files files;

    log_files_list(&writer->place, &files, NULL);
    for (size_t i = 0; i < files.count; i++)
        total += files.items[i].own ? (uint64_t)files.items[i].status.st_size : 0;
    for (size_t i = 0; i < files.count; i++) {
        const struct log_file *file = &files.items[i];
        int64_t age_ms = now_ms - (int64_t)file->status.st_mtime * 1000;
        bool too_much = settings->keep_bytes && total > settings->keep_bytes;
        bool too_old = settings->keep_ms && age_ms > settings->keep_ms;

        if (!file->own)
            continue;
        /* Only ever from the old end, so that the chain has no hole. */
        if ((!too_much && !too_old) || unlinkat(writer->place.directory, file->name, 0) != 0)
            break;
        total -= (uint64_t)file->status.st_size;
        log_writer_remark(writer, "pruned", 0, "%s", file->name);
    }
    log_files_free(&files);
}

void log_writer_tidy(struct log_writer *writer)
{
    uint64_t seq;
    int64_t first_ms;

    if (writer->stream || !writer->settings)
        return;
    /* A quiet log must rotate too, or its old records would never go. */
    if (writer->settings->keep_ms && buffer_length(&writer->queue) == 0 &&
        log_file_first(writer->fd, &seq, &first_ms) &&
        clock_wall_ms() - first_ms > writer->settings->keep_ms)
        rotate(writer);
    prune(writer);
}

/* Takes back the part of a line that a full disk let through, and returns what stays written. */
static size_t keep_whole_lines(struct log_writer *writer, struct slice written)
{
    const char *newline = written.length ? memrchr(written.data, '\n', written.length) : NULL;
    size_t whole = newline ? (size_t)(newline + 1 - written.data) : 0;
    off_t excess = (off_t)(written.length - whole);

    if (excess && ftruncate(writer->fd, lseek(writer->fd, 0, SEEK_END) - excess) != 0)
        return written.length;
    return whole;
}

static enum log_flush write_queue(struct log_writer *writer, struct diag *diag)
{
    struct slice queued = buffer_slice(&writer->queue);
    enum log_flush result = LOG_FLUSH_DONE;
    size_t done = 0;

    while (done < queued.length && result == LOG_FLUSH_DONE) {
        struct slice rest = slice_skip(queued, done);
        ssize_t count = writer->socket
                            ? send(writer->fd, rest.data, rest.length, MSG_DONTWAIT | MSG_NOSIGNAL)
                            : write(writer->fd, rest.data, rest.length);

        if (count >= 0) {
            done += (size_t)count;
        } else if (errno == EAGAIN) {
            diag_set(diag, "nothing reads the log from %s", name_of(writer));
            result = LOG_FLUSH_BLOCKED;
        } else if (errno != EINTR) {
            diag_errno(diag, "cannot write the log to %s", name_of(writer));
            result = LOG_FLUSH_FAILED;
        }
    }
    if (result != LOG_FLUSH_DONE && !writer->stream)
        done = keep_whole_lines(writer, slice_take(queued, done));
    writer->size += done;
    buffer_consume(&writer->queue, done);
    return result;
}

enum log_flush log_writer_flush(struct log_writer *writer, struct diag *diag)
{
    enum log_flush result = write_queue(writer, diag);

    if (result != LOG_FLUSH_DONE || writer->stream || !writer->rotate_at ||
        writer->size < writer->rotate_at)
        return result;
    rotate(writer);
    prune(writer);
    return write_queue(writer, diag);
}
