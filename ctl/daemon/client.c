#include "ctl/daemon/client.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/control/message.h"
#include "common/control/socket.h"
#include "common/store/file.h"

enum { REPLY_SECONDS = 60, ASK_ATTEMPTS = 3 };

/* The kernel's word comes first: it lasts through `sudo su -`, and no variable changes it. */
const char *daemon_client_login(void)
{
    static char *login;
    struct buffer text = {0};
    uint64_t uid;

    if (!login && file_read(AT_FDCWD, "/proc/self/loginuid", sizeof("4294967295"), &text, NULL) &&
        slice_to_number(buffer_slice(&text), &uid) && uid < UINT32_MAX)
        login = control_user_name((uid_t)uid);
    buffer_free(&text);
    return login ? login : getenv("SUDO_USER") ? getenv("SUDO_USER") : getenv("DOAS_USER");
}

bool daemon_runs(const struct state *state)
{
    int connection = control_connect(state, NULL);

    return connection >= 0 && close(connection) == 0;
}

bool daemon_exchange(int connection, json_t *request, const int *fds, size_t fd_count,
                     struct message *reply, struct diag *diag)
{
    struct timeval patience = {.tv_sec = REPLY_SECONDS};
    struct message_reader reader = {0};
    bool ok = false;
    int error = EPROTO;

    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
    if (daemon_client_login())
        json_object_set_new(request, "login", message_string(daemon_client_login()));
    /* A daemon that has hung up may have said why first. */
    if (!message_send(connection, must(request), fds, fd_count) && errno != EPIPE &&
        errno != ECONNRESET) {
        diag_errno(diag, "cannot write to the daemon");
        goto done;
    }
    switch (message_read(connection, &reader, reply, diag)) {
    case MESSAGE_READY:
        ok = !json_object_get(reply->json, "error");
        if (ok)
            break;
        diag_refuse(diag, error_code_from_name(message_text(reply->json, "code")), "%s",
                    message_text(reply->json, "error"));
        if (json_is_true(json_object_get(reply->json, "again")))
            error = ECONNRESET;
        break;
    case MESSAGE_PARTIAL:
        diag_set(diag, "the daemon did not answer within %d seconds", REPLY_SECONDS);
        break;
    case MESSAGE_CLOSED:
        diag_set(diag, "the daemon ended before it answered");
        error = ECONNRESET;
        break;
    case MESSAGE_BROKEN:
        break;
    }
done:
    message_reader_free(&reader);
    json_decref(request);
    errno = error;
    return ok;
}

json_t *daemon_call(int connection, json_t *request, const int *fds, size_t fd_count,
                    struct diag *diag)
{
    struct message reply = {0};
    json_t *result = daemon_exchange(connection, request, fds, fd_count, &reply, diag)
                         ? json_incref(reply.json)
                         : NULL;
    int error = errno;

    message_free(&reply);
    errno = error;
    return result;
}

json_t *daemon_ask(const struct state *state, json_t *request, struct diag *diag)
{
    json_t *reply = NULL;
    int error = ECONNRESET;

    for (int attempt = 0; attempt < ASK_ATTEMPTS && !reply && error == ECONNRESET; attempt++) {
        int connection = control_connect(state, diag);

        if (connection >= 0)
            reply = daemon_call(connection, json_incref(request), NULL, 0, diag);
        error = errno;
        file_close(connection);
    }
    json_decref(request);
    errno = error;
    return reply;
}

char *daemon_absence(const struct state *state)
{
    /* Other users cannot look into the system's directory, so they are told that it is there. */
    bool system = strcmp(state->path, STATE_SYSTEM_PATH) != 0 &&
                  (access(STATE_SYSTEM_PATH "/" CONTROL_SOCKET, F_OK) == 0 ||
                   (errno == EACCES && access(STATE_SYSTEM_PATH, F_OK) == 0));

    return xasprintf("no daemon is running on %s%s", state->path,
                     system ? " (for the system's daemon, use: sudo egressctl "
                              "--state " STATE_SYSTEM_PATH ")"
                            : "");
}
