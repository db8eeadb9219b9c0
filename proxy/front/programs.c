#include "proxy/front/programs.h"

#include <unistd.h>

#include "common/control/message.h"
#include "common/control/program_query.h"
#include "proxy/front/accept.h"

/* A jail's listeners are handed in together, and so follow each other. This one comes after those
 * that accept connections. */
static const struct listener *find_channel(const struct snapshot *snapshot,
                                           const struct listener *listener)
{
    const struct listener *end = snapshot->listeners + snapshot->listener_count;

    for (const struct listener *at = listener;
         at < end && at->jailed && at->sandbox_count && at->sandboxes[0] == listener->sandboxes[0];
         at++)
        if (at->kind == LISTENER_PROGRAMS)
            return at;
    return NULL;
}

bool programs_ask(const struct worker *worker, const struct listener *listener, int fd,
                  const struct endpoint *peer)
{
    const struct listener *channel = find_channel(worker->snapshot, listener);
    struct program_query query;

    if (!channel)
        return false;
    memset(&query, 0, PROGRAM_QUERY_SIZE); /* its padding is sent too */
    query.peer.address = peer->address;
    query.peer.port = peer->port;
    query.transparent = listener->kind == LISTENER_TRANSPARENT;
    if (message_send_part(channel->fd, (struct slice){(const char *)&query, PROGRAM_QUERY_SIZE},
                          &fd, 1) < 0)
        return false;
    close(fd);
    return true;
}

static struct client_program *copy_program(uint32_t pid, struct slice path, struct slice cwd)
{
    if (!pid)
        return NULL;

    size_t length = path.length + cwd.length;
    struct client_program *program = xmalloc(sizeof(*program) + length);
    struct slice text = {memcpy(program->text, path.data, length), length};

    program->pid = pid;
    program->path = slice_take(text, path.length);
    program->cwd = slice_skip(text, path.length);
    return program;
}

bool programs_take_answer(struct worker *worker, const struct listener *listener)
{
    struct program_query answer;
    struct slice path, cwd;
    int fd;
    ssize_t size = message_receive_part(listener->fd, &answer, sizeof(answer), &fd, 1);

    if (fd < 0)
        return size != 0;
    if (!program_answer_split(&answer, (size_t)size, &path, &cwd)) {
        close(fd);
        return true;
    }

    /* This listener serves the same sandbox as the one that accepted. */
    struct listener accepting = *listener;

    accepting.kind = answer.transparent ? LISTENER_TRANSPARENT : LISTENER_PROXY;
    accept_start(worker, &accepting, fd, &answer.peer, copy_program(answer.pid, path, cwd));
    return true;
}
