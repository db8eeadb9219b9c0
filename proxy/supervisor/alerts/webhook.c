#include "proxy/supervisor/alerts/webhook.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/net/resolver_files.h"
#include "common/store/alert_file.h"
#include "common/store/file.h"
#include "common/text.h"
#include "proxy/core/parent_proxy.h"
#include "proxy/io/resolver.h"
#include "rules/host_pattern.h"

enum { CALL_MS = 10000, DIAL_S = 3, HEAD_MAX = 16 * 1024 };

struct webhooks {
    struct loop *loop;
    const struct settings *settings;
    struct resolver *resolver;
    SSL_CTX *tls;
};

struct webhook {
    struct webhooks *all;
    webhook_done *done;
    void *context;
    struct webhook_url url;
    const struct parent_proxy *parent; /* NULL if it is dialled directly */
    struct timer deadline;
    struct task start;

    struct lookup lookup;
    size_t tried; /* of its addresses */
    int fd;
    struct event ready;
    BIO *stream;           /* the socket, under a layer for each TLS session */
    struct buffer connect; /* what remains to be sent to the parent ... */
    struct buffer request; /* ... and to the receiver */
    struct buffer response;
    bool tunnelling; /* the parent has not answered CONNECT yet */
    struct diag error;
};

struct webhooks *webhooks_new(struct loop *loop, const struct settings *settings)
{
    struct webhooks *all = xcalloc(1, sizeof(*all));

    all->loop = loop;
    all->settings = settings;
    return all;
}

void webhooks_free(struct webhooks *webhooks)
{
    if (webhooks->resolver)
        resolver_free(webhooks->resolver);
    SSL_CTX_free(webhooks->tls);
    free(webhooks);
}

void webhooks_prepare(struct webhooks *webhooks)
{
    if (webhooks->tls)
        return;
    webhooks->resolver = resolver_new(webhooks->loop);
    webhooks->tls = must(SSL_CTX_new(TLS_client_method()));
    SSL_CTX_set_min_proto_version(webhooks->tls, TLS1_2_VERSION);
    SSL_CTX_set_verify(webhooks->tls, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_default_verify_paths(webhooks->tls);
    /* The proxy process reads the same files, and reports one that is unusable. */
    for (size_t i = 0; i < webhooks->settings->upstream_ca_count; i++)
        SSL_CTX_load_verify_file(webhooks->tls, webhooks->settings->upstream_cas[i]);
    ERR_clear_error();
}

static void hang_up(struct webhook *webhook)
{
    if (webhook->fd < 0)
        return;
    event_del(&webhook->ready);
    BIO_free_all(webhook->stream);
    close(webhook->fd);
    webhook->stream = NULL;
    webhook->fd = -1;
}

void webhook_cancel(struct webhook *webhook)
{
    hang_up(webhook);
    resolver_cancel(webhook->all->resolver, &webhook->lookup);
    loop_cancel(webhook->all->loop, &webhook->start);
    timer_stop(&webhook->deadline);
    buffer_free(&webhook->connect);
    buffer_free(&webhook->request);
    buffer_free(&webhook->response);
    free(webhook);
    ERR_clear_error();
}

static void finish(struct webhook *webhook, bool worth_retrying)
{
    webhook_done *done = webhook->done;
    void *context = webhook->context;
    struct diag error = webhook->error;

    if (error.text[0])
        diag_prefix(&error, "%s", webhook->url.host.text);
    webhook_cancel(webhook);
    done(context, error.text[0] ? error.text : NULL, worth_retrying);
}

static void deadline_passed(struct timer *timer)
{
    struct webhook *webhook = CONTAINER_OF(timer, struct webhook, deadline);

    diag_set(&webhook->error, "no answer in %d seconds", CALL_MS / 1000);
    finish(webhook, true);
}

static void wait_for(struct webhook *webhook, short what, event_callback_fn then,
                     const struct timeval *patience)
{
    event_assign(&webhook->ready, loop_base(webhook->all->loop), webhook->fd, what, then, webhook);
    event_add(&webhook->ready, patience);
}

static void add_tls(struct webhook *webhook, const struct host *host)
{
    BIO *layer = must(BIO_new_ssl(webhook->all->tls, 1));
    SSL *session = NULL;

    BIO_get_ssl(layer, &session);
    if (host_is_address(host)
            ? !X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), host->text)
            : !SSL_set_tlsext_host_name(session, host->text) || !SSL_set1_host(session, host->text))
        abort(); /* out of memory */
    webhook->stream = BIO_push(layer, webhook->stream);
}

