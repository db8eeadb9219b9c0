/* The one kind of question that a sandbox can put to a real name server: SRV or TXT, for a name
 * that an allow-tcp rule covers. Like a request, it is charged and logged before it leaves. */
#pragma once

#include "proxy/front/dns_answer.h"
#include "proxy/wire/dns.h"

bool dns_forward_applies(const struct sandbox *sandbox, const struct dns_query *query);

/* Charges it, unless it has to be refused. */
bool dns_forward_admit(struct worker *worker, const struct sandbox *sandbox,
                       const struct dns_query *query, struct refusal *refusal);

/* Asks once the record with that ticket is written, and gives the reply to asker->send. */
void dns_forward_start(struct worker *worker, const struct sandbox *sandbox,
                       const struct dns_asker *asker, const struct dns_query *query,
                       uint64_t ticket);

/* Drops the questions that have not left yet. */
void dns_forward_stop(struct worker *worker);
