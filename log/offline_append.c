#include "log/offline_append.h"

#include "log/writer.h"

bool log_append(const struct state *state, const struct record *record, struct diag *diag)
{
    struct log_writer *writer = log_writer_open(state, NULL, diag);

    if (!writer)
        return false;
    log_writer_add(writer, record);

    bool written = log_writer_flush(writer, diag) == LOG_FLUSH_DONE;

    log_writer_close(writer);
    return written;
}