static void stream_failed(struct webhook *webhook)
{
    for (BIO *layer = webhook->stream; BIO_next(layer); layer = BIO_next(layer)) {
        SSL *session = NULL;

        BIO_get_ssl(layer, &session);
        if (SSL_get_verify_result(session) != X509_V_OK) {
            diag_set(&webhook->error, "certificate refused: %s",
                     X509_verify_cert_error_string(SSL_get_verify_result(session)));
            finish(webhook, false);
            return;
        }
    }

    const char *reason = ERR_reason_error_string(ERR_peek_error());

    diag_set(&webhook->error, "%s", reason ? reason : "the connection ended without an answer");
    finish(webhook, true);
}

/* The status of a complete head; 0 if more is needed. What is not HTTP counts as a bad gateway. */
static unsigned read_status(struct buffer *response)
{
    struct slice line = buffer_slice(response);
    uint64_t status;

    if (!memmem(line.data, line.length, "\r\n\r\n", 4) && line.length < HEAD_MAX)
        return 0;
    if (!slice_starts_with(slice_split(&line, ' '), SLICE("HTTP/1.")) ||
        !slice_to_number(slice_take(line, 3), &status) || status < 100)
        return 502;
    return (unsigned)status;
}

/* Returns what the stream said to one write or read. */
static int transfer(struct webhook *webhook)
{
    struct buffer *out = webhook->tunnelling ? &webhook->connect : &webhook->request;
    struct slice rest = buffer_slice(out);
    int count = rest.length ? BIO_write(webhook->stream, rest.data, (int)rest.length)
                            : BIO_read(webhook->stream,
                                       buffer_reserve(&webhook->response, HEAD_MAX), HEAD_MAX);

    if (count > 0 && rest.length)
        buffer_consume(out, (size_t)count);
    else if (count > 0)
        buffer_commit(&webhook->response, (size_t)count);
    return count;
}

static void converse(evutil_socket_t fd, short what, void *argument)
{
    struct webhook *webhook = argument;

    (void)fd;
    (void)what;
    ERR_clear_error();
    while (transfer(webhook) > 0) {
        unsigned status = buffer_length(&webhook->response) ? read_status(&webhook->response) : 0;

        if (status / 100 == 2 && webhook->tunnelling) {
            webhook->tunnelling = false;
            buffer_clear(&webhook->response);
            add_tls(webhook, &webhook->url.host);
        } else if (status) {
            if (status / 100 != 2)
                diag_set(&webhook->error, "%s answered %u",
                         webhook->tunnelling ? "the parent proxy" : "it", status);
            finish(webhook, status >= 500 || status == 429);
            return;
        }
    }
    if (BIO_should_retry(webhook->stream))
        wait_for(webhook, BIO_should_write(webhook->stream) ? EV_WRITE : EV_READ, converse, NULL);
    else
        stream_failed(webhook);
}

static void dial_next(struct lookup *lookup);

static void dial_ended(evutil_socket_t fd, short what, void *argument)
{
    struct webhook *webhook = argument;
    int error = ETIMEDOUT;
    socklen_t size = sizeof(error);

    if (what & EV_WRITE)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size);
    if (error) {
        diag_set(&webhook->error, "cannot connect: %s", strerror(error));
        hang_up(webhook);
        dial_next(&webhook->lookup);
        return;
    }
    webhook->error.text[0] = '\0';
    webhook->stream = must(BIO_new_socket(fd, BIO_NOCLOSE));
    if (webhook->parent ? webhook->parent->tls : webhook->url.tls)
        add_tls(webhook, webhook->parent ? &webhook->parent->host : &webhook->url.host);
    converse(fd, what, webhook);
}

