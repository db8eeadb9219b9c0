#include "proxy/supervisor/helper.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/store/file.h"
#include "proxy/io/message_channel.h"
#include "proxy/supervisor/launcher.h"
#include "proxy/supervisor/spawn.h"

struct helper_job {
    struct message_channel *channel; /* NULL if it could not start */
    struct message reply;
    struct timer deadline;
    helper_done *done;
    void *context;
};

static struct {
    pid_t pid;
    struct message_channel *channel;
} launcher;

static void ignore_message(void *owner, struct message *message)
{
    (void)owner;
    (void)message;
}

static void close_launcher_channel(void *owner)
{
    (void)owner;
    message_channel_free(launcher.channel);
    launcher.channel = NULL;
}

bool helper_start_launcher(struct loop *loop, const struct service_user *user,
                           const struct config *config, struct diag *diag)
{
    static const struct channel_handler handler = {ignore_message, close_launcher_channel};
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
        return diag_errno(diag, "cannot start the launcher");

    pid_t pid = spawn_child("egressd-launch", &pair[1], 1);

    if (pid == 0)
        _exit(launcher_run(pair[1], user, config));
    file_close(pair[1]);
    if (pid < 0) {
        file_close(pair[0]);
        return diag_errno(diag, "cannot start the launcher");
    }
    launcher.pid = pid;
    launcher.channel = message_channel_new(loop, pair[0], &handler, NULL);
    return true;
}

void helper_stop_launcher(void)
{
    close_launcher_channel(NULL);
    if (launcher.pid && kill(launcher.pid, SIGKILL) == 0)
        waitpid(launcher.pid, NULL, 0);
    launcher.pid = 0;
}

bool helper_launcher_ended(pid_t pid)
{
    if (pid != launcher.pid)
        return false;
    launcher.pid = 0;
    return true;
}

int helper_start_daemon(struct diag *diag)
{
    int pair[2];

    if (!launcher.channel) {
        diag_set(diag, "the launcher has ended, so stop and start egressd");
        return -1;
    }
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0) {
        diag_errno(diag, "cannot start egressd");
        return -1;
    }
    message_channel_send(launcher.channel, json_pack("{ss}", "op", "restart"), SLICE(""), &pair[1],
                         1);
    close(pair[1]);
    return pair[0];
}

void helper_cancel(struct helper_job *job)
{
    message_channel_free(job->channel);
    timer_stop(&job->deadline);
    message_free(&job->reply);
    free(job);
}

/* `otherwise` is the error if there has been no reply. */
static void finish(struct helper_job *job, const char *otherwise)
{
    if (!job->reply.json) {
        job->reply.json = message_error("%s", otherwise);
        json_object_set_new(job->reply.json, "permanent", json_boolean(!launcher.channel));
    }
    job->done(job->context, &job->reply);
    helper_cancel(job);
}

static void on_reply(void *owner, struct message *message)
{
    struct helper_job *job = owner;

    message_free(&job->reply);
    job->reply = *message;
    *message = (struct message){0};
}

static void on_closed(void *job)
{
    finish(job, launcher.channel ? HELPER_PROGRAM " ended without an answer"
                                 : "the launcher of " HELPER_PROGRAM
                                   " has ended; stop and start egressd");
}

static void on_deadline(struct timer *timer)
{
    finish(CONTAINER_OF(timer, struct helper_job, deadline), "no answer in time");
}

struct helper_job *helper_run(struct loop *loop, json_t *request, struct slice bytes,
                              int64_t timeout_ms, helper_done *done, void *context)
{
    static const struct channel_handler handler = {on_reply, on_closed};
    struct helper_job *job = xmalloc(sizeof(*job));
    struct diag diag;
    int pair[2];

    *job = (struct helper_job){.done = done, .context = context};
    timer_init(&job->deadline, loop, on_deadline);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0) {
        diag_errno(&diag, "cannot start " HELPER_PROGRAM);
        job->reply.json = message_error("%s", diag.text);
        json_decref(request);
        timer_set(&job->deadline, 0);
        return job;
    }
    if (launcher.channel)
        message_channel_send(launcher.channel, json_pack("{ss}", "op", "launch"), SLICE(""),
                             &pair[1], 1);
    close(pair[1]);
    job->channel = message_channel_new(loop, pair[0], &handler, job);
    message_channel_send(job->channel, request, bytes, NULL, 0);
    timer_set(&job->deadline, timeout_ms);
    return job;
}
