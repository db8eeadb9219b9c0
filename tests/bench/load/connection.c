#include "tests/bench/load/connection.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

static char scratch[1 << 16];
static const char zeros[1 << 16];

static bool wants_more(const struct run *run)
{
    return run->started < run->options.requests &&
           (run->options.barrier ? run->started < run->options.connections
                                 : tally_elapsed(&run->tally) < run->options.seconds);
}

int connection_dial(const struct options *options, int flags)
{
    int on = 1, fd = socket(AF_INET, SOCK_STREAM | flags, 0);

    if (fd < 0)
        return -1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (connect(fd, (const struct sockaddr *)&options->peer, sizeof options->peer) != 0 &&
        errno != EINPROGRESS) {
        close(fd);
        return -1;
    }
    return fd;
}

void connection_open(struct connection *connection, struct run *run)
{
    struct epoll_event event = {EPOLLIN | EPOLLOUT | EPOLLET, {.ptr = connection}};
    const char *host = run->options.host;

    *connection = (struct connection){.run = run, .began = tally_now(), .fd = -1};
    if (!wants_more(run))
        return;
    run->started++;
    connection->fd = connection_dial(&run->options, SOCK_NONBLOCK);
    if (connection->fd < 0) {
        tally_error(&run->tally, strerror(errno));
        return;
    }
    if (host[0] == '#')
        snprintf(connection->host, sizeof connection->host, "h%ld%s", run->dialled, host + 1);
    else
        snprintf(connection->host, sizeof connection->host, "%s", host);
    epoll_ctl(run->epoll, EPOLL_CTL_ADD, connection->fd, &event);
    run->dialled++;
    run->in_flight++;
}

static void replace(struct connection *connection, bool hold)
{
    struct run *run = connection->run;

    if (hold) {
        epoll_ctl(run->epoll, EPOLL_CTL_DEL, connection->fd, NULL);
        run->held[run->held_count++] = connection->ssl;
    } else {
        SSL_free(connection->ssl);
        close(connection->fd);
    }
    ERR_clear_error();
    run->in_flight--;
    connection_open(connection, run);
}

/* This and the steps below return whether the connection can go on at once. */
static bool fail(struct connection *connection, const char *why)
{
    tally_error(&connection->run->tally, why);
    replace(connection, false);
    return false;
}

static bool wait_or_fail(struct connection *connection, int result)
{
    int error = SSL_get_error(connection->ssl, result);
    long verdict = SSL_get_verify_result(connection->ssl);

    if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE)
        return false;
    const char *why = verdict != X509_V_OK ? X509_verify_cert_error_string(verdict)
                                           : ERR_reason_error_string(ERR_peek_error());
    return fail(connection, why ? why : "connection closed");
}

/* Returns the length of the head; 0 if it is incomplete; -1, having failed, unless it is a 200. */
static long extend_head(struct connection *connection, size_t count)
{
    char *head = connection->head, why[32];

    connection->head_length += count;
    head[connection->head_length] = '\0';
    char *end = strstr(head, "\r\n\r\n");
    if (!end && connection->head_length < sizeof connection->head - 1)
        return 0;
    int status = end && strncmp(head, "HTTP/1.", 7) == 0 ? atoi(head + 8) : 0;
    if (status != 200) {
        snprintf(why, sizeof why, "status %d", status);
        fail(connection, why);
        return -1;
    }
    end[2] = '\0';
    return end + 4 - head;
}

static size_t head_room(const struct connection *connection)
{
    return sizeof connection->head - 1 - connection->head_length;
}

static bool start_tls(struct connection *connection)
{
    connection->ssl = SSL_new(connection->run->tls);
    if (!connection->ssl)
        return fail(connection, "out of memory");
    SSL_set_fd(connection->ssl, connection->fd);
    SSL_set_tlsext_host_name(connection->ssl, connection->host);
    SSL_set1_host(connection->ssl, connection->host);
    connection->stage = SHAKING_HANDS;
    return true;
}

static bool ask_for_tunnel(struct connection *connection)
{
    int length =
        snprintf(scratch, sizeof scratch, "CONNECT %s:443 HTTP/1.1\r\nHost: %s:443\r\n\r\n",
                 connection->host, connection->host);

    connection->stage = TUNNELLING;
    if (write(connection->fd, scratch, (size_t)length) != length)
        fail(connection, "CONNECT not written");
    return false;
}

