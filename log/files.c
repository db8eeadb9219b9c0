#include "log/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "log/line_parser.h"
#include "log/line_reader.h"

enum { NOTE_VERSION = 1, NOTE_MAX = 64 * 1024, SEQ_DIGITS = 12 };

bool log_note_read(const struct state *state, struct log_note *note, struct diag *diag)
{
    struct buffer text = {0};

    *note = (struct log_note){.head = log_hash_origin()};
    if (!state_read(state, LOG_NOTE_FILE, NOTE_MAX, &text, diag)) {
        bool missing = errno == ENOENT;

        buffer_free(&text);
        return missing;
    }

    /* A power cut can leave the note empty. It is only a hint, so a damaged one counts as none. */
    json_t *root = json_loads(buffer_text(&text), 0, NULL);
    const char *file = json_string_value(json_object_get(root, "file"));
    const char *head = json_string_value(json_object_get(root, "head"));
    json_int_t seq = json_integer_value(json_object_get(root, "seq"));
    bool known = json_integer_value(json_object_get(root, "version")) <= NOTE_VERSION;
    struct log_hash hash;

    if (!known) {
        diag_set(diag, "%s/" LOG_NOTE_FILE " is from a newer egressd; upgrade this one",
                 state->path);
    } else if (seq >= 0 && log_hash_parse(slice_of(head), &hash)) {
        note->file = file ? xstrdup(file) : NULL;
        note->stream = json_is_true(json_object_get(root, "stream"));
        note->seq = (uint64_t)seq;
        note->head = hash;
    }
    json_decref(root);
    buffer_free(&text);
    return known;
}

bool log_note_write(const struct state *state, const struct log_note *note, struct diag *diag)
{
    json_t *root =
        json_pack("{si ss* sb sI ss}", "version", NOTE_VERSION, "file", note->file, "stream",
                  note->stream, "seq", (json_int_t)note->seq, "head", note->head.text);

    if (!root)
        return diag_set(diag, "the path of the log is not UTF-8; choose another");

    char *text = must(json_dumps(root, 0));
    bool written = state_write(state, LOG_NOTE_FILE, slice_of(text), STATE_VOLATILE, diag);

    free(text);
    json_decref(root);
    return written;
}

bool log_place_open(struct log_place *place, const struct state *state, const char *file,
                    struct diag *diag)
{
    *place = (struct log_place){0};
    if (file && file[0] != '/')
        return diag_set(diag, "the log's path %s is not absolute", file);

    char *path = file ? xstrdup(file) : xasprintf("%s/" LOG_USUAL_FILE, state->path);
    const char *name = strrchr(path, '/') + 1;
    char *folder = slice_dup((struct slice){path, (size_t)(name - path)});
    int directory = -1;

    if (file) {
        directory = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (directory < 0)
            diag_errno(diag, "cannot open the log's folder %s", folder);
    } else if (state_make_directory(state, "log", diag)) {
        directory = state_open_file(state, "log", O_RDONLY | O_DIRECTORY | O_CLOEXEC, diag);
    }
    free(folder);
    if (directory < 0)
        free(path);
    else
        *place = (struct log_place){directory, path, name};
    return directory >= 0;
}

void log_place_close(struct log_place *place)
{
    if (place->path)
        close(place->directory);
    free(place->path);
    *place = (struct log_place){0};
}

char *log_place_rotated_name(const struct log_place *place, uint64_t seq)
{
    return xasprintf("%s.%0*" PRIu64, place->name, SEQ_DIGITS, seq);
}

uint64_t log_place_rotated_seq(const struct log_place *place, struct slice name)
{
    struct slice suffix = slice_skip(name, strlen(place->name));
    uint64_t seq;

    if (!slice_starts_with(name, slice_of(place->name)) || suffix.length != SEQ_DIGITS + 1 ||
        suffix.data[0] != '.' || !slice_to_number(slice_skip(suffix, 1), &seq))
        return 0;
    return seq;
}

bool log_file_first(int fd, uint64_t *seq, int64_t *time_ms)
{
    struct log_line_reader window = {0};
    struct log_parser parser = {0};
    struct log_entry entry;
    struct slice line;

    log_line_reader_open(&window, fd);
    bool found = log_line_reader_next(&window, &line) &&
                 log_line_parse(&parser, line, &entry) == LOG_LINE_OK;

    if (found) {
        *seq = entry.seq;
        *time_ms = entry.record.time_ms;
    }
    log_parser_free(&parser);
    log_line_reader_free(&window);
    return found;
}

/* What logrotate and people append to a name. A copy such as NAME.bak is not part of the log. */
static bool is_renamed(const struct log_place *place, struct slice name)
{
    struct slice suffix = slice_skip(name, strlen(place->name));

    if (!slice_starts_with(name, slice_of(place->name)) || suffix.length < 2 ||
        (suffix.data[0] != '.' && suffix.data[0] != '-'))
        return false;
    return (suffix.data[1] >= '0' && suffix.data[1] <= '9') || slice_equals(suffix, SLICE(".old"));
}

static bool examine(const struct log_place *place, const char *name, struct log_file *file)
{
    int64_t time_ms;

    if (!is_renamed(place, slice_of(name)) ||
        fstatat(place->directory, name, &file->status, AT_SYMLINK_NOFOLLOW) != 0 ||
        !S_ISREG(file->status.st_mode))
        return false;
    file->seq = log_place_rotated_seq(place, slice_of(name));
    file->own = file->seq != 0;
    if (file->own)
        return true;

    int fd = openat(place->directory, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    if (fd < 0)
        return false;

    bool found = log_file_first(fd, &file->seq, &time_ms);

    close(fd);
    return found;
}

static int by_seq(const void *left, const void *right)
{
    const struct log_file *a = left, *b = right;

    return (a->seq > b->seq) - (a->seq < b->seq);
}

bool log_files_list(const struct log_place *place, struct log_files *files, struct diag *diag)
{
    struct dirent **entries;
    int count = scandirat(place->directory, ".", &entries, NULL, NULL);

    *files = (struct log_files){0};
    if (count < 0)
        return diag_errno(diag, "cannot list the folder of %s", place->path);
    files->items = xcalloc((size_t)count + 1, sizeof(*files->items));
    for (int i = 0; i < count; i++) {
        if (examine(place, entries[i]->d_name, &files->items[files->count]))
            files->items[files->count++].name = xstrdup(entries[i]->d_name);
        free(entries[i]);
    }
    free((void *)entries);
    qsort(files->items, files->count, sizeof(*files->items), by_seq);
    return true;
}

void log_files_free(struct log_files *files)
{
    for (size_t i = 0; i < files->count; i++)
        free(files->items[i].name);
    free(files->items);
    *files = (struct log_files){0};
}
