#include "proxy/front/published.h"

#include <netinet/tcp.h>
#include <stdlib.h>

#include "common/control/message.h"
#include "common/store/file.h"
#include "proxy/core/gate.h"
#include "proxy/core/raw_relay.h"

enum { VISITOR, COMMAND, HALVES };

struct published {
    struct flow flow;
    struct log_queue_wait record_wait;
    struct stream *visitor; /* until the relay has it */
};

static void finish(struct flow *flow)
{
    struct published *published = CONTAINER_OF(flow, struct published, flow);
    struct client *client = flow->client;

    log_queue_cancel(flow->worker->log_queue, &published->record_wait);
    if (flow->refusal.reason != REASON_NONE)
        client_note(client, &flow->refusal);
    flow_release(flow, flow_ending(flow));
    if (published->visitor) {
        stream_close(published->visitor, CLOSE_DROP);
        client_close(client, CLOSE_DROP, NULL);
    }
    flow->worker->tunnel_count--;
    free(published);
}

static void on_recorded(struct log_queue_wait *wait, bool written)
{
    struct published *published = CONTAINER_OF(wait, struct published, record_wait);
    struct stream *visitor = published->visitor;

    if (!written)
        flow_abort(&published->flow, REASON_LOG_UNAVAILABLE, "the audit log cannot be written");
    if (published->flow.closed)
        return;
    published->visitor = NULL;
    published->flow.client->tunnelled = true;
    relay_start(&published->flow, visitor);
}

static void start_flow(struct client *client, int visitor)
{
    static const struct flow_ops ops = {.finish = finish};
    struct published *published = xcalloc(1, sizeof(*published));
    struct flow *flow = &published->flow;
    struct refusal paused;

    flow_init(flow, &ops, client, client->worker->settings->timeouts.tunnel_idle_ms);
    flow->destination = client->destination;
    flow->verdict = gate_judge(client, &flow->destination, NULL, &paused);
    flow->worker->tunnel_count++;
    published->visitor = stream_new(client->worker->io, flow->share, visitor);
    published->record_wait.done = on_recorded;
    if (flow->verdict.action == ACTION_DENY)
        flow_fail(flow, &paused);

    bool admitted = !flow->closed && flow_may_begin(flow) && flow_admit(flow, 1);

    client_announce(client, &flow->verdict, admitted ? NULL : &flow->refusal);
    if (admitted)
        log_queue_await(flow->worker->log_queue, client->ticket, &published->record_wait);
}

void published_accept(struct worker *worker, const struct listener *listener)
{
    struct sockaddr_storage storage = {0};
    struct refusal refusal;
    int fds[HALVES];
    uint16_t port = 0;

    if (message_receive_part(listener->fd, &port, sizeof(port), fds, HALVES) < 0 ||
        fds[VISITOR] < 0)
        return;
    getpeername(fds[VISITOR], (struct sockaddr *)&storage, &(socklen_t){sizeof(storage)});
    for (size_t i = 0; i < HALVES; i++)
        setsockopt(fds[i], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));

    struct endpoint peer = endpoint_from_sockaddr((struct sockaddr *)&storage);
    bool answered = fds[COMMAND] >= 0;
    struct client *client = client_new(worker, listener->id, fds[answered], &peer);

    client->via = VIA_PUBLISHED;
    client->mode = MODE_TCP;
    client->destination.port = port;
    host_parse(SLICE(PUBLISHED_HOST), &client->destination.host, NULL);
    if (client_identify(client, NULL, &refusal)) {
        if (answered) {
            start_flow(client, fds[VISITOR]);
            return;
        }
        refusal_set(&refusal, REASON_CONNECT_FAILED, "the command does not listen on port %u",
                    port);
    }
    client_close(client, CLOSE_DROP, &refusal);
    file_close(answered ? fds[VISITOR] : -1);
}