static void dial_next(struct lookup *lookup)
{
    struct webhook *webhook = CONTAINER_OF(lookup, struct webhook, lookup);

    if (lookup->count == 0)
        diag_set(&webhook->error, "%s", lookup->error);
    while (webhook->tried < lookup->count) {
        struct endpoint peer = {lookup->addresses[webhook->tried++],
                                webhook->parent ? webhook->parent->port : webhook->url.port};
        struct sockaddr_storage address;
        socklen_t size = endpoint_to_sockaddr(&peer, &address);
        int fd = socket(peer.address.family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

        if (fd >= 0 &&
            (connect(fd, (struct sockaddr *)&address, size) == 0 || errno == EINPROGRESS)) {
            webhook->fd = fd;
            wait_for(webhook, EV_WRITE, dial_ended, &(struct timeval){.tv_sec = DIAL_S});
            return;
        }
        diag_errno(&webhook->error, "cannot connect");
        file_close(fd);
    }
    finish(webhook, true);
}

/* Calls are rare, so the system's files are read for each, and a change to them always counts. */
static void configure_resolver(struct webhooks *all)
{
    struct buffer resolv_conf = {0}, hosts = {0};

    file_read(AT_FDCWD, RESOLV_CONF, RESOLVER_FILE_MAX, &resolv_conf, NULL);
    file_read(AT_FDCWD, HOSTS_FILE, RESOLVER_FILE_MAX, &hosts, NULL);
    resolver_configure(all->resolver, &(struct resolver_config){
                                          .servers = all->settings->resolvers,
                                          .server_count = all->settings->resolver_count,
                                          .resolv_conf = buffer_slice(&resolv_conf),
                                          .hosts = buffer_slice(&hosts),
                                          .timeout_ms = CALL_MS / 2,
                                      });
    buffer_free(&resolv_conf);
    buffer_free(&hosts);
}

static void start(struct task *task)
{
    struct webhook *webhook = CONTAINER_OF(task, struct webhook, start);
    const struct host *host = webhook->parent ? &webhook->parent->host : &webhook->url.host;

    if (host_is_address(host)) {
        webhook->lookup.addresses[webhook->lookup.count++] = host->address;
        dial_next(&webhook->lookup);
    } else {
        configure_resolver(webhook->all);
        resolver_lookup(webhook->all->resolver, host, &webhook->lookup);
    }
}

/* A receiver on loopback is this machine's, not the parent's. */
static const struct parent_proxy *choose_parent(const struct settings *settings,
                                                const struct webhook_url *url)
{
    struct destination receiver = {.host = url->host, .port = url->port};

    return address_is_loopback(&url->host.address) ? NULL : parent_for(settings, &receiver);
}

static void put_parent_credentials(const struct webhook *webhook, struct buffer *out)
{
    if (webhook->parent->authorization)
        buffer_printf(out, "Proxy-Authorization: %s\r\n", webhook->parent->authorization);
}

static void compose(struct webhook *webhook, struct slice body)
{
    const struct webhook_url *url = &webhook->url;
    bool relayed = webhook->parent && !url->tls;
    struct buffer *out = &webhook->request;
    char authority[AUTHORITY_TEXT_SIZE];

    webhook->tunnelling = webhook->parent && url->tls;
    if (webhook->tunnelling) {
        authority_format(&url->host, url->port, authority);
        buffer_printf(&webhook->connect, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", authority,
                      authority);
        put_parent_credentials(webhook, &webhook->connect);
        buffer_append(&webhook->connect, SLICE("\r\n"));
    }
    authority_format(&url->host, url->port == (url->tls ? 443 : 80) ? 0 : url->port, authority);
    buffer_printf(out, "POST %s%s%s%.*s HTTP/1.1\r\nHost: %s\r\n", relayed ? "http://" : "",
                  relayed ? authority : "", slice_starts_with(url->target, SLICE("/")) ? "" : "/",
                  SLICE_ARGS(url->target), authority);
    if (relayed)
        put_parent_credentials(webhook, out);
    if (url->userinfo.length) {
        buffer_append(out, SLICE("Authorization: "));
        text_basic_credentials(out, url->userinfo);
        buffer_append(out, SLICE("\r\n"));
    }
    buffer_printf(out,
                  "User-Agent: egressd/" PACKAGE_VERSION "\r\nContent-Type: application/json\r\n"
                  "Content-Length: %zu\r\nConnection: close\r\n\r\n",
                  body.length);
    buffer_append(out, body);
}

struct webhook *webhook_post(struct webhooks *webhooks, const char *url, struct slice body,
                             webhook_done *done, void *context)
{
    struct webhook *webhook = xmalloc(sizeof(*webhook));

    *webhook = (struct webhook){.all = webhooks,
                                .done = done,
                                .context = context,
                                .start.run = start,
                                .lookup.done = dial_next,
                                .fd = -1};
    webhooks_prepare(webhooks);
    webhook_url_parse(slice_of(url), &webhook->url, NULL);
    webhook->parent = choose_parent(webhooks->settings, &webhook->url);
    compose(webhook, body);
    timer_init(&webhook->deadline, webhooks->loop, deadline_passed);
    timer_set(&webhook->deadline, CALL_MS);
    loop_defer(webhooks->loop, &webhook->start);
    return webhook;
}
