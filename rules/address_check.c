/* The address step: the last look at an address before it is dialled. It can only refuse. */
#include "rules/decision_trace.h"

static const struct builtin loopback = {"a loopback address", REMEDY_PRIVATE};
static const struct builtin private_network = {"a private address", REMEDY_PRIVATE};
static const struct builtin own = {"an address of this machine", REMEDY_PRIVATE};
static const struct builtin link_local = {"a link-local address", REMEDY_ADDRESS_RULE};
static const struct builtin metadata = {"a cloud metadata service", REMEDY_ADDRESS_RULE};
static const struct builtin multicast = {"a multicast or broadcast address", REMEDY_NONE};
static const struct builtin unspecified = {"an unspecified address", REMEDY_NONE};
static const struct builtin synthetic = {"in the proxy's synthetic DNS range", REMEDY_NONE};
static const struct builtin listener = {"a port of the proxy itself", REMEDY_NONE};

#define V4(prefix, ...)                                                                            \
    {                                                                                              \
        {AF_INET, {__VA_ARGS__}}, prefix                                                           \
    }
#define V6(prefix, ...)                                                                            \
    {                                                                                              \
        {AF_INET6, {__VA_ARGS__}}, prefix                                                          \
    }

static const struct {
    struct cidr range;
    const struct builtin *builtin;
} reserved[] = {
    {V4(8, 0), &unspecified},
    {V4(8, 10), &private_network},
    {V4(10, 100, 64), &private_network},
    {V4(8, 127), &loopback},
    {V4(16, 169, 254), &link_local},
    {V4(12, 172, 16), &private_network},
    {V4(16, 192, 168), &private_network},
    {V4(4, 224), &multicast},
    {V4(32, 255, 255, 255, 255), &multicast},
    {V4(32, 169, 254, 169, 254), &metadata}, /* most clouds */
    {V4(32, 169, 254, 170, 2), &metadata},   /* Amazon ECS */
    {V4(32, 169, 254, 170, 23), &metadata},  /* Amazon EKS */
    {V4(32, 169, 254, 0, 23), &metadata},    /* Tencent */
    {V4(32, 169, 254, 42, 42), &metadata},   /* Scaleway */
    {V4(32, 168, 63, 129, 16), &metadata},   /* Azure */
    {V4(32, 100, 100, 100, 200), &metadata}, /* Alibaba */
    {V4(32, 192, 0, 0, 192), &metadata},     /* Oracle */
    {V6(128, 0), &unspecified},
    {V6(128, [15] = 1), &loopback},
    {V6(7, 0xfc), &private_network},
    {V6(10, 0xfe, 0x80), &link_local},
    {V6(10, 0xfe, 0xc0), &private_network},
    {V6(8, 0xff), &multicast},
    {V6(128, 0xfd, 0x00, 0x0e, 0xc2, [14] = 0x02, 0x54), &metadata}, /* Amazon EC2 */
    {V6(128, 0xfd, 0x00, 0x0e, 0xc2, [15] = 0x23), &metadata},       /* Amazon EKS */
    {V6(128, 0xfd, 0x20, 0x00, 0xce, [14] = 0x02, 0x54), &metadata}, /* Google */
};

static bool is_own(const struct machine *machine, const struct address *address)
{
    for (size_t i = 0; i < machine->address_count; i++) {
        struct address candidate = address_unwrap(&machine->addresses[i]);
        if (address_equals(&candidate, address))
            return true;
    }
    return false;
}

static bool reaches_listener(const struct machine *machine, const struct address *address,
                             uint16_t port)
{
    for (size_t i = 0; i < machine->listener_count; i++) {
        if (machine->listeners[i].port != port)
            continue;
        struct address bound = address_unwrap(&machine->listeners[i].address);
        /* The kernel takes a connection to the unspecified address to this machine. */
        if (address_equals(&bound, address) || address_is_unspecified(address))
            return true;
        if (address_is_unspecified(&bound) &&
            (address_is_loopback(address) || is_own(machine, address)))
            return true;
    }
    return false;
}

/* The built-in blocks of an address that are not lifted. */
struct barrier {
    const struct builtin *builtin; /* the hardest to lift */
    unsigned prefix;               /* of the longest */
    bool allow_private;
};

static void barrier_raise(struct barrier *barrier, const struct builtin *builtin, unsigned prefix)
{
    if (barrier->allow_private && builtin->remedy == REMEDY_PRIVATE)
        return;
    if (prefix > barrier->prefix)
        barrier->prefix = prefix;
    if (!barrier->builtin || builtin->remedy >= barrier->builtin->remedy)
        barrier->builtin = builtin;
}

