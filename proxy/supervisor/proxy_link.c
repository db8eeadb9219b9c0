#include "proxy/supervisor/proxy_link.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/store/file.h"

struct sent_request {
    TAILQ_ENTRY(sent_request) link;
    struct completion *completion;
    void (*answered)(void *context, const json_t *reply, struct completion *completion);
    void *context;
    struct message copy; /* for `settled` */
};

static void settle(struct proxy_link *link, struct sent_request *asked, json_t *reply)
{
    if (asked->copy.json && link->settled)
        link->settled(link, &asked->copy, reply && !json_object_get(reply, "error"),
                      asked->completion);
    message_free(&asked->copy);
    if (!reply) {
        asked->completion->interrupted = true;
        completion_fail(asked->completion, "the proxy process ended before it answered");
    }
    if (asked->answered)
        asked->answered(asked->context, reply, asked->completion);
    else if (json_object_get(reply, "error"))
        completion_fail_by_reply(asked->completion, reply);
    else if (reply)
        json_object_update(asked->completion->result, reply);
    completion_release(asked->completion);
    free(asked);
}

static void on_closed(void *owner)
{
    struct proxy_link *link = owner;

    link->broken(link);
}

static void on_reply(void *owner, struct message *message)
{
    struct proxy_link *link = owner;
    struct sent_request *asked = TAILQ_FIRST(&link->asked);

    if (!asked) {
        link->broken(link);
        return;
    }
    TAILQ_REMOVE(&link->asked, asked, link);
    settle(link, asked, message->json);
}

void proxy_link_adopt(struct proxy_link *link, struct loop *loop, int fd)
{
    static const struct channel_handler handler = {on_reply, on_closed};

    TAILQ_INIT(&link->asked);
    link->channel = message_channel_new(loop, fd, &handler, link);
    link->far_end = -1;
}

bool proxy_link_is_idle(const struct proxy_link *link)
{
    return link->channel && TAILQ_EMPTY(&link->asked) && message_channel_is_idle(link->channel);
}

bool proxy_link_open(struct proxy_link *link, struct loop *loop, struct diag *diag)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
        return diag_errno(diag, "cannot make a socket for the proxy process");
    proxy_link_adopt(link, loop, pair[0]);
    link->far_end = pair[1];
    return true;
}

void proxy_link_close(struct proxy_link *link)
{
    if (!link->channel)
        return;
    message_channel_free(link->channel);
    link->channel = NULL;
    file_close(link->far_end);
    for (struct sent_request *asked = TAILQ_FIRST(&link->asked), *next; asked; asked = next) {
        next = TAILQ_NEXT(asked, link);
        settle(link, asked, NULL);
    }
}

static void copy_request(const struct proxy_request *request, struct message *copy)
{
    copy->json = json_incref(request->json);
    buffer_append(&copy->bytes, request->bytes);
    while (copy->fd_count < request->fd_count &&
           (copy->fds[copy->fd_count] = fcntl(request->fds[copy->fd_count], F_DUPFD_CLOEXEC, 0)) >=
               0)
        copy->fd_count++;
}

void proxy_link_send(struct proxy_link *link, struct completion *completion,
                     const struct proxy_request *request)
{
    struct sent_request *asked = xmalloc(sizeof(*asked));

    *asked = (struct sent_request){.completion = completion_hold(completion),
                                   .answered = request->answered,
                                   .context = request->context};
    if (link->settled)
        copy_request(request, &asked->copy);
    if (!link->channel) {
        json_decref(request->json);
        settle(link, asked, NULL);
        return;
    }
    TAILQ_INSERT_TAIL(&link->asked, asked, link);
    message_channel_send(link->channel, request->json, request->bytes, request->fds,
                         request->fd_count);
}

void proxy_link_order(struct proxy_link *link, struct completion *completion, const char *op)
{
    proxy_link_send(link, completion, &(struct proxy_request){.json = json_pack("{ss}", "op", op)});
}
