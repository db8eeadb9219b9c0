/* The nft back end: a table for each subject, for both families, replaced in one transaction. What
 * other tables accept does not get past it. */
#include <stdlib.h>

#include "ctl/firewall/backend.h"
#include "ctl/system/netfilter.h"

#define TABLE_PREFIX "egress_"

static void put_address(struct buffer *out, const char *field, const struct cidr *cidr)
{
    char text[CIDR_TEXT_SIZE];

    if (cidr->base.family)
        buffer_printf(out, "%s %s %s ", cidr->base.family == AF_INET ? "ip" : "ip6", field,
                      cidr_format(cidr, text));
}

static void put_range(struct buffer *out, const char *field, struct range range)
{
    buffer_printf(out, "%s ", field);
    range_append(out, range, '-');
    buffer_append_byte(out, ' ');
}

static void put_cgroup(struct buffer *out, const struct subject *subject)
{
    unsigned level = 1;

    for (const char *c = subject->cgroup; *c; c++)
        level += *c == '/';
    buffer_printf(out, "socket cgroupv2 level %u \"%s%s\" ", level, subject->cgroup_mount,
                  subject->cgroup);
}

static void put_conditions(struct buffer *out, const struct filter *filter,
                           const struct subject *subject)
{
    static const char *const flows[] = {
        [FLOW_ANY] = "",
        [FLOW_INVALID] = "ct state invalid ",
        [FLOW_RELATED] = "ct state related ",
        [FLOW_REPLY] = "ct direction reply ",
        [FLOW_REDIRECTED] = "ct status dnat ",
    };

    if (filter->family && !filter->source.base.family && !filter->destination.base.family)
        buffer_printf(out, "meta nfproto %s ", filter->family == AF_INET ? "ipv4" : "ipv6");
    if (filter->uids)
        put_range(out, "meta skuid", *filter->uids);
    if (filter->from_cgroup)
        put_cgroup(out, subject);
    if (filter->from_interface)
        buffer_printf(out, "iifname \"%s\" ", subject->interface);
    put_address(out, "saddr", &filter->source);
    put_address(out, "daddr", &filter->destination);
    if (filter->protocol)
        buffer_printf(out, "meta l4proto %s ", protocol_name(filter->protocol));
    if (filter->source_ports.first)
        put_range(out, "th sport", filter->source_ports);
    if (filter->ports.first)
        put_range(out, "th dport", filter->ports);
    if (filter->icmpv6_type)
        buffer_printf(out, "icmpv6 type %u ", filter->icmpv6_type);
    if (filter->to_this_machine)
        buffer_append(out, SLICE("fib daddr type local "));
    buffer_append(out, slice_of(flows[filter->flow]));
}

static void put_step(struct buffer *out, const struct filter *filter)
{
    switch (filter->step) {
    case STEP_RETURN:
        buffer_append(out, SLICE("return"));
        break;
    case STEP_JUMP:
        buffer_printf(out, "jump %s", chain_name(filter->target));
        break;
    case STEP_REDIRECT:
        buffer_printf(out, "redirect to :%u", filter->target);
        break;
    case STEP_LOG:
        buffer_printf(out, "limit rate %d/second burst %d packets log group %u", LOG_PER_SECOND,
                      LOG_BURST, filter->target);
        break;
    case STEP_RESET:
        buffer_append(out, SLICE("reject with tcp reset"));
        break;
    case STEP_REJECT:
        buffer_append(out, SLICE("reject"));
        break;
    case STEP_DROP:
        buffer_append(out, SLICE("drop"));
        break;
    }
}

