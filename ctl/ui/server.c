#include "ctl/ui/server.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/keyvalq_struct.h>
#include <openssl/crypto.h>
#include <signal.h>
#include <stdlib.h>

#include "common/net/host.h"
#include "common/store/file.h"
#include "common/text.h"
#include "ctl/ui/assets.h"
#include "ctl/ui/view.h"

enum { REQUEST_MAX = 65536, IDLE_SECONDS = 30, FORBIDDEN = 403 };

struct server {
    struct event_base *base;
    struct evhttp *http;
    struct endpoint address;
    struct buffer token;
    struct ui ui;
};

static const struct route {
    const char *path, *type;
    const struct slice *asset;
    bool is_public; /* it is the same for everyone, and a browser cannot send the token for it */
    ui_handler *handler;
    enum evhttp_cmd_type method;
} routes[] = {
    {"/", "text/html", &asset_index_html, false, NULL, EVHTTP_REQ_GET},
    {"/page.css", "text/css", &asset_page_css, true, NULL, EVHTTP_REQ_GET},
    {"/page.js", "text/javascript", &asset_page_js, true, NULL, EVHTTP_REQ_GET},
    {"/address.js", "text/javascript", &asset_address_js, true, NULL, EVHTTP_REQ_GET},
    {"/chart.js", "text/javascript", &asset_chart_js, true, NULL, EVHTTP_REQ_GET},
    {"/common.js", "text/javascript", &asset_common_js, true, NULL, EVHTTP_REQ_GET},
    {"/detail.js", "text/javascript", &asset_detail_js, true, NULL, EVHTTP_REQ_GET},
    {"/limits.js", "text/javascript", &asset_limits_js, true, NULL, EVHTTP_REQ_GET},
    {"/pending.js", "text/javascript", &asset_pending_js, true, NULL, EVHTTP_REQ_GET},
    {"/polling.js", "text/javascript", &asset_polling_js, true, NULL, EVHTTP_REQ_GET},
    {"/rule.js", "text/javascript", &asset_rule_js, true, NULL, EVHTTP_REQ_GET},
    {"/tables.js", "text/javascript", &asset_tables_js, true, NULL, EVHTTP_REQ_GET},
    {"/api/overview", "application/json", NULL, false, ui_overview, EVHTTP_REQ_GET},
    {"/api/log", "application/json", NULL, false, ui_log, EVHTTP_REQ_GET},
    {"/api/runs", "application/json", NULL, false, ui_runs, EVHTTP_REQ_GET},
    {"/api/record", "application/json", NULL, false, ui_record, EVHTTP_REQ_GET},
    {"/api/limits", "application/json", NULL, false, ui_limits, EVHTTP_REQ_GET},
    {"/api/status", "application/json", NULL, false, ui_status, EVHTTP_REQ_GET},
    {"/api/rule", "application/json", NULL, false, ui_rule, EVHTTP_REQ_POST},
    {"/api/decision", "application/json", NULL, false, ui_decision, EVHTTP_REQ_POST},
};

static void reply(struct evhttp_request *request, int status, const char *type, struct slice body)
{
    struct evkeyvalq *fields = evhttp_request_get_output_headers(request);
    char *full_type = xasprintf("%s; charset=utf-8", type);

    evhttp_add_header(fields, "Content-Type", full_type);
    evhttp_add_header(
        fields, "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'");
    evhttp_add_header(fields, "Cross-Origin-Resource-Policy", "same-origin");
    evhttp_add_header(fields, "X-Content-Type-Options", "nosniff");
    evhttp_add_header(fields, "Referrer-Policy", "same-origin");
    evhttp_add_header(fields, "Cache-Control", "no-store");
    evbuffer_add(evhttp_request_get_output_buffer(request), body.data, body.length);
    evhttp_send_reply(request, status, NULL, NULL);
    free(full_type);
}

static void refuse(struct evhttp_request *request, int status, const char *why)
{
    struct buffer body = {0};

    buffer_append(&body, SLICE("{\"error\":"));
    text_json(&body, slice_of(why));
    buffer_append(&body, SLICE("}\n"));
    reply(request, status, "application/json", buffer_slice(&body));
    buffer_free(&body);
}

static struct slice field(struct evhttp_request *request, const char *name)
{
    return slice_of(evhttp_find_header(evhttp_request_get_input_headers(request), name));
}

/* Another site can point its own name at loopback, but cannot then change Host. The port is free,
 * for the sake of ssh -L. */
static bool comes_from_our_page(struct evhttp_request *request)
{
    struct slice authority = field(request, "Host"), origin = field(request, "Origin");
    struct host host;
    uint16_t port;

    if (!authority_parse(authority, &host, &port, NULL) || !host_is_loopback(&host))
        return false;
    return !origin.data || (slice_starts_with(origin, SLICE("http://")) &&
                            slice_equals(slice_skip(origin, strlen("http://")), authority));
}

