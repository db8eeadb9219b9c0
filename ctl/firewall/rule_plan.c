#include "ctl/firewall/rule_plan.h"

#include <netinet/icmp6.h>
#include <stdlib.h>

#include "common/net/resolver_files.h"

enum { MLD2_LISTENER_REPORT = 143 };

static const struct cidr loopback[] = {
    {{AF_INET, {127, 0, 0, 1}}, 32},
    {{AF_INET6, {[15] = 1}}, 128},
};
static const struct cidr link_local = {{AF_INET6, {0xfe, 0x80}}, 10};
/* In a container, Docker's resolver listens here, on port 53 and on one chosen at random. */
static const struct cidr docker_resolver = {{AF_INET, {127, 0, 0, 11}}, 32};

static struct range only(uint16_t port)
{
    return (struct range){port, port};
}

static void add(struct rule_plan *plan, struct filter filter)
{
    if (filter.source.base.family)
        filter.family = filter.source.base.family;
    if (filter.destination.base.family)
        filter.family = filter.destination.base.family;
    plan->filters = xreallocarray(plan->filters, plan->count + 1, sizeof filter);
    plan->filters[plan->count++] = filter;
}

static void add_jump(struct rule_plan *plan, struct filter filter, enum chain from, enum chain to)
{
    filter.chain = from;
    filter.step = STEP_JUMP;
    filter.target = to;
    add(plan, filter);
}

/* A process on this machine is redirected to loopback; a guest, to its interface's address. */
static bool is_guest(const struct rule_plan *plan)
{
    return plan->subject->kind == SUBJECT_INTERFACE;
}

/* Adds the filter once for each port to which traffic is redirected. */
static void add_for_listeners(struct rule_plan *plan, const struct allowed_ports *allowed,
                              struct filter filter)
{
    filter.protocol = IPPROTO_TCP;
    filter.ports = only(allowed->transparent);
    add(plan, filter);
    filter.ports = only(allowed->dns);
    add(plan, filter);
    filter.protocol = IPPROTO_UDP;
    add(plan, filter);
}

/* Lets the proxy port and the openings pass through the chain. */
static void add_direct_ports(struct rule_plan *plan, const struct allowed_ports *allowed,
                             enum chain chain)
{
    /* What reaches the input hook is for this machine already, if perhaps by broadcast. */
    bool check_address = chain == CHAIN_CAPTURE || !is_guest(plan);

    for (size_t i = 0; i < allowed->proxy.count; i++) {
        const struct address *address = &allowed->proxy.at[i].address;
        struct filter filter = {chain, address->family, .protocol = IPPROTO_TCP,
                                .ports = only(allowed->proxy.at[i].port)};

        if (address_is_unspecified(address))
            filter.to_this_machine = check_address;
        else
            filter.destination = cidr_around(address, address_bits(address));
        if (!is_guest(plan) || !address_is_loopback(address))
            add(plan, filter);
    }
    for (size_t i = 0; i < allowed->opening_count; i++) {
        const struct open_ports *opening = &allowed->openings[i];

        add(plan, (struct filter){chain, .to_this_machine = check_address,
                                  .protocol = opening->protocol, .ports = opening->ports});
        if (chain == CHAIN_ADMIT && !is_guest(plan)) /* the server may be confined too */
            add(plan, (struct filter){chain, .to_this_machine = true, .protocol = opening->protocol,
                                      .source_ports = opening->ports, .flow = FLOW_REPLY});
    }
}

static void add_capture(struct rule_plan *plan, const struct allowed_ports *allowed)
{
    struct filter redirect = {CHAIN_CAPTURE, .protocol = IPPROTO_UDP, .ports = only(DNS_PORT),
                              .step = STEP_REDIRECT, .target = allowed->dns};

    add(plan, redirect);
    redirect.protocol = IPPROTO_TCP;
    add(plan, redirect);
    add_direct_ports(plan, allowed, CHAIN_CAPTURE);
    redirect.ports = (struct range){0};
    redirect.target = allowed->transparent;
    add(plan, redirect);
}

/* No rule passes a flow for being established, so those opened earlier end like any other. */
static void add_admit(struct rule_plan *plan, const struct allowed_ports *allowed)
{
    static const uint8_t link_upkeep[] = {ND_ROUTER_SOLICIT, ND_NEIGHBOR_SOLICIT,
                                          ND_NEIGHBOR_ADVERT, MLD_LISTENER_REPORT,
                                          MLD2_LISTENER_REPORT};

    if (is_guest(plan)) {
        add_for_listeners(plan, allowed, (struct filter){CHAIN_ADMIT, .flow = FLOW_REDIRECTED});
        for (size_t i = 0; i < COUNT_OF(link_upkeep); i++)
            add(plan, (struct filter){CHAIN_ADMIT, AF_INET6, .protocol = IPPROTO_ICMPV6,
                                      .icmpv6_type = link_upkeep[i]});
        /* Errors about our own packets, such as that one was too big. */
        add(plan,
            (struct filter){CHAIN_ADMIT, AF_INET, .protocol = IPPROTO_ICMP, .flow = FLOW_RELATED});
        add(plan, (struct filter){CHAIN_ADMIT, AF_INET6, .protocol = IPPROTO_ICMPV6,
                                  .flow = FLOW_RELATED});
    } else {
        for (size_t i = 0; i < COUNT_OF(loopback); i++)
            add_for_listeners(plan, allowed,
                              (struct filter){CHAIN_ADMIT, .destination = loopback[i]});
        add_jump(plan, (struct filter){.destination = docker_resolver}, CHAIN_ADMIT, CHAIN_REFUSE);
    }
    add_direct_ports(plan, allowed, CHAIN_ADMIT);
    add_jump(plan, (struct filter){0}, CHAIN_ADMIT, CHAIN_REFUSE);
}

