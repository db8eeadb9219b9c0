/* The rules that confine a subject, decided once for both back ends to spell. */
#pragma once

#include "common/store/sandbox.h"
#include "ctl/firewall/confined_subject.h"

enum { OPENINGS_MAX = 16, LOG_PER_SECOND = 20, LOG_BURST = 50 };

/* Ports of this machine that the subject may use directly. */
struct open_ports {
    uint8_t protocol;
    struct range ports;
};

/* Where the subject's traffic may go. */
struct allowed_ports {
    uint16_t transparent, dns; /* the ports to which it is redirected */
    struct ports proxy;
    uint16_t log_group; /* for NFLOG; 0 for none */
    struct open_ports openings[OPENINGS_MAX];
    size_t opening_count;
    bool inbound; /* it may answer connections that others open */
};

/* Ours come first, each before those that jump to it. The kernel's hold only jumps to ours. */
enum chain {
    CHAIN_REFUSE,  /* logs and rejects */
    CHAIN_ADMIT,   /* returns for the exits, and refuses all else */
    CHAIN_GUARD,   /* keeps strangers from listeners that are open on every address */
    CHAIN_CAPTURE, /* redirects TCP and DNS */
    CHAIN_OUTPUT,
    CHAIN_INPUT,
    CHAIN_FORWARD,
    CHAIN_NAT_OUTPUT,
    CHAIN_NAT_PREROUTING,
    CHAIN_COUNT,
};

enum step { STEP_RETURN, STEP_JUMP, STEP_REDIRECT, STEP_LOG, STEP_RESET, STEP_REJECT, STEP_DROP };
enum flow { FLOW_ANY, FLOW_INVALID, FLOW_RELATED, FLOW_REPLY, FLOW_REDIRECTED };

/* A zeroed condition holds for every packet. */
struct filter {
    enum chain chain;
    uint8_t family;

    const struct range *uids;
    bool from_cgroup, from_interface; /* the subject's */
    struct cidr source, destination;
    bool to_this_machine;
    uint8_t protocol;
    struct range source_ports, ports;
    uint8_t icmpv6_type;
    enum flow flow;

    enum step step;
    unsigned target; /* a chain, a port or an NFLOG group */
};

/* It borrows the subject and the sandbox's name. */
struct rule_plan {
    const struct subject *subject;
    const char *sandbox;
    struct filter *filters;
    size_t count;
};

void rule_plan_make(struct rule_plan *plan, const struct subject *subject, const char *sandbox,
                    const struct allowed_ports *allowed);
void rule_plan_free(struct rule_plan *plan);

bool rule_plan_uses(const struct rule_plan *plan, enum chain chain);

static inline bool chain_is_ours(enum chain chain)
{
    return chain <= CHAIN_CAPTURE;
}

/* In lower case, or for one of the kernel's, the name of its hook. */
const char *chain_name(enum chain chain);
const char *protocol_name(uint8_t protocol);
/* FIRST, or FIRST and LAST around the separator. */
void range_append(struct buffer *out, struct range range, char separator);
