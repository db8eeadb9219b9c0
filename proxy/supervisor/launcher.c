#include "proxy/supervisor/launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/control/message.h"
#include "proxy/confine/confine.h"
#include "proxy/supervisor/spawn.h"

/* In the build's folder, in an installed tree wherever that was moved, or where make put it. */
static int open_helper(void)
{
    static const char *const places[] = {"", "/../libexec/" PACKAGE};
    char *self = realpath("/proc/self/exe", NULL);
    const char *folder = self ? dirname(self) : NULL;
    int program = -1;

    for (size_t i = 0; folder && program < 0 && i < COUNT_OF(places); i++) {
        char *path = xasprintf("%s%s/" HELPER_PROGRAM, folder, places[i]);

        program = open(path, O_PATH | O_CLOEXEC);
        free(path);
    }
    free(self);
    return program >= 0 ? program : open(PKGLIBEXECDIR "/" HELPER_PROGRAM, O_PATH | O_CLOEXEC);
}

static void report_failure(int job)
{
    bool permanent = errno == ENOENT || errno == EACCES;
    struct diag diag;

    diag_errno(&diag, "cannot run " PKGLIBEXECDIR "/" HELPER_PROGRAM);

    json_t *reply = message_error("%s", diag.text);

    json_object_set_new(reply, "permanent", json_boolean(permanent));
    message_send(job, reply, NULL, 0);
    json_decref(reply);
}

static void launch(int program, int job)
{
    pid_t pid = spawn_child(HELPER_PROGRAM, (int[]){program, job}, 2);
    sigset_t none;

    if (pid < 0)
        report_failure(job);
    if (pid != 0)
        return;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGCHLD, SIG_DFL);
    if (program < 0)
        program = open_helper();
    if (program >= 0 && dup2(job, STDIN_FILENO) >= 0)
        fexecve(program, (char *[]){HELPER_PROGRAM, NULL}, environ);
    report_failure(job);
    _exit(EXIT_FAILURE);
}

int launcher_run(int supervisor, const struct service_user *user, bool confined)
{
    /* Held open, so that after an upgrade this daemon still runs the helper of its own release. */
    int program = open_helper();
    struct message_reader reader = {0};
    struct message message;

    /* The supervisor takes the same steps, and reports the one that fails. */
    if (!service_become(user, NULL) || (confined && !confine(ROLE_LAUNCHER, NULL)))
        return EXIT_FAILURE;
    signal(SIGCHLD, SIG_IGN); /* nobody waits for a helper: its socket tells of its end */
    while (message_read(supervisor, &reader, &message, NULL) == MESSAGE_READY) {
        if (message.fd_count == 1 && message.fds[0] >= 0)
            launch(program, message.fds[0]);
        message_free(&message);
    }
    return EXIT_SUCCESS;
}
