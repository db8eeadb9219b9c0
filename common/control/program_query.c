#include "common/control/program_query.h"

bool program_answer_split(const struct program_query *answer, size_t size, struct slice *path,
                          struct slice *cwd)
{
    if (size < PROGRAM_QUERY_SIZE || size > sizeof(*answer) ||
        (answer->peer.address.family != AF_INET && answer->peer.address.family != AF_INET6))
        return false;

    struct slice text = {answer->text, size - PROGRAM_QUERY_SIZE};

    *path = slice_take(text, answer->program_length);
    *cwd = slice_skip(text, answer->program_length);
    return true;
}
