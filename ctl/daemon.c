#include "ctl/daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/control.h"
#include "common/document.h"
#include "common/file.h"
#include "common/message.h"

/* What an on-demand daemon prints, for want of a terminal. */
#define ON_DEMAND_OUTPUT "on-demand.txt"

enum { REPLY_SECONDS = 60, ASK_ATTEMPTS = 3, HOLD_ATTEMPTS = 20, HELD_FD = 3 };

static bool is_absent(int error)
{
    return error == ENOENT || error == ECONNREFUSED;
}

bool daemon_runs(const struct state *state)
{
    int connection = control_connect(state, NULL);

    return connection >= 0 && close(connection) == 0;
}

json_t *daemon_call(int connection, json_t *request, const int *fds, size_t fd_count,
                    struct diag *diag)
{
    struct timeval patience = {.tv_sec = REPLY_SECONDS};
    struct message_reader reader = {0};
    struct message reply = {0};
    json_t *result = NULL;
    int error = EPROTO;

    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
    /* A daemon that has hung up may have said why first. */
    if (!message_send(connection, must(request), fds, fd_count) && errno != EPIPE &&
        errno != ECONNRESET) {
        diag_errno(diag, "cannot write to the daemon");
        goto done;
    }
    switch (message_read(connection, &reader, &reply, diag)) {
    case MESSAGE_READY:
        if (!json_object_get(reply.json, "error")) {
            result = json_incref(reply.json);
            break;
        }
        diag_set(diag, "%s", message_text(reply.json, "error"));
        if (json_is_true(json_object_get(reply.json, "again")))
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
    message_free(&reply);
    message_reader_free(&reader);
    json_decref(request);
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
        error = is_absent(errno) ? ENOENT : errno;
        file_close(connection);
    }
    json_decref(request);
    errno = error;
    return reply;
}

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

        if (connection < 0 && is_absent(errno))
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

/* The daemon's reply if one runs, which sets `*live`; else the directory's settings. */
static json_t *ask_or_read(const struct state *state, json_t *request, bool *live,
                           struct diag *diag)
{
    json_t *json = daemon_ask(state, request, diag);

    *live = json != NULL;
    if (json || errno != ENOENT)
        return json;
    json = document_load(state, SETTINGS_FILE, diag);
    if (!json && errno == ENOENT)
        json = json_object();
    if (json && !json_object_get(json, "listen"))
        json_object_set_new(json, "listen", json_string(DEFAULT_LISTEN));
    return json;
}

bool daemon_proxy_address(const struct state *state, const struct sandbox_spec *spec,
                          struct endpoint *address, bool *open, struct diag *diag)
{
    json_t *json =
        ask_or_read(state, json_pack("{ssss}", "op", "ports", "sandbox", spec->name), open, diag);
    struct ports ports = {0};
    bool read = json && document_each(json, "listen", ports_add_text, &ports, diag);
    bool is_default = sandbox_is_default(spec->name);

    json_decref(json);
    if (!read)
        return false;
    if (!ports.count || (!*open && !is_default)) {
        *open = false;
        ports = spec->ports[PORT_PROXY];
    }
    if (!ports.count && is_default)
        ports_add_text(&ports, DEFAULT_LISTEN, NULL);
    if (!ports.count)
        return diag_set(diag, "the sandbox %s has no proxy port on this machine", spec->name);
    *address = ports.at[0];
    return true;
}

static bool add_listener(void *daemon_facts, const char *text, struct diag *diag)
{
    struct daemon_facts *facts = daemon_facts;

    facts->listeners =
        xreallocarray(facts->listeners, facts->listener_count + 1, sizeof(*facts->listeners));
    return endpoint_parse(slice_of(text), 0, &facts->listeners[facts->listener_count++], diag);
}

static bool add_ports(const json_t *json, struct daemon_facts *facts, struct diag *diag)
{
    for (size_t kind = 0; kind < PORT_KINDS; kind++)
        if (!document_each(json, port_kind_names[kind], add_listener, facts, diag))
            return false;
    return true;
}

static bool foresee_listeners(const struct state *state, const json_t *settings,
                              struct daemon_facts *facts, struct diag *diag)
{
    struct sandbox_list list;
    struct sandbox_spec spec;

    if (!add_ports(settings, facts, diag) ||
        !document_each(settings, "metrics", add_listener, facts, diag) ||
        !sandbox_list(state, &list, diag))
        return false;
    for (size_t i = 0; i < list.count; i++) {
        json_t *json =
            sandbox_load(state, list.names[i], &spec, NULL) ? sandbox_to_json(&spec) : NULL;

        add_ports(json, facts, NULL);
        json_decref(json);
    }
    sandbox_list_free(&list);
    return true;
}

bool daemon_learn(const struct state *state, struct daemon_facts *facts, struct diag *diag)
{
    const char *synthetic = DEFAULT_SYNTHETIC;
    bool live;
    json_t *json = ask_or_read(state, json_pack("{ss}", "op", "machine"), &live, diag);

    *facts = (struct daemon_facts){0};

    bool learnt = json && document_text(json, "synthetic", &synthetic, diag) &&
                  cidr_parse(slice_of(synthetic), &facts->synthetic, diag) &&
                  (live ? document_each(json, "listeners", add_listener, facts, diag)
                        : foresee_listeners(state, json, facts, diag));

    json_decref(json);
    if (!learnt) {
        free(facts->listeners);
        *facts = (struct daemon_facts){0};
    }
    return learnt;
}

char *daemon_policy_file(const struct state *state, const char *sandbox)
{
    bool live;
    json_t *json = sandbox_is_default(sandbox)
                       ? ask_or_read(state, json_pack("{ss}", "op", "machine"), &live, NULL)
                       : NULL;
    const char *named = message_text(json, "policy_file");
    char *path = !*named         ? NULL
                 : *named == '/' ? xstrdup(named)
                                 : xasprintf("%s/%s", state->path, named);

    json_decref(json);
    return path;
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