static void put_chain(struct buffer *out, const struct rule_plan *plan, enum chain chain)
{
    bool nat = chain >= CHAIN_NAT_OUTPUT;
    char label[LABEL_SIZE];

    buffer_printf(out, "\tchain %s%s {\n", nat ? "nat_" : "", chain_name(chain));
    /* The first translation wins, and Docker's are at -100. */
    if (!chain_is_ours(chain))
        buffer_printf(out, "\t\ttype %s hook %s priority %d; policy accept;\n",
                      nat ? "nat" : "filter", chain_name(chain), nat ? -110 : -10);
    for (const struct filter *filter = plan->filters; filter < plan->filters + plan->count;
         filter++) {
        if (filter->chain != chain)
            continue;
        buffer_append(out, SLICE("\t\t"));
        put_conditions(out, filter, plan->subject);
        put_step(out, filter);
        if (!chain_is_ours(chain))
            buffer_printf(out, " comment \"%s\"", label_format(plan, plan->count, label));
        buffer_append_byte(out, '\n');
    }
    buffer_append(out, SLICE("\t}\n"));
}

/* Adding the table first makes deleting it safe. */
static void put_removal(struct buffer *out, const char *id)
{
    buffer_printf(out, "add table inet " TABLE_PREFIX "%s\n", id);
    buffer_printf(out, "delete table inet " TABLE_PREFIX "%s\n", id);
}

static void show(const struct rule_plan *plan, struct buffer *out)
{
    put_removal(out, plan->subject->id);
    buffer_printf(out, "table inet " TABLE_PREFIX "%s {\n", plan->subject->id);
    for (enum chain chain = 0; chain < CHAIN_COUNT; chain++)
        if (rule_plan_uses(plan, chain))
            put_chain(out, plan, chain);
    buffer_append(out, SLICE("}\n"));
}

/* Frees the script. */
static bool load(struct buffer *script, struct diag *diag)
{
    const char *const argv[] = {"nft", "-f", "-", NULL};
    bool ok = netfilter_run(&(struct netfilter_call){argv, .input = buffer_slice(script)}, diag);

    buffer_free(script);
    return ok;
}

static bool apply(const struct rule_plan *plan, struct diag *diag)
{
    struct buffer script = {0};

    show(plan, &script);
    return load(&script, diag);
}

static bool remove_table(const char *id, struct diag *diag)
{
    struct buffer script = {0};

    put_removal(&script, id);
    return load(&script, diag);
}

static bool survey_table(struct installed *installed, struct diag *diag)
{
    char *table = xasprintf(TABLE_PREFIX "%s", installed->id);
    const char *const argv[] = {"nft", "--handle", "list", "table", "inet", table, NULL};
    struct buffer listing = {0};
    bool ok = netfilter_run(&(struct netfilter_call){argv, .output = &listing}, diag);

    /* Within a chain, only rules have a handle. */
    for (struct slice rest = buffer_slice(&listing); ok && rest.length;) {
        struct slice line = slice_split(&rest, '\n');

        if (slice_starts_with(line, SLICE("\t\t")) &&
            memmem(line.data, line.length, "# handle", strlen("# handle")))
            ok = installed_note_rule(installed, line, diag);
    }
    buffer_free(&listing);
    free(table);
    return ok;
}

static bool survey_tables(struct installed_list *survey, struct diag *diag)
{
    const struct slice prefix = SLICE("table inet " TABLE_PREFIX);
    const char *const argv[] = {"nft", "list", "tables", NULL};
    struct buffer listing = {0};
    bool ok = netfilter_run(&(struct netfilter_call){argv, .output = &listing}, diag);

    for (struct slice rest = buffer_slice(&listing); ok && rest.length;) {
        struct slice line = slice_split(&rest, '\n');
        struct installed *installed = NULL;

        if (slice_starts_with(line, prefix) && line.length == prefix.length + SUBJECT_ID_LENGTH)
            installed = survey_entry(survey, &nft_backend, slice_skip(line, prefix.length));
        ok = !installed || survey_table(installed, diag);
    }
    buffer_free(&listing);
    return ok;
}

const struct backend nft_backend = {"nft", "nft", show, apply, remove_table, survey_tables};
