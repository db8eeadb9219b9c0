#include "proxy/supervisor/metrics/server.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <stdio.h>
#include <stdlib.h>

enum { REQUEST_MAX = 8192, SILENCE_S = 10, ACCEPT_PAUSE_MS = 200 };

struct metrics_port {
    struct loop *loop;
    struct evhttp *http;
    struct evconnlistener *listener;
    metrics_page *page;
    void *context;

    /* libevent 2.1 puts no bound on connections, so they are listed here, oldest first. */
    struct evhttp_connection *clients[METRICS_CLIENTS_MAX];
    size_t client_count;
    struct bufferevent *newest; /* of a connection that is not listed yet */
    struct task list_newest;
};

/* Not in the port, since evhttp keeps the argument of its listener's callbacks for itself. */
static struct {
    struct timer timer;
    struct evconnlistener *listener;
} accept_pause;

static void respond(struct evhttp_request *request, void *argument)
{
    const struct metrics_port *port = argument;
    enum evhttp_cmd_type method = evhttp_request_get_command(request);
    struct evkeyvalq *fields = evhttp_request_get_output_headers(request);
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    struct buffer body = {0};
    unsigned status = HTTP_BADMETHOD;
    char length[24];

    if (method == EVHTTP_REQ_GET || method == EVHTTP_REQ_HEAD)
        status = port->page(port->context, slice_of(path), &body);
    snprintf(length, sizeof(length), "%zu", buffer_length(&body));
    evhttp_add_header(fields, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    evhttp_add_header(fields, "Content-Length", length);
    evhttp_add_header(fields, "Allow", "GET, HEAD");
    evhttp_add_header(fields, "Connection", "close");
    if (method == EVHTTP_REQ_GET)
        evbuffer_add(evhttp_request_get_output_buffer(request), buffer_text(&body),
                     buffer_length(&body));
    evhttp_send_reply(request, (int)status, NULL, NULL);
    buffer_free(&body);
}

static void on_closed(struct evhttp_connection *connection, void *argument)
{
    struct metrics_port *port = argument;
    size_t kept = 0;

    for (size_t i = 0; i < port->client_count; i++)
        if (port->clients[i] != connection)
            port->clients[kept++] = port->clients[i];
    port->client_count = kept;
}

/* evhttp has by now made the connection, which is the argument of the stream's callbacks. */
static void list_newest(struct task *task)
{
    struct metrics_port *port = CONTAINER_OF(task, struct metrics_port, list_newest);
    void *connection = NULL;

    if (!port->newest)
        return;
    bufferevent_getcb(port->newest, NULL, NULL, NULL, &connection);
    bufferevent_decref(port->newest);
    port->newest = NULL;
    if (!connection)
        return;
    if (port->client_count == METRICS_CLIENTS_MAX) {
        struct evhttp_connection *oldest = port->clients[0];

        on_closed(oldest, port);
        evhttp_connection_free(oldest);
    }
    port->clients[port->client_count++] = connection;
    evhttp_connection_set_closecb(connection, on_closed, port);
}

static struct bufferevent *on_accepted(struct event_base *base, void *argument)
{
    struct metrics_port *port = argument;

    list_newest(&port->list_newest);
    port->newest = must(bufferevent_socket_new(base, -1, 0));
    /* evhttp goes on reading while it writes a response. */
    bufferevent_setwatermark(port->newest, EV_READ, 0, (size_t)2 * REQUEST_MAX);
    bufferevent_incref(port->newest);
    loop_defer(port->loop, &port->list_newest);
    return port->newest;
}

static void on_accept_failed(struct evconnlistener *listener, void *http)
{
    (void)http;
    evconnlistener_disable(listener);
    accept_pause.listener = listener;
    timer_set(&accept_pause.timer, ACCEPT_PAUSE_MS);
}

static void on_pause_ended(struct timer *timer)
{
    (void)timer;
    evconnlistener_enable(accept_pause.listener);
}

struct metrics_port *metrics_port_new(struct loop *loop, int fd, metrics_page *page, void *context)
{
    struct metrics_port *port = xmalloc(sizeof(*port));

    evutil_make_socket_nonblocking(fd);
    *port = (struct metrics_port){
        .loop = loop,
        .http = must(evhttp_new(loop_base(loop))),
        .listener = must(evconnlistener_new(loop_base(loop), NULL, NULL,
                                            LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd)),
        .page = page,
        .context = context,
        .list_newest.run = list_newest,
    };
    timer_init(&accept_pause.timer, loop, on_pause_ended);
    evhttp_set_max_headers_size(port->http, REQUEST_MAX);
    evhttp_set_max_body_size(port->http, REQUEST_MAX);
    evhttp_set_timeout(port->http, SILENCE_S);
    evhttp_set_bevcb(port->http, on_accepted, port);
    evhttp_set_gencb(port->http, respond, port);
    evconnlistener_set_error_cb(port->listener, on_accept_failed);
    must(evhttp_bind_listener(port->http, port->listener));
    return port;
}

void metrics_port_free(struct metrics_port *port)
{
    if (!port)
        return;
    list_newest(&port->list_newest);
    loop_cancel(port->loop, &port->list_newest);
    timer_stop(&accept_pause.timer);
    evhttp_free(port->http);
    free(port);
}
