#include "proxy/supervisor/metrics/server.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum { REQUEST_MAX = 8192, CLIENT_MS = 10000, ACCEPT_PAUSE_MS = 200 };

struct scraper {
    struct metrics_port *port;
    int fd; /* -1 if the slot is free */
    int64_t since_ms;
    struct event ready;
    struct buffer request, response;
};

struct metrics_port {
    struct loop *loop;
    int fd;
    struct event incoming;
    struct timer pause;
    metrics_page *page;
    void *context;
    struct scraper scrapers[METRICS_CLIENTS_MAX];
};

static void scraper_close(struct scraper *scraper)
{
    if (scraper->fd < 0)
        return;
    event_del(&scraper->ready);
    close(scraper->fd);
    buffer_free(&scraper->request);
    buffer_free(&scraper->response);
    scraper->fd = -1;
}

static const char *phrase(unsigned status)
{
    switch (status) {
    case 200:
        return "OK";
    case 404:
        return "Not Found";
    case 405:
        return "Method Not Allowed";
    default:
        return "Service Unavailable";
    }
}

static void respond(struct scraper *scraper)
{
    struct slice line = buffer_slice(&scraper->request);
    struct slice method = slice_split(&line, ' '), target = slice_split(&line, ' ');
    bool head = slice_equals(method, SLICE("HEAD"));
    struct buffer body = {0};
    unsigned status = 405;

    if (head || slice_equals(method, SLICE("GET")))
        status = scraper->port->page(scraper->port->context, slice_split(&target, '?'), &body);
    buffer_printf(&scraper->response,
                  "HTTP/1.1 %u %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                  "Content-Length: %zu\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
                  status, phrase(status), buffer_length(&body));
    if (!head)
        buffer_append(&scraper->response, buffer_slice(&body));
    buffer_free(&body);
}

/* Both return false when the connection is over. */
static bool read_request(struct scraper *scraper)
{
    struct buffer *request = &scraper->request;
    size_t room = REQUEST_MAX - buffer_length(request);
    ssize_t got = recv(scraper->fd, buffer_reserve(request, room), room, 0);

    if (got <= 0)
        return got < 0 && errno == EAGAIN;
    buffer_commit(request, (size_t)got);

    const char *text = buffer_text(request);

    if (!strstr(text, "\n\r\n") && !strstr(text, "\n\n"))
        return buffer_length(request) < REQUEST_MAX;
    respond(scraper);
    return true;
}

static bool write_response(struct scraper *scraper)
{
    struct slice rest = buffer_slice(&scraper->response);
    ssize_t sent = send(scraper->fd, rest.data, rest.length, MSG_NOSIGNAL);

    if (sent < 0)
        return errno == EAGAIN;
    buffer_consume(&scraper->response, (size_t)sent);
    return (size_t)sent < rest.length;
}

static void scraper_ready(evutil_socket_t fd, short what, void *argument);

static void scraper_wait(struct scraper *scraper)
{
    event_assign(&scraper->ready, loop_base(scraper->port->loop), scraper->fd,
                 buffer_length(&scraper->response) ? EV_WRITE : EV_READ, scraper_ready, scraper);
    event_add(&scraper->ready, &(struct timeval){.tv_sec = CLIENT_MS / 1000});
}

static void scraper_ready(evutil_socket_t fd, short what, void *argument)
{
    struct scraper *scraper = argument;

    (void)fd;
    if (!(what & EV_TIMEOUT) && (what & EV_READ ? read_request(scraper) : write_response(scraper)))
        scraper_wait(scraper);
    else
        scraper_close(scraper);
}

static void client_arrived(evutil_socket_t listener, short what, void *argument)
{
    struct metrics_port *port = argument;
    struct scraper *scraper = port->scrapers;
    int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    (void)what;
    if (fd < 0) {
        if (errno != EAGAIN) {
            event_del(&port->incoming);
            timer_set(&port->pause, ACCEPT_PAUSE_MS);
        }
        return;
    }
    for (size_t i = 1; i < METRICS_CLIENTS_MAX && scraper->fd >= 0; i++)
        if (port->scrapers[i].fd < 0 || port->scrapers[i].since_ms < scraper->since_ms)
            scraper = &port->scrapers[i];
    scraper_close(scraper);
    *scraper = (struct scraper){.port = port, .fd = fd, .since_ms = loop_now_ms(port->loop)};
    scraper_wait(scraper);
}

static void pause_ended(struct timer *timer)
{
    event_add(&CONTAINER_OF(timer, struct metrics_port, pause)->incoming, NULL);
}

struct metrics_port *metrics_port_new(struct loop *loop, int fd, metrics_page *page, void *context)
{
    struct metrics_port *port = xmalloc(sizeof(*port));

    *port = (struct metrics_port){.loop = loop, .fd = fd, .page = page, .context = context};
    for (size_t i = 0; i < METRICS_CLIENTS_MAX; i++)
        port->scrapers[i].fd = -1;
    evutil_make_socket_nonblocking(fd);
    timer_init(&port->pause, loop, pause_ended);
    event_assign(&port->incoming, loop_base(loop), fd, EV_READ | EV_PERSIST, client_arrived, port);
    event_add(&port->incoming, NULL);
    return port;
}

void metrics_port_free(struct metrics_port *port)
{
    if (!port)
        return;
    for (size_t i = 0; i < METRICS_CLIENTS_MAX; i++)
        scraper_close(&port->scrapers[i]);
    event_del(&port->incoming);
    timer_stop(&port->pause);
    close(port->fd);
    free(port);
}
