#include "log/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/store/file.h"
#include "log/chain.h"
#include "log/sharing.h"

enum { LOCK_WAIT_MS = 2000, LOCK_RETRY_US = 2000 };

struct log_writer {
    const struct log_settings *settings; /* NULL for a guest */
    int lock;
    bool held;
    struct log_destination target;
    uint64_t rotate_at; /* a size; 0 for never */
    struct log_chain chain;
    struct buffer queue;
    struct log_losses losses;
    bool losses_changed; /* since they were saved */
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
    writer->losses_changed |= log_losses_add(&writer->losses, &record, writer->chain.seq);
}

const struct log_losses *log_writer_losses(const struct log_writer *writer)
{
    return &writer->losses;
}

bool log_writer_is_stream(const struct log_writer *writer)
{
    return writer->target.stream;
}

size_t log_writer_queued(const struct log_writer *writer)
{
    return buffer_length(&writer->queue);
}

int log_writer_fd(const struct log_writer *writer)
{
    return writer->target.fd;
}

bool log_writer_share(const struct log_writer *writer, struct diag *diag)
{
    return !writer->settings || log_share(&writer->target, writer->settings, diag);
}

/* The note only helps readers and the next writer, so the log goes on without it. */
static void leave_note(const struct log_writer *writer)
{
    struct log_note note = {writer->target.file, writer->target.stream, writer->chain.seq,
                            writer->chain.head};

    if (writer->settings && !writer->held && buffer_length(&writer->queue) == 0)
        log_note_write(writer->target.state, &note, NULL);
    log_writer_share(writer, NULL);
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
    if (writer->settings)
        return log_destination_open(&writer->target, writer->settings->file, diag);
    return log_destination_open_noted(
        &writer->target, guest_may_follow(writer->target.state, note) ? note->file : NULL, diag);
}

static bool resume_from_earlier_file(struct log_writer *writer, struct diag *diag)
{
    struct log_files files;
    bool resumed = log_files_list(&writer->target.place, &files, diag);

    if (files.count) {
        const char *name = files.items[files.count - 1].name;
        int fd = openat(writer->target.place.directory, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);

        resumed = fd >= 0 ? log_chain_resume(&writer->chain, fd, diag)
                          : diag_errno(diag, "cannot open %s", name);
        file_close(fd);
    }
    log_files_free(&files);
    return resumed;
}

static void remark_on_cut(struct log_writer *writer, uint64_t last, uint64_t reached)
{
    log_writer_remark(writer, "recovered", 0,
                      "the log ended at record %" PRIu64 ", but had reached %" PRIu64, last,
                      reached);
}

static bool find_end(struct log_writer *writer, const struct log_note *note, struct diag *diag)
{
    struct log_chain *chain = &writer->chain;
    bool moved = !slice_equals(slice_of(note->file), slice_of(writer->target.file));
    uint64_t noted = moved ? 0 : note->seq;
    struct buffer torn = {0};

    chain->head = log_hash_origin();
    bool found = writer->target.stream || (log_chain_mend(writer->target.fd, &torn, diag) &&
                                           log_chain_resume(chain, writer->target.fd, diag));
    bool fresh = writer->target.stream || lseek(writer->target.fd, 0, SEEK_END) == 0;

    if (found && fresh && !writer->target.stream)
        found = resume_from_earlier_file(writer, diag);
    if (fresh && noted > chain->seq) {
        chain->seq = noted;
        chain->head = note->head;
    }

    uint64_t last = chain->seq;

    chain->names_machine = fresh || writer->settings;
    if (fresh && last > 0)
        log_writer_remark(writer, "reopened", 0, "continued from record %" PRIu64, last);
    if (noted > last)
        remark_on_cut(writer, last, noted);
    if (moved && writer->settings && note->seq)
        log_writer_remark(writer, "moved", 0,
                          "the log was in %s until its record %" PRIu64 ", whose hash is %s",
                          note->file ? note->file : LOG_USUAL_FILE, note->seq, note->head.text);
    if (buffer_length(&torn))
        log_writer_remark(writer, "recovered", 0, "%s", buffer_text(&torn));
    buffer_free(&torn);
    log_writer_check(writer);
    return found || diag_prefix(diag, "the log %s", log_destination_name(&writer->target));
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
    log_destination_close(&writer->target);
    close(writer->lock);
    log_chain_free(&writer->chain);
    buffer_free(&writer->queue);
    free(writer);
}

static struct log_writer *writer_new(const struct state *state, const struct log_settings *settings,
                                     int lock, bool held, struct diag *diag)
{
    struct log_writer *writer = xmalloc(sizeof(*writer));
    struct log_note note;

    *writer = (struct log_writer){.settings = settings,
                                  .lock = lock,
                                  .held = held,
                                  .target = {.state = state, .fd = -1},
                                  .rotate_at = settings ? settings->rotate_bytes : 0};
    log_losses_load(state, &writer->losses);
    if (log_note_read(state, &note, diag) && open_target(writer, &note, diag) &&
        log_writer_share(writer, diag) && find_end(writer, &note, diag)) {
        log_writer_flush(writer, NULL);
        leave_note(writer);
    } else {
        writer_free(writer);
        writer = NULL;
    }
    free(note.file);
    return writer;
}

struct log_writer *log_writer_open(const struct state *state, const struct log_settings *settings,
                                   struct diag *diag)
{
    int lock = take_lock(state, diag);

    return lock < 0 ? NULL : writer_new(state, settings, lock, false, diag);
}

