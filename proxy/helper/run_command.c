#include "proxy/helper/run_command.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pwd.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"

enum { OUTPUT_MAX = 64 * 1024, READ_SIZE = 4096, EXIT_CHECK_MS = 10, EXIT_NOT_FOUND = 127 };

static _Noreturn void become_shell(const char *command, int output)
{
    const struct passwd *user = getpwuid(geteuid());
    int null = open("/dev/null", O_RDONLY | O_CLOEXEC);

    /* A daemon that was started on demand has none, and one that changed its user has root's. */
    if (user && access(getenv("HOME") ? getenv("HOME") : "", X_OK) != 0)
        setenv("HOME", user->pw_dir, 1);
    signal(SIGPIPE, SIG_DFL);
    /* The daemon's own folder may be one that a sandbox can write to. */
    if (null >= 0 && dup2(null, STDIN_FILENO) >= 0 && dup2(output, STDOUT_FILENO) >= 0 &&
        chdir("/") == 0) {
        closefrom(STDERR_FILENO + 1);
        execl("/bin/sh", "sh", "-c", command, (char *)NULL);
    }
    _exit(EXIT_NOT_FOUND);
}

/* Reads what is there. False at the end. */
static bool drain(int fd, struct buffer *output)
{
    ssize_t size = 1;

    while (buffer_length(output) <= OUTPUT_MAX &&
           (size = read(fd, buffer_reserve(output, READ_SIZE), READ_SIZE)) > 0)
        buffer_commit(output, (size_t)size);
    return size != 0;
}

static json_t *judge_exit(int status)
{
    if (WIFSIGNALED(status))
        return message_error("its command was ended by signal %d", WTERMSIG(status));
    if (WEXITSTATUS(status) == EXIT_NOT_FOUND)
        return message_error("its command exited with status %d, as when a program is not on the "
                             "daemon's PATH; name the program by its full path",
                             EXIT_NOT_FOUND);
    if (WEXITSTATUS(status) != 0)
        return message_error("its command exited with status %d; what it said is on egressd's "
                             "standard error",
                             WEXITSTATUS(status));
    return json_object();
}

/* The exit counts, not the end of the output, which an agent that it starts may keep open. */
static json_t *await(pid_t shell, int fd, int64_t timeout_ms, struct buffer *output)
{
    struct pollfd readable = {.fd = fd, .events = POLLIN};
    char text[DURATION_TEXT_SIZE];
    int status;

    for (int64_t end_ms = clock_steady_ms() + timeout_ms; clock_steady_ms() < end_ms;) {
        bool exited = waitpid(shell, &status, WNOHANG) == shell;

        if (!drain(fd, output))
            readable.fd = -1;
        if (buffer_length(output) > OUTPUT_MAX)
            return message_error("its command printed more than %d bytes", OUTPUT_MAX);
        if (exited)
            return judge_exit(status);
        poll(&readable, 1, EXIT_CHECK_MS);
    }
    return message_error("its command did not finish in %s", duration_format(timeout_ms, text));
}

json_t *run_command(const struct message *request)
{
    struct buffer output = {0}, encoded = {0};
    int ends[2];
    pid_t shell = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;

    if (shell < 0)
        return message_error("its command could not be started: %s", strerror(errno));
    if (shell == 0)
        become_shell(message_text(request->json, "command"), ends[1]);
    close(ends[1]);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);

    json_t *reply = await(
        shell, ends[0], json_integer_value(json_object_get(request->json, "timeout_ms")), &output);

    close(ends[0]);
    if (json_object_get(reply, "error")) {
        /* Ends whatever it has started, which is in this process's group. */
        signal(SIGTERM, SIG_IGN);
        kill(0, SIGTERM);
    } else {
        text_base64(&encoded, buffer_slice(&output));
        json_object_set_new(reply, "output", json_string(buffer_text(&encoded)));
    }
    buffer_free(&output);
    buffer_free(&encoded);
    return reply;
}
