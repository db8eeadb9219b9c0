#include "ctl/jail/redirect.h"

#include "common/net/resolver_files.h"
#include "ctl/jail/network.h"
#include "ctl/system/netfilter.h"

struct family {
    const char *nft_name, *restore_tool;
    const char *loopback, *own_address;
};

static const struct family ipv4 = {"ip", "iptables-restore", "127.0.0.0/8", JAIL_ADDRESS_V4};
static const struct family ipv6 = {"ip6", "ip6tables-restore", "::1", JAIL_ADDRESS_V6};

/* Empties `rules`. */
static bool load(const char *const *argv, struct buffer *rules)
{
    struct netfilter_call call = {argv, buffer_slice(rules), .private_network = true};
    bool ok = netfilter_run(&call, NULL);

    buffer_free(rules);
    return ok;
}

static void nft_accept_local(struct buffer *rules, const struct family *family)
{
    buffer_printf(rules, "%s daddr %s accept\n%s daddr %s accept\n", family->nft_name,
                  family->loopback, family->nft_name, family->own_address);
}

static bool load_with_nft(void)
{
    struct buffer rules = {0};

    buffer_printf(&rules,
                  "table inet egress {\n"
                  "chain capture {\n"
                  "type nat hook output priority -100;\n"
                  "udp dport 53 redirect to :%d\n"
                  "tcp dport 53 redirect to :%d\n",
                  DNS_PORT, DNS_PORT);
    nft_accept_local(&rules, &ipv4);
    nft_accept_local(&rules, &ipv6);
    buffer_printf(&rules,
                  "meta l4proto tcp redirect to :%d\n"
                  "}\n"
                  "chain refuse {\n"
                  "type filter hook output priority 0;\n",
                  JAIL_TRANSPARENT_PORT);
    nft_accept_local(&rules, &ipv4);
    nft_accept_local(&rules, &ipv6);
    buffer_printf(&rules,
                  "meta l4proto tcp reject with tcp reset\n"
                  "limit rate %d/second burst %d packets log group %d\n"
                  "reject with icmpx type admin-prohibited\n"
                  "}\n"
                  "}\n",
                  REDIRECT_LOGGED_PER_SECOND, REDIRECT_LOGGED_AT_ONCE, JAIL_PACKET_GROUP);
    return load((const char *[]){"nft", "-f", "/dev/stdin", NULL}, &rules);
}

static void iptables_accept_local(struct buffer *rules, const struct family *family)
{
    buffer_printf(rules, "-A OUTPUT -d %s -j ACCEPT\n-A OUTPUT -d %s -j ACCEPT\n", family->loopback,
                  family->own_address);
}

static bool load_with_iptables(const struct family *family)
{
    const char *argv[] = {family->restore_tool, NULL};
    struct buffer rules = {0};

    buffer_printf(&rules,
                  "*nat\n"
                  "-A OUTPUT -p udp --dport 53 -j REDIRECT --to-ports %d\n"
                  "-A OUTPUT -p tcp --dport 53 -j REDIRECT --to-ports %d\n",
                  DNS_PORT, DNS_PORT);
    iptables_accept_local(&rules, family);
    buffer_printf(&rules, "-A OUTPUT -p tcp -j REDIRECT --to-ports %d\nCOMMIT\n",
                  JAIL_TRANSPARENT_PORT);
    if (!load(argv, &rules))
        return false;
    buffer_printf(&rules, "*filter\n");
    iptables_accept_local(&rules, family);
    buffer_printf(&rules,
                  "-A OUTPUT -p tcp -j REJECT --reject-with tcp-reset\n"
                  "-A OUTPUT -m limit --limit %d/second --limit-burst %d"
                  " -j NFLOG --nflog-group %d\n"
                  "-A OUTPUT -j REJECT\n"
                  "COMMIT\n",
                  REDIRECT_LOGGED_PER_SECOND, REDIRECT_LOGGED_AT_ONCE, JAIL_PACKET_GROUP);
    load(argv, &rules); /* without these, other packets are merely lost */
    return true;
}

enum coverage redirect_load(void)
{
    if (load_with_nft())
        return REDIRECT_ALL;
    if (!load_with_iptables(&ipv4))
        return REDIRECT_NONE;
    return load_with_iptables(&ipv6) ? REDIRECT_ALL : REDIRECT_IPV4;
}
