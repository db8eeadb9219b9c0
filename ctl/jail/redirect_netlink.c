#include "ctl/jail/redirect_netlink.h"

#include <arpa/inet.h>
#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>

#include "common/net/resolver_files.h"
#include "common/store/file.h"
#include "ctl/jail/network.h"
#include "ctl/jail/redirect.h"

#define TABLE "egress"

/* One transaction. Each function adds to its last message, which takes under 400 bytes. */
struct batch {
    union {
        struct nlmsghdr first;
        char bytes[8192];
    };
    struct nlmsghdr *last;
    const char *chain;
    struct nlattr *rule, *expression, *arguments; /* those that are open */
};

static void begin_message(struct batch *b, uint16_t type, uint16_t flags)
{
    struct nfgenmsg *header;

    b->last = mnl_nlmsg_put_header(b->last ? mnl_nlmsg_get_payload_tail(b->last) : b->bytes);
    b->last->nlmsg_type = type;
    b->last->nlmsg_flags = NLM_F_REQUEST | flags;
    header = mnl_nlmsg_put_extra_header(b->last, sizeof *header);
    header->nfgen_family = NFPROTO_INET;
    header->res_id = htons(NFNL_SUBSYS_NFTABLES);
}

static void begin_object(struct batch *b, uint16_t type, uint16_t table_key, uint16_t flags)
{
    begin_message(b, (uint16_t)(NFNL_SUBSYS_NFTABLES << 8 | type), NLM_F_CREATE | flags);
    mnl_attr_put_strz(b->last, table_key, TABLE);
}

static void put_number(struct batch *b, uint16_t key, uint32_t number)
{
    mnl_attr_put_u32(b->last, key, htonl(number));
}

static void put_bytes(struct batch *b, uint16_t key, const void *bytes, size_t size)
{
    struct nlattr *data = mnl_attr_nest_start(b->last, key);

    mnl_attr_put(b->last, NFTA_DATA_VALUE, size, bytes);
    mnl_attr_nest_end(b->last, data);
}

static void add_chain(struct batch *b, const char *name, const char *type, int priority)
{
    struct nlattr *hook;

    begin_object(b, NFT_MSG_NEWCHAIN, NFTA_CHAIN_TABLE, 0);
    mnl_attr_put_strz(b->last, NFTA_CHAIN_NAME, b->chain = name);
    mnl_attr_put_strz(b->last, NFTA_CHAIN_TYPE, type);
    hook = mnl_attr_nest_start(b->last, NFTA_CHAIN_HOOK);
    put_number(b, NFTA_HOOK_HOOKNUM, NF_INET_LOCAL_OUT);
    put_number(b, NFTA_HOOK_PRIORITY, (uint32_t)priority);
    mnl_attr_nest_end(b->last, hook);
}

static void end_expression(struct batch *b)
{
    mnl_attr_nest_end(b->last, b->arguments);
    mnl_attr_nest_end(b->last, b->expression);
}

/* The first after end_rule() starts a rule. */
static void begin_expression(struct batch *b, const char *name)
{
    if (b->rule) {
        end_expression(b);
    } else {
        begin_object(b, NFT_MSG_NEWRULE, NFTA_RULE_TABLE, NLM_F_APPEND);
        mnl_attr_put_strz(b->last, NFTA_RULE_CHAIN, b->chain);
        b->rule = mnl_attr_nest_start(b->last, NFTA_RULE_EXPRESSIONS);
    }
    b->expression = mnl_attr_nest_start(b->last, NFTA_LIST_ELEM);
    mnl_attr_put_strz(b->last, NFTA_EXPR_NAME, name);
    b->arguments = mnl_attr_nest_start(b->last, NFTA_EXPR_DATA);
}

static void end_rule(struct batch *b)
{
    end_expression(b);
    mnl_attr_nest_end(b->last, b->rule);
    b->rule = NULL;
}

static void compare(struct batch *b, const void *bytes, size_t size)
{
    begin_expression(b, "cmp");
    put_number(b, NFTA_CMP_SREG, NFT_REG_1);
    put_number(b, NFTA_CMP_OP, NFT_CMP_EQ);
    put_bytes(b, NFTA_CMP_DATA, bytes, size);
}

static void match_protocol(struct batch *b, enum nft_meta_keys layer, uint8_t protocol)
{
    begin_expression(b, "meta");
    put_number(b, NFTA_META_DREG, NFT_REG_1);
    put_number(b, NFTA_META_KEY, layer);
    compare(b, &protocol, sizeof protocol);
}

static void match_header(struct batch *b, enum nft_payload_bases header, uint32_t offset,
                         const void *bytes, uint32_t size)
{
    begin_expression(b, "payload");
    put_number(b, NFTA_PAYLOAD_DREG, NFT_REG_1);
    put_number(b, NFTA_PAYLOAD_BASE, header);
    put_number(b, NFTA_PAYLOAD_OFFSET, offset);
    put_number(b, NFTA_PAYLOAD_LEN, size);
    compare(b, bytes, size);
}

