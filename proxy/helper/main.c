/* egressd-helper: does one job for the supervisor, and exits. Standard input is a socket, which
 * brings the request and takes the reply. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "proxy/helper/http_post.h"
#include "proxy/helper/run_command.h"

enum { EXIT_USAGE = 2 };

/* Each returns the reply. */
static const struct {
    const char *name;
    json_t *(*run)(const struct message *request);
} operations[] = {
    {"post", http_post},
    {"command", run_command},
};

static json_t *run(const struct message *request)
{
    for (size_t i = 0; i < COUNT_OF(operations); i++)
        if (strcmp(operations[i].name, message_text(request->json, "op")) == 0)
            return operations[i].run(request);
    return message_error("egressd-helper is of another release than egressd");
}

/* The supervisor cancels a job by closing the socket. SIGIO then ends this process and any that it
 * has started, whatever they are waiting for. False if the job is cancelled already. */
static bool end_on_hangup(void)
{
    struct pollfd hangup = {.fd = STDIN_FILENO, .events = POLLIN};

    signal(SIGIO, SIG_DFL);
    return setpgid(0, 0) == 0 && fcntl(STDIN_FILENO, F_SETOWN, -getpid()) == 0 &&
           fcntl(STDIN_FILENO, F_SETFL, O_ASYNC) == 0 && poll(&hangup, 1, 0) == 0;
}

int main(void)
{
    struct message_reader reader = {0};
    struct message request;

    /* A request holds secrets, so the user's other processes are kept out of this one's memory. */
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
    prctl(PR_SET_NAME, "egressd-helper", 0, 0, 0);
    if (message_read(STDIN_FILENO, &reader, &request, NULL) != MESSAGE_READY) {
        fputs("egressd-helper: got no request; only egressd runs this program\n", stderr);
        return EXIT_USAGE;
    }

    json_t *reply = end_on_hangup() ? run(&request) : NULL;
    bool sent =
        reply && fcntl(STDIN_FILENO, F_SETFL, 0) == 0 && message_send(STDIN_FILENO, reply, NULL, 0);

    json_decref(reply);
    message_free(&request);
    return sent ? EXIT_SUCCESS : EXIT_FAILURE;
}
