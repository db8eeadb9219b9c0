/* A verdict together with the rules that led to it, for the code that explains one. Traces point
 * into the policies that they came from. */
#pragma once

#include "rules/rule.h"

/* A question, perhaps about a policy with one change made: that is how a fix is tried out. */
struct policy_query {
    struct question question;
    const struct rule *added;   /* as if in the sandbox's own policy */
    const struct rule *removed; /* as if gone */
};

/* The step of the decision that settled it. */
enum decision_step {
    STEP_DEFAULT,
    STEP_OWNER,     /* `rule` owns the destination */
    STEP_FILTER,    /* `rule` is a filter that fits */
    STEP_INHERITED, /* `rule` is a block or an ask that owns it in an ancestor */
    STEP_NARROWED,  /* its owners, `rule` among them, have methods or paths that do not fit */
    STEP_GRANT,     /* `rule` is a grant that answers an ask */
    STEP_INSPECTED, /* it would be tunnelled, but `rule` must see its requests */
    STEP_METERED,   /* it would be tunnelled, but a limit on tokens or cost must see its requests */
    STEP_REGEX_LIMIT, /* the regular expression of `rule` hit its limit */
    STEP_READINGS,    /* `rule` has paths, and the path has too many readings to judge */
    STEP_ADDRESS,     /* the address rule `rule` decided about the address */
    STEP_BUILTIN,     /* `builtin` refuses the address */
};

/* What it takes to reach an address that is blocked from the start. */
enum remedy { REMEDY_PRIVATE, REMEDY_ADDRESS_RULE, REMEDY_NONE };

struct builtin {
    const char *name; /* "a loopback address" */
    enum remedy remedy;
};

struct decision_trace {
    struct verdict verdict;
    enum decision_step step;
    const struct rule *rule;
    const struct rule *owner;        /* the one that wins among the owners, or NULL */
    const struct builtin *builtin;   /* for STEP_BUILTIN */
    const struct api_action *action; /* the one that fared worst, or NULL */
    bool other_reading;              /* the path as sent would have fared better */
};

/* As judge() and judge_address(). `machine` may be NULL. */
struct decision_trace trace_verdict(const struct policy_query *query);
struct decision_trace trace_address_verdict(const struct policy_query *query,
                                            const struct verdict *verdict,
                                            const struct address *address,
                                            const struct machine *machine);

/* False for a rule that has expired, covers other ports, or that the query supposes gone.
 * `level` is the part of the chain that it belongs to. */
bool policy_query_counts(const struct policy_query *query, const struct ruleset *level,
                         const struct rule *rule);

/* The part of the chain that `rule` belongs to, or NULL. */
const struct ruleset *ruleset_holding(const struct ruleset *rules, const struct rule *rule);

/* Names the rule, which may be NULL, in the trace and in its verdict. */
void decision_trace_settle(struct decision_trace *trace, enum decision_step step,
                           const struct rule *rule);
struct decision_trace decision_trace_denial(enum reason reason, enum decision_step step,
                                            const struct rule *rule);
