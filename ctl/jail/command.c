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
#include "ctl/cli/output.h"
#include "ctl/jail/channel.h"
#include "ctl/jail/program_finder.h"

/* From SIGTERM to SIGKILL, when the time is over. */
enum { GRACE_MS = 2000 };

struct running_command {
    pid_t command;
    int channel;
    int terminal;        /* or -1 */
    int64_t deadline_ms; /* or -1 */
    bool stop_told;      /* once until the next signal, so that the channel never fills up */
    bool timed_out, ended;
    int status;
};

int command_exit_status(int wait_status)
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

static void do_nothing(int number)
{
    (void)number;
}

/* As a shell does, it gives the command a process group, so that the terminal can suspend it. Not
 * before it has started, though: after vfork() that would stop the first process too. */
static int execute(const struct running_command *running, char **command,
                   const sigset_t *callers_mask)
{
    sigset_t own_mask;

    if (signal(SIGTSTP, do_nothing) == SIG_IGN)
        signal(SIGTSTP, SIG_IGN);
    setpgid(0, 0);
    if (running->terminal >= 0)
        tcsetpgrp(running->terminal, getpgrp());
    close(running->channel);
    sigprocmask(SIG_SETMASK, callers_mask, &own_mask);
    execvp(command[0], command);

    int error = errno;

    /* After vfork(), a death inside malloc() would leave the first process its heap locked. */
    sigprocmask(SIG_SETMASK, &own_mask, NULL);
    return explain_failure(command[0], error);
}

/* fork() adds a twentieth to a short run. But a deadline must hold even if the start hangs. */
static pid_t start(const struct running_command *running, char **command,
                   const sigset_t *callers_mask)
{
    /* NOLINTBEGIN(clang-analyzer-*fork): this process has one thread, which waits */
    pid_t child = running->deadline_ms < 0 ? vfork() : fork();

    if (child == 0)
        _exit(execute(running, command, callers_mask));
    /* NOLINTEND(clang-analyzer-*fork) */
    return child;
}

static void tell(const struct running_command *running, const char *op)
{
    jail_channel_send(running->channel, json_pack("{ss}", "op", op), NULL, 0);
}

static void end(struct running_command *running, int status)
{
    running->ended = true;
    running->status = running->timed_out ? EXIT_TIMED_OUT : status;
}

/* Orphans come to this process too. */
static void reap(struct running_command *running, int signals)
{
    struct signalfd_siginfo ignored;
    int status;

    if (read(signals, &ignored, sizeof ignored) < 0)
        return;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0;) {
        if (child != running->command)
            continue;
        if (!WIFSTOPPED(status)) {
            end(running, command_exit_status(status));
        } else if (!running->stop_told) {
            running->stop_told = true;
            tell(running, "stopped");
        }
    }
}

static void time_out(struct running_command *running)
{
    if (running->timed_out) {
        end(running, EXIT_TIMED_OUT);
        return;
    }
    running->timed_out = true;
    running->deadline_ms = clock_steady_ms() + GRACE_MS;
    kill(-1, SIGTERM);
    kill(-1, SIGCONT);
    tell(running, "timed-out");
}

static void pass_signal(struct running_command *running)
{
    struct message message;
    int number = 0, group = 0;

    if (!jail_channel_receive(running->channel, &message)) {
        end(running, EXIT_SIGNAL_BASE + SIGKILL);
        return;
    }
    running->stop_told = false;
    json_unpack(message.json, "{sisb}", "number", &number, "group", &group);
    if (jail_channel_says(&message, "end")) {
        if (!running->timed_out)
            time_out(running);
    } else if (!group || kill(-running->command, number) != 0) {
        kill(running->command, number);
    }
    message_free(&message);
}

/* As poll() takes it. */
static int time_left(const struct running_command *running)
{
    int64_t left = running->deadline_ms - clock_steady_ms();

    if (running->deadline_ms < 0)
        return -1;
    return left < 0 ? 0 : left > INT_MAX ? INT_MAX : (int)left;
}

static void attend(struct running_command *running, int signals, int programs)
{
    struct pollfd fds[] = {{signals, POLLIN, 0}, {running->channel, POLLIN, 0}, {0}};
    struct program_finder finder;

    program_finder_open(&finder, programs);
    while (!running->ended) {
        int retry_ms = program_finder_prepare(&finder, &fds[2]);

        if (poll(fds, COUNT_OF(fds), retry_ms < 0 ? time_left(running) : retry_ms) < 0)
            continue;
        program_finder_attend(&finder, fds[2].revents);
        if (fds[1].revents)
            pass_signal(running);
        if (fds[0].revents)
            reap(running, signals);
        if (!running->ended && time_left(running) == 0)
            time_out(running);
    }
    program_finder_close(&finder);
}

/* The kernel would end them too, but then takes the namespaces apart before it tells anyone. */
static void end_the_rest(const struct running_command *running)
{
    while (kill(-1, SIGKILL) == 0 && waitpid(-1, NULL, __WALL) > 0)
        while (waitpid(-1, NULL, __WALL | WNOHANG) > 0)
            continue;
    if (kill(-1, 0) != 0 && errno == ESRCH)
        jail_channel_send(running->channel,
                          json_pack("{sssi}", "op", "ended", "status", running->status), NULL, 0);
}

int command_run_in_jail(const struct run_options *options, int channel, int programs)
{
    struct running_command running = {
        .channel = channel,
        .terminal = open("/dev/tty", O_RDWR | O_CLOEXEC),
        .deadline_ms = options->duration_ms < 0 ? -1 : clock_steady_ms() + options->duration_ms,
    };
    sigset_t all, children, callers_mask;
    int signals;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &callers_mask);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    signals = signalfd(-1, &children, SFD_CLOEXEC);
    if (signals < 0 || (running.command = start(&running, options->command, &callers_mask)) < 0)
        return fail(EXIT_NO_JAIL, "cannot start the command: %s", strerror(errno));
    /* So that the other end of a pipe sees when the command closes it. */
    close_range(STDIN_FILENO, STDERR_FILENO, 0);
    attend(&running, signals, programs);
    end_the_rest(&running);
    return running.status;
}
