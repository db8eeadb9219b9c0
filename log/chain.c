#include "log/chain.h"

#include <errno.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/text.h"
#include "log/line_parser.h"
#include "log/line_reader.h"

static void format_with_machine(struct record record, struct buffer *out)
{
    struct utsname system = {0};

    uname(&system);
    record.machine = slice_of(system.nodename);
    record_format(&record, out);
}

void log_chain_extend(struct log_chain *chain, const struct record *record, struct buffer *out)
{
    int64_t time_ms = record->time_ms ? record->time_ms : clock_wall_ms();
    size_t start = buffer_length(out);

    if (time_ms != chain->time_ms) {
        chain->time_ms = time_ms;
        time_format(time_ms, chain->time);
    }
    buffer_append(out, SLICE("{\"v\":1,\"seq\":"));
    buffer_append_number(out, ++chain->seq);
    buffer_append(out, SLICE(",\"time\":\""));
    buffer_append(out, slice_of(chain->time));
    buffer_append_byte(out, '"');
    if (chain->names_machine)
        format_with_machine(*record, out);
    else
        record_format(record, out);
    chain->names_machine = false;
    buffer_append(out, SLICE(",\"prev\":\""));
    buffer_append(out, (struct slice){chain->head.text, LOG_HASH_LENGTH});
    buffer_append(out, SLICE("\"}"));
    log_hash_line(&chain->hasher, slice_skip(buffer_slice(out), start), &chain->head);
    buffer_append_byte(out, '\n');
}

bool log_chain_resume(struct log_chain *chain, int fd, struct diag *diag)
{
    struct log_line_reader window = {0};
    struct log_parser parser = {0};
    struct log_entry entry;
    struct slice line;
    enum log_line result = LOG_LINE_DAMAGED;

    log_line_reader_open(&window, fd);
    log_line_reader_to_end(&window);
    /* The link is to the last line, whatever it holds; the number follows the last good one. */
    for (bool last = true; result == LOG_LINE_DAMAGED && log_line_reader_previous(&window, &line);
         last = false) {
        if (last)
            log_hash_line(&chain->hasher, line, &chain->head);
        result = log_line_parse(&parser, line, &entry);
    }
    if (result == LOG_LINE_OK)
        chain->seq = entry.seq;

    int error = window.error;

    log_parser_free(&parser);
    log_line_reader_free(&window);
    if (result == LOG_LINE_NEWER)
        return diag_set(diag,
                        "written by a newer egressd; upgrade this one, or move the file away");
    errno = error;
    return error == 0 || diag_errno(diag, "cannot be read");
}

bool log_chain_mend(int fd, struct buffer *report, struct diag *diag)
{
    struct log_line_reader window = {0};
    struct log_parser parser = {0};
    struct log_entry entry;
    bool mended = true;

    log_line_reader_open(&window, fd);

    off_t torn = log_line_reader_to_end(&window);
    struct slice rest = log_line_reader_rest(&window);

    if (window.error) {
        errno = window.error;
        mended = false;
    } else if (torn > 0 && log_line_parse(&parser, rest, &entry) != LOG_LINE_DAMAGED) {
        mended = write(fd, "\n", 1) == 1;
    } else if (torn > 0) {
        buffer_printf(report, "removed a torn last line of %lld bytes: ", (long long)torn);
        text_printable(report, slice_take(rest, RECORD_PROSE_MAX));
        mended = ftruncate(fd, window.position) == 0;
    }
    if (!mended)
        diag_errno(diag, "cannot mend its last line");
    log_parser_free(&parser);
    log_line_reader_free(&window);
    return mended;
}

void log_chain_free(struct log_chain *chain)
{
    log_hasher_free(&chain->hasher);
}
