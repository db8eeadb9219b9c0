/* egressctl connect */
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/store/file.h"
#include "common/text.h"
#include "ctl/cli/output.h"
#include "ctl/client_setup/commands.h"
#include "ctl/client_setup/proxy_access.h"

enum { ANSWER_MAX_BYTES = 16 << 10, CHUNK_BYTES = 64 << 10 };

static bool access_from_state(struct invocation *invocation, struct sandbox_spec *spec,
                              struct proxy_access *proxy, struct diag *diag)
{
    struct state *state = &invocation->state;
    struct endpoint bound;
    bool open;

    /* If our daemon is not there, whatever has its port must not be taken for it. */
    return state_open(state, invocation->state_path, diag) &&
           sandbox_load(state, invocation->sandbox, spec, diag) &&
           access_for_sandbox(state, spec, proxy, &bound, &open, diag) &&
           (open || diag_set(diag, "no daemon serves the sandbox %s of %s; start egressd",
                             spec->name, state->path));
}

static int dial(const struct proxy_access *proxy, struct diag *diag)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    char port[8], text[AUTHORITY_TEXT_SIZE];
    struct addrinfo *addresses;
    int fd = -1, on = 1;

    snprintf(port, sizeof port, "%u", proxy->port);
    int error = getaddrinfo(proxy->host.text, port, &hints, &addresses);
    if (error) {
        diag_set(diag, "cannot find the proxy %s: %s", proxy->host.text, gai_strerror(error));
        return -1;
    }
    for (const struct addrinfo *at = addresses; at && fd < 0; at = at->ai_next) {
        fd = socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (fd >= 0 && connect(fd, at->ai_addr, at->ai_addrlen) == 0 &&
            setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0)
            break;
        diag_errno(diag, "cannot reach the proxy at %s",
                   authority_format(&proxy->host, proxy->port, text));
        file_close(fd);
        fd = -1;
    }
    freeaddrinfo(addresses);
    return fd;
}

static bool send_request(int fd, const struct proxy_access *proxy, const char *target,
                         struct diag *diag)
{
    struct buffer request = {0};

    /* What speaks through us may not be HTTP, and could not show a denial inside the tunnel. */
    buffer_printf(&request, "CONNECT %s HTTP/1.1\r\nHost: %s\r\nEgress-Deny-At: connect\r\n",
                  target, target);
    if (proxy->token) {
        char *credentials = xasprintf("%s:%s", proxy->user, proxy->token);

        buffer_append(&request, SLICE("Proxy-Authorization: Basic "));
        text_base64(&request, slice_of(credentials));
        buffer_append(&request, SLICE("\r\n"));
        free(credentials);
    }
    buffer_append(&request, SLICE("\r\n"));

    bool ok = file_write_fd(fd, buffer_slice(&request)) || diag_errno(diag, "the proxy hung up");
    buffer_free(&request);
    return ok;
}

/* A byte at a time, so as to take nothing of what follows. */
static bool read_through(int fd, const char *ending, struct buffer *out)
{
    for (char c; buffer_length(out) < ANSWER_MAX_BYTES && read(fd, &c, 1) == 1;) {
        buffer_append_byte(out, c);

        size_t length = buffer_length(out);
        if (length >= strlen(ending) && !strcmp(buffer_text(out) + length - strlen(ending), ending))
            return true;
    }
    return false;
}

/* The body of a refusal is one line of JSON. */
static bool explain_refusal(int fd, struct slice status_line, struct diag *diag)
{
    struct buffer body = {0};

    shutdown(fd, SHUT_WR);
    read_through(fd, "\n", &body);

    json_t *refusal = json_loads(buffer_text(&body), 0, NULL);
    const char *error = json_string_value(json_object_get(refusal, "error"));
    const char *fix = json_string_value(json_object_get(refusal, "fix"));
    if (!error)
        diag_set(diag, "the proxy answered: %.*s", SLICE_ARGS(status_line));
    else if (fix && *fix)
        diag_set(diag, "%s\nTo allow it: %s", error, fix);
    else
        diag_set(diag, "%s", error);
    json_decref(refusal);
    buffer_free(&body);
    return false;
}

static bool read_answer(int fd, struct diag *diag)
{
    struct buffer head = {0};
    bool ok = read_through(fd, "\r\n\r\n", &head) ||
              diag_set(diag, "the proxy gave no answer; see `egressctl log`");

    if (ok) {
        struct slice rest = buffer_slice(&head);
        struct slice line = slice_trim(slice_split(&rest, '\n'));

        ok = slice_starts_with(slice_skip(line, strlen("HTTP/1.1")), SLICE(" 200")) ||
             explain_refusal(fd, line, diag);
    }
    buffer_free(&head);
    return ok;
}

