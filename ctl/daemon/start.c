/* Starts a daemon for a run that finds none. */
#include "ctl/daemon/client.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/control/message.h"
#include "common/control/socket.h"

/* What an on-demand daemon prints, for want of a terminal. */
#define ON_DEMAND_OUTPUT "on-demand.txt"

enum { HOLD_ATTEMPTS = 20, HELD_FD = 3 };

/* The egressd that was installed or built with this program. */
static char *find_egressd(void)
{
    char *self = realpath("/proc/self/exe", NULL), *slash = self ? strrchr(self, '/') : NULL;
    char *path = slash ? xasprintf("%.*s/egressd", (int)(slash - self), self) : NULL;

    free(self);
    if (path && access(path, X_OK) == 0)
        return path;
    free(path);
    return xstrdup("egressd");
}

/* Leaves the caller's session, signals, descriptors and variables behind. */
static _Noreturn void become_daemon(const struct state *state, int held)
{
    const char *libraries = getenv("LD_LIBRARY_PATH");
    char *program = find_egressd();
    char *arguments[] = {program, "--state", state->path, "--on-demand", "3", NULL};
    char *environment[] = {"PATH=/usr/local/bin:/usr/bin:/bin",
                           libraries ? xasprintf("LD_LIBRARY_PATH=%s", libraries) : NULL, NULL};
    int output =
        state_open_file(state, ON_DEMAND_OUTPUT, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND, NULL);
    int null = open("/dev/null", O_RDWR);
    struct diag diag;
    sigset_t none;

    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setsid();
    dup2(null, STDIN_FILENO);
    dup2(null, STDOUT_FILENO);
    dup2(output >= 0 ? output : null, STDERR_FILENO);
    dup2(held, HELD_FD);
    fcntl(HELD_FD, F_SETFD, 0);
    closefrom(HELD_FD + 1);
    if (chdir("/") == 0)
        execvpe(program, arguments, environment);
    diag_errno(&diag, "cannot start %s", program);
    message_send(HELD_FD, message_error("%s", diag.text), NULL, 0);
    _exit(1);
}

/* The new daemon takes the other end of the socket for its first control connection, so nothing
 * has to watch for it to come up. If another daemon wins the directory, it just closes that. */
static int start_daemon(const struct state *state, struct diag *diag)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0) {
        diag_errno(diag, "cannot start a daemon");
        return -1;
    }

    pid_t child = fork();

    if (child == 0) {
        if (fork() == 0)
            become_daemon(state, pair[1]);
        _exit(0);
    }
    if (child < 0) {
        diag_errno(diag, "cannot start a daemon");
        close(pair[0]);
    }
    close(pair[1]);
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
    return child < 0 ? -1 : pair[0];
}

int daemon_hold(const struct state *state, struct diag *diag)
{
    for (int attempt = 0; attempt < HOLD_ATTEMPTS; attempt++) {
        int connection = control_connect(state, diag);

        if (connection < 0 && errno == ENOENT)
            connection = start_daemon(state, diag);
        if (connection < 0)
            return -1;

        json_t *reply = daemon_call(connection, json_pack("{ss}", "op", "hold"), NULL, 0, diag);
        bool went_away = errno == ECONNRESET;

        if (reply) {
            json_decref(reply);
            return connection;
        }
        close(connection);
        if (!went_away)
            return -1;
    }
    diag_set(diag, "the daemon keeps ending as it starts; see %s/" ON_DEMAND_OUTPUT, state->path);
    return -1;
}
