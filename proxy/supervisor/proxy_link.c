#include "proxy/supervisor/proxy_link.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/store/file.h"

struct question_asked {
    TAILQ_ENTRY(question_asked) link;
    struct job *job;
    void (*answered)(void *context, const json_t *reply, struct job *job);
    void *context;
};

static void settle(struct question_asked *asked, json_t *reply)
{
    if (!reply) {
        asked->job->interrupted = true;
        job_fail(asked->job, "the proxy process ended before it answered");
    }
    if (asked->answered)
        asked->answered(asked->context, reply, asked->job);
    else if (json_object_get(reply, "error"))
        job_fail(asked->job, message_text(reply, "error"));
    else if (reply)
        json_object_update(asked->job->result, reply);
    job_release(asked->job);
    free(asked);
}

static void on_closed(void *owner)
{
    struct link *link = owner;

    link->broken(link);
}

static void on_reply(void *owner, struct message *message)
{
    struct link *link = owner;
    struct question_asked *asked = TAILQ_FIRST(&link->asked);

    if (!asked) {
        link->broken(link);
        return;
    }
    TAILQ_REMOVE(&link->asked, asked, link);
    settle(asked, message->json);
}

bool link_open(struct link *link, struct loop *loop, struct diag *diag)
{
    static const struct channel_handler handler = {on_reply, on_closed};
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
        return diag_errno(diag, "cannot make a socket for the proxy process");
    TAILQ_INIT(&link->asked);
    link->channel = channel_new(loop, pair[0], &handler, link);
    link->far_end = pair[1];
    return true;
}

void link_close(struct link *link)
{
    if (!link->channel)
        return;
    channel_free(link->channel);
    link->channel = NULL;
    file_close(link->far_end);
    for (struct question_asked *asked = TAILQ_FIRST(&link->asked), *next; asked; asked = next) {
        next = TAILQ_NEXT(asked, link);
        settle(asked, NULL);
    }
}

void link_send(struct link *link, struct job *job, const struct errand *errand)
{
    struct question_asked *asked = xmalloc(sizeof(*asked));

    *asked = (struct question_asked){
        .job = job_hold(job), .answered = errand->answered, .context = errand->context};
    if (!link->channel) {
        json_decref(errand->json);
        settle(asked, NULL);
        return;
    }
    TAILQ_INSERT_TAIL(&link->asked, asked, link);
    channel_send(link->channel, errand->json, errand->bytes, errand->fds, errand->fd_count);
}

void link_order(struct link *link, struct job *job, const char *op)
{
    link_send(link, job, &(struct errand){.json = json_pack("{ss}", "op", op)});
}