static void add_refuse(struct rule_plan *plan, const struct allowed_ports *allowed)
{
    if (allowed->inbound)
        add(plan, (struct filter){CHAIN_REFUSE, .flow = FLOW_REPLY});
    /* A stray segment of a redirected connection lands here, and a reset would end all of it. */
    add(plan, (struct filter){CHAIN_REFUSE, .flow = FLOW_INVALID, .step = STEP_DROP});
    if (allowed->log_group)
        add(plan, (struct filter){CHAIN_REFUSE, .step = STEP_LOG, .target = allowed->log_group});
    add(plan, (struct filter){CHAIN_REFUSE, .protocol = IPPROTO_TCP, .step = STEP_RESET});
    add(plan, (struct filter){CHAIN_REFUSE, .step = STEP_REJECT});
}

static void hook_process(struct rule_plan *plan, struct filter match)
{
    add_jump(plan, match, CHAIN_OUTPUT, CHAIN_ADMIT);
    add_jump(plan, match, CHAIN_NAT_OUTPUT, CHAIN_CAPTURE);
}

static void hook_guest(struct rule_plan *plan, struct filter match, bool captured)
{
    match.from_interface = true;
    add_jump(plan, match, CHAIN_INPUT, CHAIN_ADMIT);
    add_jump(plan, match, CHAIN_FORWARD, CHAIN_REFUSE);
    if (captured)
        add_jump(plan, match, CHAIN_NAT_PREROUTING, CHAIN_CAPTURE);
}

/* The guest also has addresses that no source names: in the other family, and on the link. */
static void hook_sources(struct rule_plan *plan)
{
    bool v4 = false, v6 = false;

    for (size_t i = 0; i < plan->subject->source_count; i++) {
        const struct cidr *source = &plan->subject->sources[i];

        hook_guest(plan, (struct filter){.source = *source}, true);
        *(source->base.family == AF_INET ? &v4 : &v6) = true;
    }
    if (!v4)
        hook_guest(plan, (struct filter){.family = AF_INET}, false);
    if (v6)
        hook_guest(plan, (struct filter){.source = link_local}, false);
    else
        hook_guest(plan, (struct filter){.family = AF_INET6}, false);
}

static void add_guard(struct rule_plan *plan, const struct allowed_ports *allowed)
{
    add(plan, (struct filter){CHAIN_GUARD, .flow = FLOW_REDIRECTED});
    add(plan, (struct filter){CHAIN_GUARD, .flow = FLOW_REPLY});
    add(plan, (struct filter){CHAIN_GUARD, .flow = FLOW_INVALID, .step = STEP_DROP});
    add(plan, (struct filter){CHAIN_GUARD, .step = STEP_REJECT});
    add_for_listeners(plan, allowed,
                      (struct filter){CHAIN_INPUT, .step = STEP_JUMP, .target = CHAIN_GUARD});
}

void rule_plan_make(struct rule_plan *plan, const struct subject *subject, const char *sandbox,
                    const struct allowed_ports *allowed)
{
    *plan = (struct rule_plan){.subject = subject, .sandbox = sandbox};
    add_refuse(plan, allowed);
    add_admit(plan, allowed);
    add_capture(plan, allowed);

    for (size_t i = 0; i < subject->uid_count; i++)
        hook_process(plan, (struct filter){.uids = &subject->uids[i]});
    if (subject->kind == SUBJECT_CGROUP)
        hook_process(plan, (struct filter){.from_cgroup = true});
    if (subject->source_count)
        hook_sources(plan);
    else if (is_guest(plan))
        hook_guest(plan, (struct filter){0}, true);
    if (is_guest(plan))
        add_guard(plan, allowed);
}

void rule_plan_free(struct rule_plan *plan)
{
    free(plan->filters);
    *plan = (struct rule_plan){0};
}

bool rule_plan_uses(const struct rule_plan *plan, enum chain chain)
{
    for (size_t i = 0; i < plan->count; i++)
        if (plan->filters[i].chain == chain)
            return true;
    return false;
}

const char *chain_name(enum chain chain)
{
    static const char *const names[CHAIN_COUNT] = {
        [CHAIN_REFUSE] = "refuse",
        [CHAIN_ADMIT] = "admit",
        [CHAIN_GUARD] = "guard",
        [CHAIN_CAPTURE] = "capture",
        [CHAIN_OUTPUT] = "output",
        [CHAIN_INPUT] = "input",
        [CHAIN_FORWARD] = "forward",
        [CHAIN_NAT_OUTPUT] = "output",
        [CHAIN_NAT_PREROUTING] = "prerouting",
    };

    return names[chain];
}

const char *protocol_name(uint8_t protocol)
{
    switch (protocol) {
    case IPPROTO_TCP:
        return "tcp";
    case IPPROTO_UDP:
        return "udp";
    case IPPROTO_ICMP:
        return "icmp";
    default:
        return "icmpv6";
    }
}

void range_append(struct buffer *out, struct range range, char separator)
{
    buffer_append_number(out, range.first);
    if (range.last != range.first)
        buffer_printf(out, "%c%u", separator, range.last);
}
