/* A verdict together with the rules that led to it, for the code that explains one. Findings point
 * into the policies that they came from. */
#pragma once

#include "rules/rule.h"

/* A question, perhaps about a policy with one change made: that is how a fix is tried out. */
struct inquiry {
    struct question question;
    const struct rule *added;   /* as if in the sandbox's own policy */
    const struct rule *removed; /* as if gone */
};

/* The step of the decision that settled it. */
enum ground {
    GROUND_DEFAULT,
    GROUND_OWNER,       /* `rule` owns the destination */
    GROUND_FILTER,      /* `rule` is a filter that fits */
    GROUND_INHERITED,   /* `rule` is a block or an ask that owns it in an ancestor */
    GROUND_NARROWED,    /* its owners, `rule` among them, have methods or paths that do not fit */
    GROUND_GRANT,       /* `rule` is a grant that answers an ask */
    GROUND_INSPECTED,   /* it would be tunnelled, but `rule` must see its requests */
    GROUND_REGEX_LIMIT, /* the regular expression of `rule` hit its limit */
    GROUND_READINGS,    /* `rule` has paths, and the path has too many readings to judge */
    GROUND_ADDRESS,     /* the address rule `rule` decided about the address */
    GROUND_BUILTIN,     /* `builtin` refuses the address */
};

/* What it takes to reach an address that is blocked from the start. */
enum remedy { REMEDY_PRIVATE, REMEDY_ADDRESS_RULE, REMEDY_NONE };

struct builtin {
    const char *name; /* "a loopback address" */
    enum remedy remedy;
};

struct finding {
    struct verdict verdict;
    enum ground ground;
    const struct rule *rule;
    const struct rule *owner;      /* the one that wins among the owners, or NULL */
    const struct builtin *builtin; /* for GROUND_BUILTIN */
    bool other_reading;            /* the path as sent would have fared better */
};

/* As judge() and judge_address(). `machine` may be NULL. */
struct finding find_verdict(const struct inquiry *inquiry);
struct finding find_address_verdict(const struct inquiry *inquiry, const struct verdict *verdict,
                                    const struct address *address, const struct machine *machine);

/* False for a rule that has expired, covers other ports, or that the inquiry supposes gone.
 * `level` is the part of the chain that it belongs to. */
bool inquiry_counts(const struct inquiry *inquiry, const struct ruleset *level,
                    const struct rule *rule);

/* The part of the chain that `rule` belongs to, or NULL. */
const struct ruleset *ruleset_holding(const struct ruleset *rules, const struct rule *rule);

/* Names the rule, which may be NULL, in the finding and in its verdict. */
void finding_settle(struct finding *finding, enum ground ground, const struct rule *rule);
struct finding finding_denial(enum reason reason, enum ground ground, const struct rule *rule);
