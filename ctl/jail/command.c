#include "ctl/jail/command.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "ctl/jail/channel.h"
#include "ctl/cli/output.h"

/* From SIGTERM to SIGKILL, when the time is over. */
enum { GRACE_MS = 2000 };

struct job {
    pid_t command;
    int intercom;
    int terminal;        /* or -1 */
    int64_t deadline_ms; /* or -1 */
    bool stop_told;      /* once until the next signal, so that the intercom never fills up */
    bool timed_out, ended;
    int status;
};

int job_exit_status(int wait_status)
{
    return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status)
                                  : EXIT_SIGNAL_BASE + WTERMSIG(wait_status);
}

static bool is_on_path(const char *name)
{
    bool found = false;

    for (struct slice rest = slice_of(getenv("PATH")); !found && rest.length;) {
        struct slice folder = slice_split(&rest, ':');
        char *path = xasprintf("%.*s/%s", SLICE_ARGS(folder), name);

        found = access(path, F_OK) == 0;
        free(path);
    }
    return found;
}

/* A folder on PATH that this user cannot search gives EACCES, whether or not the program is there.
 */
static int explain_failure(const char *program, int error)
{
    if (!strchr(program, '/') && !is_on_path(program))
        return fail(EXIT_NOT_FOUND, "%s: command not found", program);
    return fail(error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE, "cannot run %s: %s",
                program, strerror(error));
}

/* As a shell does, it gives the command a process group, so that the terminal can suspend it. */
static int execute(const struct job *job, char **command, const sigset_t *callers_mask)
{
    setpgid(0, 0);
    if (job->terminal >= 0)
        tcsetpgrp(job->terminal, getpgrp());
    close(job->intercom);
    sigprocmask(SIG_SETMASK, callers_mask, NULL);
    execvp(command[0], command);
    return explain_failure(command[0], errno);
}

static void tell(const struct job *job, const char *op)
{
    intercom_send(job->intercom, json_pack("{ss}", "op", op), NULL, 0);
}

static void end(struct job *job, int status)
{
    job->ended = true;
    job->status = job->timed_out ? EXIT_TIMED_OUT : status;
}

/* Orphans come to this process too. */
static void reap(struct job *job, int signals)
{
    struct signalfd_siginfo ignored;
    int status;

    if (read(signals, &ignored, sizeof ignored) < 0)
        return;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0;) {
        if (child != job->command)
            continue;
        if (!WIFSTOPPED(status)) {
            end(job, job_exit_status(status));
        } else if (!job->stop_told) {
            job->stop_told = true;
            tell(job, "stopped");
        }
    }
}

static void pass_signal(struct job *job)
{
    struct message message;
    int number = 0, group = 0;

    if (!intercom_receive(job->intercom, &message)) {
        end(job, EXIT_SIGNAL_BASE + SIGKILL);
        return;
    }
    job->stop_told = false;
    json_unpack(message.json, "{sisb}", "number", &number, "group", &group);
    if (!group || kill(-job->command, number) != 0)
        kill(job->command, number);
    message_free(&message);
}

static void time_out(struct job *job)
{
    if (job->timed_out) {
        end(job, EXIT_TIMED_OUT);
        return;
    }
    job->timed_out = true;
    job->deadline_ms = clock_steady_ms() + GRACE_MS;
    kill(-1, SIGTERM);
    kill(-1, SIGCONT);
    tell(job, "timed-out");
}

/* As poll() takes it. */
static int time_left(const struct job *job)
{
    int64_t left = job->deadline_ms - clock_steady_ms();

    if (job->deadline_ms < 0)
        return -1;
    return left < 0 ? 0 : left > INT_MAX ? INT_MAX : (int)left;
}

static void attend(struct job *job, int signals)
{
    struct pollfd fds[] = {{signals, POLLIN, 0}, {job->intercom, POLLIN, 0}};

    while (!job->ended) {
        if (poll(fds, COUNT_OF(fds), time_left(job)) < 0)
            continue;
        if (fds[1].revents)
            pass_signal(job);
        if (fds[0].revents)
            reap(job, signals);
        if (!job->ended && time_left(job) == 0)
            time_out(job);
    }
}

int job_run(const struct setup *setup, int intercom)
{
    struct job job = {
        .intercom = intercom,
        .terminal = open("/dev/tty", O_RDWR | O_CLOEXEC),
        .deadline_ms = setup->duration_ms < 0 ? -1 : clock_steady_ms() + setup->duration_ms,
    };
    sigset_t all, children, callers_mask;
    int signals;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &callers_mask);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    signals = signalfd(-1, &children, SFD_CLOEXEC);
    if (signals < 0 || (job.command = fork()) < 0)
        return fail(EXIT_NO_JAIL, "cannot start the command: %s", strerror(errno));
    if (job.command == 0)
        _exit(execute(&job, setup->command, &callers_mask));
    /* So that the other end of a pipe sees when the command closes it. */
    close_range(STDIN_FILENO, STDERR_FILENO, 0);
    attend(&job, signals);
    return job.status;
}
