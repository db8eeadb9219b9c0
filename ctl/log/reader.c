#include "ctl/log/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/store/file.h"
#include "ctl/cli/output.h"
#include "log/line_reader.h"

enum { WARNINGS_MAX = 10, PROGRESS_LINES = 4096, PROGRESS_MS = 100, HELD_FILES_MAX = 256 };

struct reader {
    struct log_note note;
    struct log_place place;
    /* The earlier files, and then the one that was being written when they were listed. That one is
     * held open, because its name may change at any time. */
    struct log_files files;
    int last_fd;
    size_t first, index;
    int earlier_fd;
    int held[HELD_FILES_MAX]; /* the oldest files */
    size_t held_count;
    bool missed_file;
    struct log_line_reader window;

    struct log_parser parser;
    struct slice line;
    off_t line_offset;
    uint64_t damaged;
    struct diag failure;

    bool wants_progress, shows_progress;
    uint64_t lines;
    int64_t progress_ms;
};

static const char *file_name(const struct reader *reader, size_t index)
{
    return index < reader->files.count ? reader->files.items[index].name : reader->place.name;
}

static int open_file(const struct reader *reader, size_t index)
{
    if (index < reader->held_count && reader->held[index] >= 0)
        return fcntl(reader->held[index], F_DUPFD_CLOEXEC, 0);
    return openat(reader->place.directory, file_name(reader, index),
                  O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

static void note_failure(struct reader *reader, size_t index)
{
    diag_errno(&reader->failure, "cannot read %.*s%s",
               (int)(reader->place.name - reader->place.path), reader->place.path,
               file_name(reader, index));
}

/* A file that retention has removed meanwhile reads as empty. */
static void enter_file(struct reader *reader, size_t index)
{
    file_close(reader->earlier_fd);
    reader->index = index;
    reader->earlier_fd = index < reader->files.count ? open_file(reader, index) : -1;
    if (index < reader->files.count && reader->earlier_fd < 0 && errno != ENOENT)
        note_failure(reader, index);
    reader->missed_file |= index < reader->files.count && reader->earlier_fd < 0;
    log_line_reader_open(&reader->window,
                         index < reader->files.count ? reader->earlier_fd : reader->last_fd);
}

/* The index of that file among the earlier ones, or their number. */
static size_t find_file(const struct log_files *files, const struct stat *status)
{
    size_t index = 0;

    while (index < files->count && !log_file_is_same(&files->items[index].status, status))
        index++;
    return index;
}

static bool list_files(struct reader *reader)
{
    struct stat status = {0};

    log_files_free(&reader->files);
    file_close(reader->last_fd);
    reader->last_fd = open_file(reader, 0);
    if (reader->last_fd < 0 && errno != ENOENT) {
        note_failure(reader, 0);
        return false;
    }
    fstat(reader->last_fd, &status);
    if (!log_files_list(&reader->place, &reader->files, &reader->failure))
        return false;
    /* If it was rotated between those two steps, it is in the list, and ends it. */
    for (size_t end = find_file(&reader->files, &status); reader->files.count > end;)
        free(reader->files.items[--reader->files.count].name);
    return true;
}

struct reader *reader_open(const struct state *state, struct diag *diag)
{
    struct reader *reader = xmalloc(sizeof(*reader));
    struct log_note *note = &reader->note;

    *reader = (struct reader){.last_fd = -1, .earlier_fd = -1};
    if (log_note_read(state, note, diag) &&
        log_place_open(&reader->place, state, note->stream ? NULL : note->file, diag) &&
        list_files(reader)) {
        enter_file(reader, 0);
        return reader;
    }
    reader_close(reader, diag);
    return NULL;
}

void reader_hold_files(struct reader *reader)
{
    while (reader->held_count < reader->files.count && reader->held_count < HELD_FILES_MAX) {
        int fd = open_file(reader, reader->held_count);

        reader->held[reader->held_count++] = fd;
    }
}

bool reader_was_overtaken(const struct reader *reader)
{
    struct stat named = {0}, held = {0};

    fstat(reader->last_fd, &held);
    fstatat(reader->place.directory, reader->place.name, &named, 0);
    return reader->missed_file || !log_file_is_same(&named, &held);
}

static void hide_progress(struct reader *reader)
{
    if (reader->shows_progress)
        (void)fputs("\r\033[K", stderr);
    reader->shows_progress = false;
}

bool reader_close(struct reader *reader, struct diag *diag)
{
    bool complete = reader->failure.text[0] == '\0';

    hide_progress(reader);
    if (reader->damaged > WARNINGS_MAX)
        warning("%" PRIu64 " damaged lines were skipped in all", reader->damaged);
    if (!complete && diag)
        *diag = reader->failure;
    file_close(reader->last_fd);
    file_close(reader->earlier_fd);
    while (reader->held_count)
        file_close(reader->held[--reader->held_count]);
    log_line_reader_free(&reader->window);
    log_parser_free(&reader->parser);
    log_files_free(&reader->files);
    log_place_close(&reader->place);
    free(reader->note.file);
    free(reader);
    return complete;
}

const char *reader_diverted_to(const struct reader *reader)
{
    if (!reader->note.stream || !reader->note.file)
        return NULL;
    return strcmp(reader->note.file, "-") == 0 ? "its standard output" : reader->note.file;
}

void reader_skip_older(struct reader *reader, int64_t time_ms)
{
    /* A file's time is coarser than a record's. */
    while (reader->first < reader->files.count &&
           reader->files.items[reader->first].status.st_mtime + 2 < time_ms / 1000)
        reader->first++;
    enter_file(reader, reader->first);
}

void reader_to_end(struct reader *reader)
{
    enter_file(reader, reader->files.count);
    log_line_reader_to_end(&reader->window);
}

static void draw_progress(struct reader *reader)
{
    int64_t now_ms = clock_steady_ms();
    struct stat status = {0};

    if (now_ms - reader->progress_ms < PROGRESS_MS)
        return;
    fstat(reader->last_fd, &status);

    off_t done = reader->window.position, total = status.st_size + 1;

    for (size_t i = reader->first; i < reader->files.count; i++) {
        total += reader->files.items[i].status.st_size;
        done += i < reader->index ? reader->files.items[i].status.st_size : 0;
    }
    (void)fprintf(stderr, "\rReading the log: %d%%, %" PRIu64 " records", (int)(done * 100 / total),
                  reader->lines);
    reader->progress_ms = now_ms;
    reader->shows_progress = true;
}

void reader_show_progress(struct reader *reader)
{
    reader->wants_progress = isatty(STDERR_FILENO);
    reader->progress_ms = clock_steady_ms();
}

static bool has_failed(struct reader *reader)
{
    if (reader->window.error && reader->window.fd >= 0) {
        errno = reader->window.error;
        note_failure(reader, reader->index);
    }
    return reader->failure.text[0] != '\0';
}

/* No one will finish the last line of an earlier file, so it is given as it is. */
static bool take_unfinished_line(struct reader *reader)
{
    reader->line = log_line_reader_rest(&reader->window);
    reader->window.position += (off_t)reader->line.length;
    return reader->line.length > 0;
}

bool reader_next_line(struct reader *reader, struct slice *line)
{
    while (!has_failed(reader)) {
        bool earlier = reader->index < reader->files.count;

        reader->line_offset = reader->window.position;
        if (log_line_reader_next(&reader->window, &reader->line) ||
            (earlier && take_unfinished_line(reader))) {
            if (++reader->lines % PROGRESS_LINES == 0 && reader->wants_progress)
                draw_progress(reader);
            *line = reader->line;
            return true;
        }
        if (has_failed(reader) || !earlier)
            break;
        enter_file(reader, reader->index + 1);
    }
    hide_progress(reader);
    return false;
}

static bool previous_line(struct reader *reader)
{
    while (!has_failed(reader)) {
        if (log_line_reader_previous(&reader->window, &reader->line)) {
            reader->line_offset = reader->window.position;
            return true;
        }
        if (has_failed(reader) || reader->index <= reader->first)
            break;
        enter_file(reader, reader->index - 1);
        log_line_reader_to_end(&reader->window);
    }
    return false;
}

static bool parse_line(struct reader *reader, struct log_entry *entry, bool report)
{
    enum log_line result = log_line_parse(&reader->parser, reader->line, entry);

    if (result == LOG_LINE_OK)
        return true;
    if (result == LOG_LINE_DAMAGED && (!report || ++reader->damaged > WARNINGS_MAX))
        return false;

    char *place = reader_describe(reader, reader_position(reader));

    hide_progress(reader);
    if (result == LOG_LINE_DAMAGED)
        warning("%s: skipped a damaged line", place);
    else
        diag_set(&reader->failure, "%s: this record is from a newer egressd; upgrade egressctl",
                 place);
    free(place);
    return false;
}

bool reader_next(struct reader *reader, struct log_entry *entry)
{
    struct slice line;

    while (reader_next_line(reader, &line))
        if (parse_line(reader, entry, true))
            return true;
    return false;
}

bool reader_previous(struct reader *reader, struct log_entry *entry)
{
    while (previous_line(reader))
        if (parse_line(reader, entry, false))
            return true;
    return false;
}

/* Of the first record at or after this offset, or UINT64_MAX. A piece of a line is no record. */
static uint64_t seq_at(struct reader *reader, off_t offset)
{
    struct log_entry entry;
    struct slice line;

    reader->window.position = offset;
    while (log_line_reader_next(&reader->window, &line))
        if (log_line_parse(&reader->parser, line, &entry) == LOG_LINE_OK)
            return entry.seq;
    return UINT64_MAX;
}

void reader_seek(struct reader *reader, uint64_t seq)
{
    enter_file(reader, reader->files.count);
    while (reader->index > reader->first && seq_at(reader, 0) > seq)
        enter_file(reader, reader->index - 1);
    log_line_reader_to_end(&reader->window);

    off_t low = 0, high = reader->window.position;

    while (low < high) {
        off_t middle = low + (high - low) / 2;

        if (seq_at(reader, middle) < seq)
            low = reader->window.position;
        else
            high = middle;
    }
    reader->window.position = low;
}

bool reader_skip_through(struct reader *reader, uint64_t seq, struct diag *diag)
{
    struct log_entry entry;
    uint64_t next = 0;

    reader_to_end(reader);

    uint64_t last = reader_previous(reader, &entry) ? entry.seq : 0;

    if (last < seq)
        return diag_refuse(diag, ERROR_NOT_FOUND,
                           "the log ends at record %" PRIu64 ", before %" PRIu64
                           "; if it was restored "
                           "or begun anew, read it again with --after 0",
                           last, seq);
    reader_seek(reader, seq + 1);
    while (next <= seq && reader_next(reader, &entry))
        next = entry.seq;
    if (next > seq)
        previous_line(reader);
    if (next > seq + 1)
        warning("records %" PRIu64 " to %" PRIu64 " are no longer in the log", seq + 1, next - 1);
    return true;
}

struct slice reader_line(const struct reader *reader)
{
    return reader->line;
}

struct log_position reader_position(const struct reader *reader)
{
    return (struct log_position){reader->index, reader->line_offset};
}

char *reader_describe(const struct reader *reader, struct log_position position)
{
    int fd =
        position.file < reader->files.count ? open_file(reader, position.file) : reader->last_fd;
    struct log_line_reader window = {0};
    struct slice line;
    uint64_t number = 1;

    log_line_reader_open(&window, fd);
    for (off_t start = 0; start < position.offset && log_line_reader_next(&window, &line);
         start = window.position)
        number += window.position - start > (off_t)line.length;
    log_line_reader_free(&window);
    if (fd >= 0 && fd != reader->last_fd)
        close(fd);
    return xasprintf("%.*s%s:%" PRIu64, (int)(reader->place.name - reader->place.path),
                     reader->place.path, file_name(reader, position.file), number);
}

const struct log_place *reader_place(const struct reader *reader)
{
    return &reader->place;
}

/* A restore moves the log's folder aside, and nothing is written to that one again. */
static bool folder_was_replaced(const struct log_place *place)
{
    char *path = slice_dup((struct slice){place->path, (size_t)(place->name - place->path)});
    struct stat named, held;
    bool replaced = stat(path, &named) == 0 && fstat(place->directory, &held) == 0 &&
                    !log_file_is_same(&named, &held);

    free(path);
    return replaced;
}

/* Of the last file that has a record, all of them having been read. */
static uint64_t latest_seq(struct reader *reader)
{
    struct slice line;
    struct log_entry entry;

    while (log_line_reader_previous(&reader->window, &line))
        if (log_line_parse(&reader->parser, line, &entry) == LOG_LINE_OK)
            return entry.seq;
    return reader->files.count ? reader->files.items[reader->files.count - 1].seq : 0;
}

bool reader_refresh(struct reader *reader)
{
    struct stat named, held = {0};
    struct slice line;

    if (folder_was_replaced(&reader->place))
        return diag_refuse(&reader->failure, ERROR_NOT_FOUND,
                           "the log was replaced, as by a restore; read it again from its start");
    fstat(reader->last_fd, &held);
    if (held.st_size < reader->window.position)
        enter_file(reader, reader->index); /* it was emptied in place */

    /* The writer is done with the old file once the new one has something in it. */
    if (has_failed(reader) ||
        fstatat(reader->place.directory, reader->place.name, &named, 0) != 0 ||
        named.st_size == 0 || log_file_is_same(&named, &held))
        return !has_failed(reader);
    if (log_line_reader_next(&reader->window, &line))
        return log_line_reader_previous(&reader->window, &line);

    /* Several files may have come and gone since, so go on with the first that has newer records.
     */
    uint64_t seq = latest_seq(reader);

    if (!list_files(reader))
        return false;
    reader->first = 0;
    while (reader->first < reader->files.count && reader->files.items[reader->first].seq <= seq)
        reader->first++;
    enter_file(reader, reader->first);
    return true;
}
