/* The two ways of getting rules into the kernel, and the label by which they are found again. The
 * kernel's tables are the only record of what is applied. */
#pragma once

#include "ctl/firewall/rule_plan.h"

enum { LABEL_SIZE = 128 }; /* the longest comment that nft takes */

/* A firewall that is in the kernel. */
struct installed {
    const struct backend *backend;
    char id[SUBJECT_ID_LENGTH + 1];
    size_t rules_found;

    /* From its label; zero if no rule with one is left. */
    size_t rules_applied;
    uint64_t cgroup_inode;
    char sandbox[SANDBOX_NAME_MAX + 1];
    char subject[LABEL_SIZE];
    bool subject_cut; /* the label had no room for all of it */
};

struct installed_list {
    struct installed *items;
    size_t count;
};

struct backend {
    const char *name;
    const char *tool; /* without which it is of no use */

    /* Appends the rules as its tools read them. */
    void (*show)(const struct rule_plan *plan, struct buffer *out);
    /* Puts them in the place of the subject's earlier ones, which stay if it fails. */
    bool (*apply)(const struct rule_plan *plan, struct diag *diag);
    bool (*remove)(const char *id, struct diag *diag);
    /* Adds its firewalls. */
    bool (*survey)(struct installed_list *survey, struct diag *diag);
};

extern const struct backend nft_backend, iptables_backend;

/* The comment for the rules in the kernel's own chains. It needs no escaping. */
const char *label_format(const struct rule_plan *plan, size_t rule_count, char label[LABEL_SIZE]);

/* The entry with the id that `text` starts with, added if it is new. NULL if there is no id. */
struct installed *survey_entry(struct installed_list *survey, const struct backend *backend,
                               struct slice text);
/* Counts a rule, and reads its label if the text has one. Fails if that is of a newer format. */
bool installed_note_rule(struct installed *installed, struct slice text, struct diag *diag);