struct log_writer *log_writer_inherit(const struct state *state,
                                      const struct log_settings *settings, int lock,
                                      struct diag *diag)
{
    return writer_new(state, settings, lock, true, diag);
}

void log_writer_hold(struct log_writer *writer, bool held)
{
    leave_note(writer);
    writer->held = held;
    if (!held && log_writer_flush(writer, NULL) == LOG_FLUSH_DONE)
        leave_note(writer);
}

int log_writer_lock_fd(const struct log_writer *writer)
{
    return writer->lock;
}

void log_writer_close(struct log_writer *writer)
{
    if (!writer)
        return;
    leave_note(writer);
    writer_free(writer);
}

/* Someone has put an earlier copy in the file's place, so the chain goes on from where that ends.
 */
static bool rejoin(struct log_writer *writer)
{
    struct log_chain found = {0};
    struct buffer torn = {0};
    uint64_t reached = writer->chain.seq;
    bool earlier = writer->target.size && buffer_length(&writer->queue) == 0 &&
                   log_chain_resume(&found, writer->target.fd, NULL) && found.seq &&
                   found.seq < reached && log_chain_mend(writer->target.fd, &torn, NULL) &&
                   log_chain_resume(&writer->chain, writer->target.fd, NULL);

    if (earlier)
        remark_on_cut(writer, writer->chain.seq, reached);
    log_chain_free(&found);
    buffer_free(&torn);
    return earlier;
}

static bool begin_file(struct log_writer *writer, const char *kind, struct diag *diag)
{
    if (!log_destination_reopen(&writer->target, diag))
        return false;
    writer->chain.names_machine = true;
    writer->rotate_at = writer->settings ? writer->settings->rotate_bytes : 0;
    if (rejoin(writer))
        return true;
    leave_note(writer);
    log_writer_remark(writer, kind, 0, "continued from record %" PRIu64, writer->chain.seq);
    return true;
}

bool log_writer_reopen(struct log_writer *writer, struct diag *diag)
{
    return writer->target.stream || log_destination_is_named(&writer->target) ||
           begin_file(writer, "reopened", diag);
}

void log_writer_check(struct log_writer *writer)
{
    struct stat status;

    if (writer->held || writer->target.stream || fstat(writer->target.fd, &status) != 0)
        return;

    bool changed = writer->target.size != (uint64_t)status.st_size;

    writer->target.size = (uint64_t)status.st_size;
    if (status.st_nlink == 0)
        begin_file(writer, "reopened", NULL);
    else if (changed)
        rejoin(writer);
}

static bool rename_and_begin(struct log_writer *writer, const char *name, struct diag *diag)
{
    int directory = writer->target.place.directory;

    if (faccessat(directory, name, F_OK, 0) == 0)
        return diag_set(diag, "%s is in the way", name);
    if (renameat(directory, writer->target.place.name, directory, name) != 0)
        return diag_errno(diag, "cannot rename %s", writer->target.place.path);
    if (begin_file(writer, "rotated", diag))
        return true;
    (void)renameat(directory, name, directory, writer->target.place.name);
    return false;
}

/* The queue is empty. If this fails, the file goes on growing, and it is tried again later. */
static void rotate(struct log_writer *writer)
{
    char *name = log_place_rotated_name(&writer->target.place, writer->chain.seq);
    struct diag diag;

    if (writer->rotate_at)
        writer->rotate_at = writer->target.size + writer->settings->rotate_bytes / 4;
    if (log_destination_is_named(&writer->target) ? !rename_and_begin(writer, name, &diag)
                                                  : !begin_file(writer, "reopened", &diag))
        log_writer_remark(writer, "rotation_failed", 0, "%s", diag.text);
    free(name);
}

static void prune(struct log_writer *writer)
{
    const struct log_settings *settings = writer->settings;
    uint64_t total =
        writer->target.size > settings->rotate_bytes ? writer->target.size : settings->rotate_bytes;
    int64_t now_ms = clock_wall_ms();
    struct log_files files;

    log_files_list(&writer->target.place, &files, NULL);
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
        if ((!too_much && !too_old) || unlinkat(writer->target.place.directory, file->name, 0) != 0)
            break;
        total -= (uint64_t)file->status.st_size;
        if (writer->losses.last_seq && writer->losses.last_seq <= file->seq) {
            writer->losses = (struct log_losses){0};
            writer->losses_changed = true;
        }
        log_writer_remark(writer, "pruned", 0, "%s", file->name);
    }
    log_files_free(&files);
}

void log_writer_tidy(struct log_writer *writer)
{
    uint64_t seq;
    int64_t first_ms;

    if (writer->held || writer->target.stream || !writer->settings)
        return;
    /* A quiet log must rotate too, or its old records would never go. */
    if (writer->settings->keep_ms && buffer_length(&writer->queue) == 0 &&
        log_file_first(writer->target.fd, &seq, &first_ms) &&
        clock_wall_ms() - first_ms > writer->settings->keep_ms)
        rotate(writer);
    prune(writer);
}

enum log_flush log_writer_flush(struct log_writer *writer, struct diag *diag)
{
    if (writer->held)
        return LOG_FLUSH_DONE;

    enum log_flush result = log_destination_write(&writer->target, &writer->queue, diag);

    if (result == LOG_FLUSH_DONE && writer->losses_changed) {
        log_losses_save(writer->target.state, &writer->losses);
        writer->losses_changed = false;
    }
    if (result != LOG_FLUSH_DONE || writer->target.stream || !writer->rotate_at ||
        writer->target.size < writer->rotate_at)
        return result;
    rotate(writer);
    prune(writer);
    return log_destination_write(&writer->target, &writer->queue, diag);
}
