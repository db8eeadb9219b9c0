#include "proxy/supervisor/launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/control/message.h"
#include "common/store/file.h"
#include "proxy/confine/confine.h"
#include "proxy/supervisor/spawn.h"

static int open_helper(void)
{
    char *path = file_find_program(HELPER_PROGRAM);
    int program = open(path, O_PATH | O_CLOEXEC);
    int error = errno;

    free(path);
    errno = error;
    return program;
}

static void report_failure(int job, const char *program)
{
    bool permanent = errno == ENOENT || errno == EACCES;
    struct diag diag;

    diag_errno(&diag, "cannot run %s", program);

    json_t *reply = message_error("%s", diag.text);

    json_object_set_new(reply, "permanent", json_boolean(permanent));
    message_send(job, reply, NULL, 0);
    json_decref(reply);
}

/* True in the child, which is to run `name`. It keeps `job` and `other`. */
static bool fork_for(const char *name, int job, int other)
{
    pid_t pid = spawn_child(name, (int[]){job, other}, 2);
    sigset_t none;

    if (pid < 0)
        report_failure(job, name);
    if (pid != 0)
        return false;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGCHLD, SIG_DFL);
    return true;
}

/* By the path that started this daemon, where an upgrade has put the new program, or a link to it.
 * The socket also stands in for the descriptor of --on-demand. */
static void launch_daemon(const struct config *config, int job)
{
    const char *path = (const char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr) */
    int fd = config->first_client > STDERR_FILENO ? config->first_client : STDERR_FILENO + 1;

    if (!fork_for(path, job, -1))
        return;
    prctl(PR_SET_PDEATHSIG, 0, 0, 0, 0);
    setenv(PREDECESSOR_VARIABLE, xasprintf("%d", fd), 1);
    unsetenv("NOTIFY_SOCKET");
    if (message_send(job, json_pack("{ss si}", "op", "launched", "pid", getpid()), NULL, 0) &&
        dup2(job, fd) == fd && fcntl(fd, F_SETFD, 0) == 0)
        execv(path, config->arguments);
    report_failure(job, path);
    _exit(EXIT_FAILURE);
}

static void launch(int program, int job)
{
    if (!fork_for(HELPER_PROGRAM, job, program))
        return;
    if (program < 0)
        program = open_helper();
    if (program >= 0 && dup2(job, STDIN_FILENO) >= 0)
        fexecve(program, (char *[]){HELPER_PROGRAM, NULL}, environ);
    report_failure(job, PKGLIBEXECDIR "/" HELPER_PROGRAM);
    _exit(EXIT_FAILURE);
}

int launcher_run(int supervisor, const struct service_user *user, const struct config *config)
{
    /* Held open, so that after an upgrade this daemon still runs the helper of its own release. */
    int program = open_helper();
    struct message_reader reader = {0};
    struct message message;
    sigset_t all;

    /* A signal to the whole group is for the supervisor, which ends this process in its turn. */
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    /* The supervisor takes the same steps, and reports the one that fails. */
    if (!service_become(user, NULL) || (config->confined && !confine(ROLE_LAUNCHER, NULL)))
        return EXIT_FAILURE;
    signal(SIGCHLD, SIG_IGN); /* nobody waits for a helper: its socket tells of its end */
    while (message_read(supervisor, &reader, &message, NULL) == MESSAGE_READY) {
        bool whole = message.fd_count == 1 && message.fds[0] >= 0;

        if (whole && strcmp(message_text(message.json, "op"), "restart") == 0)
            launch_daemon(config, message.fds[0]);
        else if (whole)
            launch(program, message.fds[0]);
        message_free(&message);
    }
    return EXIT_SUCCESS;
}