/* One direction of the tunnel. Each has a thread, so that neither waits for the other, and the
 * standard streams, which other processes may share, need not be made non-blocking. */
struct pump {
    int from, to;
    int read_error, write_error;
    char chunk[CHUNK_BYTES];
};

static void pump_write(struct pump *pump, struct slice bytes)
{
    struct pollfd writable = {pump->to, POLLOUT, 0};

    while (bytes.length && !pump->write_error) {
        ssize_t written = write(pump->to, bytes.data, bytes.length);

        if (written >= 0)
            bytes = slice_skip(bytes, (size_t)written);
        else if (errno == EAGAIN || errno == EINTR)
            poll(&writable, 1, -1);
        else
            pump->write_error = errno;
    }
}

/* Until its source ends, or its destination hangs up. */
static void *pump_run(void *argument)
{
    struct pump *pump = argument;
    struct pollfd ends[] = {{pump->from, POLLIN, 0}, {pump->to, 0, 0}};

    while (!pump->read_error && !pump->write_error) {
        if (poll(ends, COUNT_OF(ends), -1) > 0 && ends[1].revents) {
            pump->write_error = EPIPE;
            break;
        }

        ssize_t length = read(pump->from, pump->chunk, CHUNK_BYTES);
        if (length == 0)
            break;
        if (length > 0)
            pump_write(pump, (struct slice){pump->chunk, (size_t)length});
        else if (errno != EAGAIN && errno != EINTR)
            pump->read_error = errno;
    }
    shutdown(pump->to, SHUT_WR);
    return NULL;
}

/* Gives the reader of standard output its end of file, and leaves the number in use. */
static void end_output(void)
{
    int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);

    if (nowhere >= 0) {
        dup2(nowhere, STDOUT_FILENO);
        close(nowhere);
    }
}

static bool relay(int fd, const char *target, struct diag *diag)
{
    static struct pump up = {.from = STDIN_FILENO}, down = {.to = STDOUT_FILENO};
    pthread_t thread;

    up.to = down.from = fd;
    errno = pthread_create(&thread, NULL, pump_run, &up);
    if (errno)
        return diag_errno(diag, "cannot start a thread");
    pump_run(&down);
    end_output();

    /* The host has finished sending, but may still be listening. A person would not wait. */
    if (down.read_error || down.write_error || isatty(STDIN_FILENO))
        shutdown(fd, SHUT_RDWR);
    pthread_join(thread, NULL);

    if (down.read_error || (up.write_error && up.write_error != EPIPE))
        return diag_set(diag, "the connection to %s was cut; `egressctl log` may tell why", target);
    errno = up.read_error;
    if (errno)
        return diag_errno(diag, "cannot read standard input");
    errno = down.write_error;
    return !errno || errno == EPIPE || diag_errno(diag, "cannot write to standard output");
}

int run_connect(struct invocation *invocation)
{
    const char *url = getenv(PROXY_VARIABLE);
    char target[AUTHORITY_TEXT_SIZE];
    struct buffer storage = {0};
    struct sandbox_spec spec;
    struct proxy_access proxy;
    struct diag diag;
    struct host host;
    uint16_t port;
    bool ok;

    if (!host_parse(slice_of(invocation->operands[0]), &host, &diag))
        return fail_with(EXIT_USAGE, &diag);
    if (!port_parse(slice_of(invocation->operands[1]), &port))
        return fail(EXIT_USAGE, "'%s' is no port; give a number from 1 to 65535",
                    invocation->operands[1]);
    authority_format(&host, port, target);
    signal(SIGPIPE, SIG_IGN);

    if (url && *url && !invocation->sandbox_given && !invocation->state_path)
        ok = access_from_url(url, &proxy, &storage, &diag) || diag_prefix(&diag, PROXY_VARIABLE);
    else
        ok = access_from_state(invocation, &spec, &proxy, &diag);

    int fd = ok ? dial(&proxy, &diag) : -1;
    ok = fd >= 0 && send_request(fd, &proxy, target, &diag) && read_answer(fd, &diag) &&
         relay(fd, target, &diag);
    file_close(fd);
    buffer_free(&storage);
    return ok ? EXIT_DONE : fail_with(EXIT_REFUSED, &diag);
}
