#include "ctl/firewall/iptables_text.h"

#include <ctype.h>

#include "ctl/firewall/backend.h"

const char *iptables_table_name(enum iptables_table table)
{
    static const char *const names[TABLE_COUNT] = {"filter", "security", "nat"};

    return names[table];
}

static bool has_chain(enum iptables_table table, enum chain chain)
{
    return (table == TABLE_NAT) == (chain == CHAIN_CAPTURE || chain >= CHAIN_NAT_OUTPUT);
}

static bool belongs(const struct filter *filter, int family, enum iptables_table table)
{
    return (!filter->family || filter->family == family) && has_chain(table, filter->chain) &&
           !(table == TABLE_SECURITY && filter->step == STEP_RESET);
}

size_t iptables_rule_count(const struct rule_plan *plan, int family, enum iptables_table table)
{
    size_t count = 0;

    for (size_t i = 0; i < plan->count; i++)
        count += belongs(&plan->filters[i], family, table);
    return count;
}

static void put_chain(struct buffer *out, const struct subject *subject, enum chain chain)
{
    if (chain_is_ours(chain))
        buffer_printf(out, IPTABLES_CHAIN_PREFIX "%s-", subject->id);
    for (const char *c = chain_name(chain); *c; c++)
        buffer_append_byte(out, (char)toupper((unsigned char)*c));
}

static void put_range(struct buffer *out, const char *option, struct range range, char separator)
{
    buffer_printf(out, " %s ", option);
    range_append(out, range, separator);
}

static void put_cgroup(struct buffer *out, const struct subject *subject)
{
    buffer_append(out, SLICE(" -m cgroup --path \""));
    for (const char *c = subject->cgroup; *c; c++) {
        if (*c == '\\')
            buffer_append_byte(out, '\\');
        buffer_append_byte(out, *c);
    }
    buffer_append_byte(out, '"');
}

static void put_conditions(struct buffer *out, const struct filter *filter,
                           const struct subject *subject)
{
    static const char *const flows[] = {
        [FLOW_ANY] = "",
        [FLOW_INVALID] = " -m conntrack --ctstate INVALID",
        [FLOW_RELATED] = " -m conntrack --ctstate RELATED",
        /* A packet that belongs to no connection would pass a test of direction alone. */
        [FLOW_REPLY] = " -m conntrack --ctstate ESTABLISHED,RELATED --ctdir REPLY",
        [FLOW_REDIRECTED] = " -m conntrack --ctstate DNAT",
    };
    char text[CIDR_TEXT_SIZE];

    if (filter->from_interface)
        buffer_printf(out, " -i %s", subject->interface);
    if (filter->source.base.family)
        buffer_printf(out, " -s %s", cidr_format(&filter->source, text));
    if (filter->destination.base.family)
        buffer_printf(out, " -d %s", cidr_format(&filter->destination, text));
    if (filter->protocol)
        buffer_printf(out, " -p %s", protocol_name(filter->protocol));
    if (filter->source_ports.first)
        put_range(out, "--sport", filter->source_ports, ':');
    if (filter->ports.first)
        put_range(out, "--dport", filter->ports, ':');
    if (filter->icmpv6_type)
        buffer_printf(out, " --icmpv6-type %u", filter->icmpv6_type);
    if (filter->uids)
        put_range(out, "-m owner --uid-owner", *filter->uids, '-');
    if (filter->from_cgroup)
        put_cgroup(out, subject);
    if (filter->to_this_machine)
        buffer_append(out, SLICE(" -m addrtype --dst-type LOCAL"));
    buffer_append(out, slice_of(flows[filter->flow]));
}

static void put_step(struct buffer *out, const struct filter *filter, const struct subject *subject,
                     enum iptables_table table)
{
    switch (filter->step) {
    case STEP_RETURN:
        buffer_append(out, SLICE(" -j RETURN"));
        break;
    case STEP_JUMP:
        buffer_append(out, SLICE(" -j "));
        put_chain(out, subject, filter->target);
        break;
    case STEP_REDIRECT:
        buffer_printf(out, " -j REDIRECT --to-ports %u", filter->target);
        break;
    case STEP_LOG:
        buffer_printf(out, " -m limit --limit %d/second --limit-burst %d -j NFLOG --nflog-group %u",
                      LOG_PER_SECOND, LOG_BURST, filter->target);
        break;
    case STEP_RESET:
        buffer_append(out, SLICE(" -j REJECT --reject-with tcp-reset"));
        break;
    case STEP_REJECT:
        buffer_append(out, table == TABLE_FILTER ? SLICE(" -j REJECT") : SLICE(" -j DROP"));
        break;
    case STEP_DROP:
        buffer_append(out, SLICE(" -j DROP"));
        break;
    }
}

void iptables_text(const struct rule_plan *plan, int family, enum iptables_table table,
                   size_t total, struct buffer *out)
{
    char label[LABEL_SIZE];

    for (enum chain chain = 0; chain_is_ours(chain); chain++) {
        if (has_chain(table, chain) && rule_plan_uses(plan, chain)) {
            buffer_append_byte(out, ':');
            put_chain(out, plan->subject, chain);
            buffer_append(out, SLICE(" - [0:0]\n"));
        }
    }
    for (size_t i = 0; i < plan->count; i++) {
        const struct filter *filter = &plan->filters[i];

        if (!belongs(filter, family, table))
            continue;
        buffer_append(out, chain_is_ours(filter->chain) ? SLICE("-A ") : SLICE("-I "));
        put_chain(out, plan->subject, filter->chain);
        put_conditions(out, filter, plan->subject);
        if (!chain_is_ours(filter->chain))
            buffer_printf(out, " -m comment --comment \"%s\"", label_format(plan, total, label));
        put_step(out, filter, plan->subject, table);
        buffer_append_byte(out, '\n');
    }
}
