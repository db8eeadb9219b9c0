/* The one place that asks the rules for verdicts on connections and requests. Every way in meets
 * here. A denial fills in `refusal`. */
#pragma once

#include "proxy/core/flow.h"

/* What the rules are asked. `facts` is where the question keeps those of a request. */
struct question gate_question(const struct client *client, const struct destination *destination,
                              const struct flow *flow, struct request_facts *facts);

/* Judges the flow's request, or the connection if there is none or `flow` is NULL. */
struct verdict gate_judge(const struct client *client, const struct destination *destination,
                          const struct flow *flow, struct refusal *refusal);

/* Whether what got `verdict` may go to this address. If not, the denial replaces `*verdict`. */
bool gate_admits(const struct client *client, const struct destination *destination,
                 const struct flow *flow, struct verdict *verdict, const struct address *address,
                 struct refusal *refusal);

/* Replaces the fix with the rule that would tunnel the client's connection, or with none if
 * something must see its requests. */
void gate_offer_tunnel(const struct client *client, enum action tunnel, struct refusal *refusal);

/* Whether a name that the client has yet to give could be let through on this port. */
bool gate_port_has_names(const struct client *client, uint16_t port);

/* Sets where a connection leads. A synthetic address becomes the name that it stands for. If
 * `may_name` it, a host that the client names later takes the place of any other address. */
void gate_set_destination(struct client *client, const struct host *host, uint16_t port,
                          bool may_name);

/* Takes a name that the client gave in `where`: the first, if it gave only an address before, or
 * else one that must be the connection's. */
bool gate_set_name(struct client *client, const struct host *name, const char *where,
                   struct refusal *refusal);

/* Finds where a request leads, and whether over TLS. */
bool gate_locate(struct client *client, struct http_head *request, struct destination *destination,
                 bool *tls, struct refusal *refusal);

/* How the log states a verdict. */
enum outcome gate_outcome(const struct verdict *verdict);