static bool await_tunnel(struct connection *connection)
{
    ssize_t count =
        read(connection->fd, connection->head + connection->head_length, head_room(connection));

    if (count < 0 && errno == EAGAIN)
        return false;
    if (count <= 0)
        return fail(connection, "closed during CONNECT");
    long length = extend_head(connection, (size_t)count);
    return length > 0 ? start_tls(connection) : length == 0;
}

static bool send_head(struct connection *connection)
{
    const struct options *options = &connection->run->options;
    char framing[48] = "";

    if (options->upload)
        snprintf(framing, sizeof framing, "Content-Length: %ld\r\n", options->upload);
    int length =
        snprintf(scratch, sizeof scratch,
                 "%s %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: load\r\nAccept: */*\r\n%s\r\n",
                 options->upload ? "POST" : "GET", options->path, connection->host, framing);
    connection->stage = options->upload ? UPLOADING : IN_HEAD;
    connection->head_length = 0;
    connection->sent = 0;
    if (SSL_write(connection->ssl, scratch, length) != length)
        return fail(connection, "request not written");
    return options->upload > 0;
}

static bool shake_hands(struct connection *connection)
{
    int result = SSL_connect(connection->ssl);

    return result == 1 ? send_head(connection) : wait_or_fail(connection, result);
}

static bool upload(struct connection *connection)
{
    long left = connection->run->options.upload - connection->sent;
    int count = SSL_write(connection->ssl, zeros,
                          left < (long)sizeof zeros ? (int)left : (int)sizeof zeros);

    if (count <= 0)
        return wait_or_fail(connection, count);
    connection->sent += count;
    connection->run->tally.bytes += count;
    if (count == left)
        connection->stage = IN_HEAD;
    return true;
}

static bool read_head(struct connection *connection)
{
    static const char name[] = "\r\ncontent-length:";
    int count = SSL_read(connection->ssl, connection->head + connection->head_length,
                         (int)head_room(connection));

    if (count <= 0)
        return wait_or_fail(connection, count);
    long length = extend_head(connection, (size_t)count);
    if (length <= 0)
        return length == 0;
    const char *field = strcasestr(connection->head, name);
    if (!field || atol(field + strlen(name)) != connection->run->options.length)
        return fail(connection, "wrong Content-Length");
    connection->received = (long)connection->head_length - length;
    connection->run->tally.bytes += connection->received;
    connection->stage = IN_BODY;
    return true;
}

static bool finish_request(struct connection *connection)
{
    struct run *run = connection->run;

    if (connection->received > run->options.length || SSL_pending(connection->ssl))
        return fail(connection, "body too long");
    if (run->options.barrier) {
        connection->stage = PARKED;
        run->parked++;
        return false;
    }
    tally_success(&run->tally, connection->began);
    if (!run->options.once && wants_more(run)) {
        if (run->options.gap_us)
            usleep((useconds_t)run->options.gap_us);
        run->started++;
        connection->began = tally_now();
        return send_head(connection);
    }
    if (!run->options.hold)
        SSL_shutdown(connection->ssl);
    replace(connection, run->options.hold);
    return false;
}

static bool read_body(struct connection *connection)
{
    struct run *run = connection->run;

    if (connection->received >= run->options.length)
        return finish_request(connection);
    int count = SSL_read(connection->ssl, scratch, sizeof scratch);
    if (count <= 0)
        return wait_or_fail(connection, count);
    connection->received += count;
    run->tally.bytes += count;
    if (!run->options.read_rate)
        return true;
    usleep((useconds_t)(1000000L * count / run->options.read_rate));
    return tally_elapsed(&run->tally) < run->options.limit;
}

static bool advance(struct connection *connection)
{
    switch (connection->stage) {
    case DIALLING:
        return connection->run->options.connect ? ask_for_tunnel(connection)
                                                : start_tls(connection);
    case TUNNELLING:
        return await_tunnel(connection);
    case SHAKING_HANDS:
        return shake_hands(connection);
    case UPLOADING:
        return upload(connection);
    case IN_HEAD:
        return read_head(connection);
    case IN_BODY:
        return read_body(connection);
    case PARKED:
        break;
    }
    return false;
}

void connection_step(struct connection *connection)
{
    while (advance(connection))
        continue;
}

void connection_resume(struct connection *connection)
{
    if (connection->stage != PARKED)
        return;
    connection->run->parked--;
    connection->began = tally_now();
    if (send_head(connection))
        connection_step(connection);
}
