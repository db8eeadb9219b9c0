/* A plan's rules as iptables-restore reads them. */
#pragma once

#include "ctl/firewall/rule_plan.h"

#define IPTABLES_CHAIN_PREFIX "EGRESS-"

/* In the order of loading, so that traffic is denied before any is redirected.
 *
 * Docker and others put their own ACCEPT rules at the head of the filter table whenever they start,
 * and would then outrank ours. The security table comes later and is left alone, so it gets a
 * second copy, which drops because it cannot reject. */
enum iptables_table { TABLE_FILTER, TABLE_SECURITY, TABLE_NAT, TABLE_COUNT };

const char *iptables_table_name(enum iptables_table table);

/* How many rules iptables_text() gives. */
size_t iptables_rule_count(const struct rule_plan *plan, int family, enum iptables_table table);

/* Appends the chains and rules of one table. `total` is for their label. */
void iptables_text(const struct rule_plan *plan, int family, enum iptables_table table,
                   size_t total, struct buffer *out);