static void redirect_to(struct batch *b, uint16_t port)
{
    begin_expression(b, "immediate");
    put_number(b, NFTA_IMMEDIATE_DREG, NFT_REG_1);
    put_bytes(b, NFTA_IMMEDIATE_DATA, &(uint16_t){htons(port)}, sizeof port);
    begin_expression(b, "redir");
    put_number(b, NFTA_REDIR_REG_PROTO_MIN, NFT_REG_1);
    end_rule(b);
}

static void reject(struct batch *b, enum nft_reject_types how)
{
    begin_expression(b, "reject");
    put_number(b, NFTA_REJECT_TYPE, how);
    if (how == NFT_REJECT_ICMPX_UNREACH)
        mnl_attr_put_u8(b->last, NFTA_REJECT_ICMP_CODE, NFT_REJECT_ICMPX_ADMIN_PROHIBITED);
    end_rule(b);
}

/* Accepts what goes to an address that starts with these `size` bytes. */
static void accept_to(struct batch *b, const char *text, uint32_t size)
{
    struct address address = {0};
    struct nlattr *data, *verdict;

    address_parse(slice_of(text), &address);
    match_protocol(b, NFT_META_NFPROTO, address.family == AF_INET ? NFPROTO_IPV4 : NFPROTO_IPV6);
    match_header(b, NFT_PAYLOAD_NETWORK_HEADER,
                 address.family == AF_INET ? offsetof(struct iphdr, daddr)
                                           : offsetof(struct ip6_hdr, ip6_dst),
                 address.bytes, size);
    begin_expression(b, "immediate");
    put_number(b, NFTA_IMMEDIATE_DREG, NFT_REG_VERDICT);
    data = mnl_attr_nest_start(b->last, NFTA_IMMEDIATE_DATA);
    verdict = mnl_attr_nest_start(b->last, NFTA_DATA_VERDICT);
    put_number(b, NFTA_VERDICT_CODE, NF_ACCEPT);
    mnl_attr_nest_end(b->last, verdict);
    mnl_attr_nest_end(b->last, data);
    end_rule(b);
}

static void accept_local(struct batch *b)
{
    accept_to(b, "127.0.0.0", 1);
    accept_to(b, JAIL_ADDRESS_V4, sizeof(struct in_addr));
    accept_to(b, "::1", sizeof(struct in6_addr));
    accept_to(b, JAIL_ADDRESS_V6, sizeof(struct in6_addr));
}

/* TCP has its port where UDP has. */
static void redirect_dns(struct batch *b, uint8_t protocol)
{
    match_protocol(b, NFT_META_L4PROTO, protocol);
    match_header(b, NFT_PAYLOAD_TRANSPORT_HEADER, offsetof(struct udphdr, dest),
                 &(uint16_t){htons(DNS_PORT)}, sizeof(uint16_t));
    redirect_to(b, DNS_PORT);
}

static void log_some(struct batch *b)
{
    begin_expression(b, "limit");
    mnl_attr_put_u64(b->last, NFTA_LIMIT_RATE, htobe64(REDIRECT_LOGGED_PER_SECOND));
    mnl_attr_put_u64(b->last, NFTA_LIMIT_UNIT, htobe64(1));
    put_number(b, NFTA_LIMIT_BURST, REDIRECT_LOGGED_AT_ONCE);
    begin_expression(b, "log");
    mnl_attr_put_u16(b->last, NFTA_LOG_GROUP, htons(JAIL_PACKET_GROUP));
    end_rule(b);
}

static void write_rules(struct batch *b)
{
    begin_object(b, NFT_MSG_NEWTABLE, NFTA_TABLE_NAME, 0);
    add_chain(b, "capture", "nat", -100);
    redirect_dns(b, IPPROTO_UDP);
    redirect_dns(b, IPPROTO_TCP);
    accept_local(b);
    match_protocol(b, NFT_META_L4PROTO, IPPROTO_TCP);
    redirect_to(b, JAIL_TRANSPARENT_PORT);

    add_chain(b, "refuse", "filter", 0);
    accept_local(b);
    match_protocol(b, NFT_META_L4PROTO, IPPROTO_TCP);
    reject(b, NFT_REJECT_TCP_RST);
    log_some(b);
    reject(b, NFT_REJECT_ICMPX_UNREACH);
}

/* The kernel has dealt with the batch when send() returns, and answers only what it refuses. */
bool redirect_netlink_load(void)
{
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_NETFILTER);
    struct batch b = {.bytes = {0}};

    begin_message(&b, NFNL_MSG_BATCH_BEGIN, 0);
    write_rules(&b);
    begin_message(&b, NFNL_MSG_BATCH_END, 0);

    ssize_t size = (char *)mnl_nlmsg_get_payload_tail(b.last) - b.bytes;
    bool ok = fd >= 0 && send(fd, b.bytes, (size_t)size, 0) == size &&
              recv(fd, b.bytes, sizeof b.bytes, MSG_DONTWAIT) < 0 && errno == EAGAIN;

    file_close(fd);
    return ok;
}