/* Not a cookie, which every other port of this host would be sent too. */
static bool has_token(const struct server *server, struct evhttp_request *request,
                      const struct evkeyvalq *query)
{
    struct slice wanted = buffer_slice(&server->token), given = field(request, "Authorization");

    if (!slice_equals(slice_split(&given, ' '), SLICE("Bearer")))
        given = slice_of(evhttp_find_header(query, "token"));
    return given.length == wanted.length &&
           CRYPTO_memcmp(given.data, wanted.data, wanted.length) == 0;
}

bool ui_answer(struct ui_call *call, json_t *json)
{
    if (!json)
        return false;

    char *text = must(json_dumps(json, JSON_COMPACT | JSON_ENSURE_ASCII));

    buffer_append(&call->answer, slice_of(text));
    free(text);
    json_decref(json);
    return true;
}

static void call_api(struct server *server, struct evhttp_request *request,
                     const struct route *route, const struct evkeyvalq *query)
{
    struct evbuffer *input = evhttp_request_get_input_buffer(request);
    size_t length = evbuffer_get_length(input);
    struct ui_call call = {
        .query = query,
        .body =
            length ? json_loadb((const char *)evbuffer_pullup(input, -1), length, 0, NULL) : NULL};

    if (route->handler(&server->ui, &call))
        reply(request, HTTP_OK, route->type, buffer_slice(&call.answer));
    else
        refuse(request, HTTP_BADREQUEST, call.diag.text);
    json_decref(call.body);
    buffer_free(&call.answer);
}

static const struct route *find_route(const char *path)
{
    for (size_t i = 0; path && i < COUNT_OF(routes); i++)
        if (strcmp(path, routes[i].path) == 0)
            return &routes[i];
    return NULL;
}

static void on_request(struct evhttp_request *request, void *argument)
{
    struct server *server = argument;
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(request);
    const struct route *route = find_route(evhttp_uri_get_path(uri));
    const char *query_text = evhttp_uri_get_query(uri);
    struct evkeyvalq query;

    evhttp_parse_query_str(query_text ? query_text : "", &query);
    if (!comes_from_our_page(request))
        refuse(request, FORBIDDEN, "this page answers only itself, on loopback");
    else if (!(route && route->is_public) && !has_token(server, request, &query))
        refuse(request, FORBIDDEN, "open the whole address that `egressctl ui` printed");
    else if (!route)
        refuse(request, HTTP_NOTFOUND, "there is no such path");
    else if (evhttp_request_get_command(request) != route->method)
        refuse(request, HTTP_BADMETHOD, "that path takes another method");
    else if (route->asset)
        reply(request, HTTP_OK, route->type, *route->asset);
    else
        call_api(server, request, route, &query);
    evhttp_clear_headers(&query);
}

static bool listen_on(struct server *server, const struct endpoint *address, struct diag *diag)
{
    struct sockaddr_storage storage;
    socklen_t size = endpoint_to_sockaddr(address, &storage);
    int fd = socket(storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    char text[ENDPOINT_TEXT_SIZE];

    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, (struct sockaddr *)&storage, size) == 0 && listen(fd, SOMAXCONN) == 0 &&
        getsockname(fd, (struct sockaddr *)&storage, &size) == 0 &&
        evhttp_accept_socket(server->http, fd) == 0) {
        server->address = endpoint_from_sockaddr((struct sockaddr *)&storage);
        return true;
    }
    diag_errno(diag, "cannot listen on %s", endpoint_format(address, text));
    file_close(fd);
    return false;
}

struct server *server_open(const struct state *state, const struct endpoint *address,
                           struct diag *diag)
{
    struct server *server = xcalloc(1, sizeof(*server));

    server->ui.state = state;
    server->base = must(event_base_new());
    server->http = must(evhttp_new(server->base));
    evhttp_set_gencb(server->http, on_request, server);
    evhttp_set_max_headers_size(server->http, REQUEST_MAX);
    evhttp_set_max_body_size(server->http, REQUEST_MAX);
    evhttp_set_timeout(server->http, IDLE_SECONDS);
    if (!text_token(&server->token))
        diag_errno(diag, "cannot make a token");
    else if (listen_on(server, address, diag))
        return server;
    server_close(server);
    return NULL;
}

char *server_url(const struct server *server, const char *sandbox)
{
    char address[ENDPOINT_TEXT_SIZE];

    return xasprintf("http://%s/?token=%.*s%s%s", endpoint_format(&server->address, address),
                     SLICE_ARGS(buffer_slice(&server->token)), sandbox ? "&sandbox=" : "",
                     sandbox ? sandbox : "");
}

static void on_signal(evutil_socket_t number, short what, void *base)
{
    (void)number;
    (void)what;
    event_base_loopbreak(base);
}

void server_run(struct server *server)
{
    struct event *stops[] = {must(evsignal_new(server->base, SIGINT, on_signal, server->base)),
                             must(evsignal_new(server->base, SIGTERM, on_signal, server->base))};

    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < COUNT_OF(stops); i++)
        event_add(stops[i], NULL);
    event_base_dispatch(server->base);
    for (size_t i = 0; i < COUNT_OF(stops); i++)
        event_free(stops[i]);
}

void server_close(struct server *server)
{
    view_drop_all(&server->ui);
    evhttp_free(server->http);
    event_base_free(server->base);
    buffer_free(&server->token);
    free(server);
}
