#include "proxy/sandbox/secret_requests.h"

#include <stdlib.h>

#include "common/table.h"
#include "proxy/io/message_channel.h"

struct secret_requests {
    struct loop *loop;
    struct message_channel *channel; /* NULL without a supervisor */
    struct table open;               /* by id */
    uint64_t last_id;
    int64_t timeout_ms;
};

static struct slice key_of(const uint64_t *id)
{
    return (struct slice){(const char *)id, sizeof(*id)};
}

static void on_reply(void *owner, struct message *message)
{
    const struct secret_requests *requests = owner;
    uint64_t id = (uint64_t)json_integer_value(json_object_get(message->json, "id"));
    struct secret_request *request = table_get(&requests->open, key_of(&id));

    if (!request)
        return;
    timer_stop(&request->deadline);
    request->done(request, json_string_value(json_object_get(message->json, "error")));
}

static void disconnect(void *owner)
{
    struct secret_requests *requests = owner;

    message_channel_free(requests->channel);
    requests->channel = NULL;
}

struct secret_requests *secret_requests_new(struct loop *loop, int64_t timeout_ms)
{
    struct secret_requests *requests = xmalloc(sizeof(*requests));

    *requests = (struct secret_requests){.loop = loop, .timeout_ms = timeout_ms};
    return requests;
}

void secret_requests_connect(struct secret_requests *requests, int fd)
{
    static const struct channel_handler handler = {on_reply, disconnect};

    disconnect(requests);
    requests->channel = message_channel_new(requests->loop, fd, &handler, requests);
}

void secret_requests_free(struct secret_requests *requests)
{
    disconnect(requests);
    table_free(&requests->open, NULL);
    free(requests);
}

static void on_deadline(struct timer *timer)
{
    struct secret_request *request = CONTAINER_OF(timer, struct secret_request, deadline);

    request->done(request, request->requests->channel ? "it was not renewed in time"
                                                      : "the supervisor cannot be reached");
}

/* Takes over `json`. */
static void send_request(struct secret_request *request, json_t *json)
{
    struct message_channel *channel = request->requests->channel;

    json_object_set_new(must(json), "id", json_integer((json_int_t)request->id));
    timer_set(&request->deadline, channel ? request->requests->timeout_ms : 0);
    if (channel)
        message_channel_send(channel, json, SLICE(""), NULL, 0);
    else
        json_decref(json);
}

void secret_request_open(struct secret_requests *requests, struct secret_request *request,
                         const struct sandbox *sandbox, const char *secret)
{
    request->requests = requests;
    request->id = ++requests->last_id;
    timer_init(&request->deadline, requests->loop, on_deadline);
    table_put(&requests->open, key_of(&request->id), request);
    send_request(request,
                 json_pack("{ss ss ss}", "op", "open", "sandbox", sandbox->name, "secret", secret));
}

void secret_request_store(struct secret_request *request, json_t *tokens)
{
    send_request(request, json_pack("{ss so}", "op", "store", "tokens", tokens));
}

void secret_request_close(struct secret_request *request)
{
    if (!request->requests)
        return;
    send_request(request, json_pack("{ss}", "op", "close"));
    timer_stop(&request->deadline);
    table_remove(&request->requests->open, key_of(&request->id));
    request->requests = NULL;
}
