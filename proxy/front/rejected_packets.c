#include "proxy/front/rejected_packets.h"

#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>

#include "proxy/sandbox/synthetic_addresses.h"
#include "proxy/wire/ip_packet.h"

/* The kernel batches messages up to a page, or up to one whole packet if it is told to copy all. */
enum { READS_PER_TURN = 16, READ_SIZE = 65536 + 4096 };

struct reader {
    struct worker *worker;
    const struct listener *listener;
};

static const char *describe(uint8_t protocol)
{
    return protocol == IPPROTO_TCP ? "the firewall rejected this connection"
                                   : "only TCP and DNS can leave the sandbox";
}

static void log_packet(const struct reader *reader, const struct packet *packet)
{
    enum reason unknown;
    const struct sandbox *sandbox =
        listener_identify(reader->listener, &packet->source.address, NULL, &unknown);
    char protocol[PACKET_PROTOCOL_TEXT_SIZE];
    struct host host;

    if (!sandbox || !synthetic_addresses_find(sandbox->runtime->synthetic_addresses,
                                              &packet->destination.address, &host))
        host_from_address(&packet->destination.address, &host);

    struct record record = {
        .event = EVENT_PACKET,
        .sandbox = slice_of(sandbox ? sandbox->name : NULL),
        .client = packet->source,
        .host = host_slice(&host),
        .port = packet->destination.port,
        .address = packet->destination.address,
        .verdict = OUTCOME_BLOCK,
        .reason = REASON_PROTOCOL_NOT_ALLOWED,
        .kind = slice_of(packet_protocol_name(packet->protocol, protocol)),
        .detail = slice_of(describe(packet->protocol)),
    };

    log_queue_emit(reader->worker->log_queue, &record);
}

static void log_overrun(const struct reader *reader)
{
    const struct listener *listener = reader->listener;
    struct record record = {
        .event = EVENT_PACKET,
        .sandbox = slice_of(listener->sandbox_count == 1 ? listener->sandboxes[0]->name : NULL),
        .verdict = OUTCOME_BLOCK,
        .reason = REASON_OVERLOADED,
        .detail = SLICE("more packets were rejected than could be logged"),
    };

    log_queue_emit(reader->worker->log_queue, &record);
}

static int on_attribute(const struct nlattr *attribute, void *reader)
{
    struct slice bytes = {mnl_attr_get_payload(attribute), mnl_attr_get_payload_len(attribute)};
    struct packet packet;

    if (mnl_attr_get_type(attribute) == NFULA_PAYLOAD && packet_parse(bytes, &packet))
        log_packet(reader, &packet);
    return MNL_CB_OK;
}

static int on_message(const struct nlmsghdr *message, void *reader)
{
    if (message->nlmsg_type == (NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_PACKET) &&
        mnl_nlmsg_get_payload_len(message) >= sizeof(struct nfgenmsg))
        mnl_attr_parse(message, sizeof(struct nfgenmsg), on_attribute, reader);
    return MNL_CB_OK;
}

void rejected_packets_read(struct worker *worker, const struct listener *listener)
{
    struct reader reader = {worker, listener};
    _Alignas(struct nlmsghdr) char batch[READ_SIZE];

    for (int i = 0; i < READS_PER_TURN; i++) {
        struct sockaddr_nl sender = {0};
        socklen_t size = sizeof(sender);
        ssize_t length = recvfrom(listener->fd, batch, sizeof(batch), MSG_DONTWAIT,
                                  (struct sockaddr *)&sender, &size);

        if (length < 0 && errno == ENOBUFS)
            log_overrun(&reader);
        else if (length <= 0)
            return;
        else if (sender.nl_pid == 0) /* only the kernel is believed */
            mnl_cb_run(batch, (size_t)length, 0, 0, on_message, &reader);
    }
}