static struct barrier find_barrier(const struct address *address, const struct machine *machine,
                                   bool allow_private)
{
    struct barrier barrier = {.allow_private = allow_private};

    /* Every machine has the loopback addresses, and a rule for their range should open them. */
    if (machine && !address_is_loopback(address) && is_own(machine, address))
        barrier_raise(&barrier, &own, address_bits(address));
    if (machine && machine->synthetic.base.family && cidr_contains(&machine->synthetic, address))
        barrier_raise(&barrier, &synthetic, machine->synthetic.prefix);
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (reserved[i].range.base.family == address->family &&
            cidr_contains(&reserved[i].range, address))
            barrier_raise(&barrier, reserved[i].builtin, reserved[i].range.prefix);
    return barrier;
}

/* What the user's address rules say. */
struct tally {
    const struct policy_query *query;
    const struct ruleset *level;
    bool as_given; /* the client chose this address itself, so its ask rules have had their say */
    bool tunnel;

    const struct rule *longest;
    bool longest_private;
    const struct rule *ask;   /* the longest ask filter that fits: it admits, but lifts no block */
    const struct rule *block; /* a filter that fits, or an ancestor's longest rule */
    const struct rule *inspector;
};

static bool fits(const struct rule *rule, const struct request_facts *request)
{
    if (!rule->scope)
        return true;
    if (!request)
        return rule->action != RULE_BLOCK;
    return rule_fits_request(rule, request);
}

static int prefix_of(const struct rule *rule)
{
    return rule ? rule->pattern->range.prefix : -1;
}

static void tally_rule(const struct rule *rule, void *context)
{
    struct tally *tally = context;

    if (rule->action == RULE_GRANT || !policy_query_counts(tally->query, tally->level, rule))
        return;
    if (tally->tunnel && rule_inspects(rule))
        tally->inspector = rule;
    if (!fits(rule, tally->query->question.request) ||
        (rule->action == RULE_ASK && !tally->as_given))
        return;
    if (rule_is_filter(rule)) {
        if (rule->action == RULE_BLOCK)
            tally->block = rule;
        else if (prefix_of(rule) > prefix_of(tally->ask))
            tally->ask = rule;
        return;
    }
    int margin = prefix_of(rule) - prefix_of(tally->longest);
    if (margin < 0)
        return;
    tally->longest_private = rule->allow_private || (margin == 0 && tally->longest_private);
    if (margin > 0 || rule->action > tally->longest->action)
        tally->longest = rule;
}

static void tally_chain(struct tally *tally, const struct ruleset *level,
                        const struct address *address)
{
    if (level->parent) {
        tally_chain(tally, level->parent, address);
        if (tally->longest && tally->longest->action == RULE_BLOCK)
            tally->block = tally->longest;
    }
    tally->level = level;
    policy_visit_address(level->policy, address, tally_rule, tally);
}

static struct tally take_tally(const struct policy_query *query, const struct verdict *verdict,
                               const struct address *address)
{
    const struct rule *added = query->added;
    struct tally tally = {
        .query = query,
        .as_given = verdict->dial_given || host_is_address(&query->question.destination->host),
        .tunnel = verdict->action == ACTION_TCP || verdict->action == ACTION_BYPASS,
    };

    tally_chain(&tally, query->question.rules, address);
    if (added && pattern_is_numeric(added->pattern) &&
        cidr_contains(&added->pattern->range, address))
        tally_rule(added, &tally);
    return tally;
}

static struct decision_trace refuse_builtin(const struct builtin *builtin)
{
    struct decision_trace trace = decision_trace_denial(REASON_PRIVATE_ADDRESS, STEP_BUILTIN, NULL);

    trace.builtin = builtin;
    return trace;
}

struct decision_trace trace_address_verdict(const struct policy_query *query,
                                            const struct verdict *verdict,
                                            const struct address *address,
                                            const struct machine *machine)
{
    struct decision_trace passed = {.verdict = *verdict};
    struct address judged = address_unwrap(address);

    if (verdict->action == ACTION_DENY)
        return passed;
    if (machine && reaches_listener(machine, &judged, query->question.destination->port))
        return refuse_builtin(&listener);

    struct tally tally = take_tally(query, verdict, &judged);
    const struct rule *longest = tally.longest;
    if (tally.block || (longest && longest->action == RULE_BLOCK))
        return decision_trace_denial(REASON_BLOCKED, STEP_ADDRESS,
                                     tally.block ? tally.block : longest);
    if (tally.inspector)
        return decision_trace_denial(REASON_PROTOCOL_NOT_ALLOWED, STEP_INSPECTED, tally.inspector);

    struct barrier barrier =
        find_barrier(&judged, machine, verdict->allow_private || tally.longest_private);
    if (prefix_of(tally.ask) > prefix_of(longest))
        longest = tally.ask;
    if (barrier.builtin && prefix_of(longest) < (int)barrier.prefix)
        return refuse_builtin(barrier.builtin);
    if (longest) {
        passed.step = STEP_ADDRESS;
        passed.rule = longest;
    }
    return passed;
}

struct verdict judge_address(const struct question *question, const struct verdict *verdict,
                             const struct address *address, const struct machine *machine)
{
    struct policy_query query = {.question = *question};

    return trace_address_verdict(&query, verdict, address, machine).verdict;
}
