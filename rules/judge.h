/* The decision: policy and facts in, verdict out. No I/O and no clock, and safe from any thread. */
#pragma once

#include "api/api.h"
#include "common/reason.h"
#include "rules/policy.h"

enum { RULE_ID_SIZE = 16 };

/* What a jail calls the host's localhost. It is judged as "localhost". */
#define HOST_ALIAS "host.egress.internal"

static inline void host_translate_alias(struct host *host)
{
    if (slice_equals(host_slice(host), SLICE(HOST_ALIAS)))
        host_parse(SLICE("localhost"), host, NULL);
}

enum action { ACTION_DENY, ACTION_ASK, ACTION_TCP, ACTION_BYPASS, ACTION_ALLOW };

struct destination {
    struct host host;
    uint16_t port;
    /* Set if the client gave only this address at first, and `host` is what it named later. */
    struct address given;
};

struct request_facts {
    struct slice method;
    struct slice path; /* as sent, without the query */
    bool has_body, has_upgrade, has_method_override;
    /* What it does, once it has been read as an API. Every action is judged, and the worst decides.
     */
    const struct api_actions *actions;
    const struct api_action *action; /* one of those, to judge it alone */
};

struct question {
    const struct ruleset *rules;
    const struct destination *destination;
    const struct request_facts *request; /* NULL asks about the connection */
    int64_t now_ms;                      /* wall clock, for rules that expire */
};

/* A plain value that points into no policy. A zeroed verdict denies. */
struct verdict {
    enum action action;
    enum reason reason;      /* why it is denied, or would be */
    char rule[RULE_ID_SIZE]; /* the id of the rule that decided; "" for the default policy */
    bool would_block;        /* let through only by `policy audit` */
    bool allow_private;      /* the built-in blocks of private addresses are lifted */
    bool dial_given;         /* an address rule admits destination.given: dial that */
    uint16_t apis;           /* those that rules read the request as; see api_bit() */
    bool asks_actions;       /* the rule that asks has an API */
    bool provisional;        /* it has not been read, and its actions could fare worse */
};

/* What the built-in address rules need to know about this machine. */
struct machine {
    const struct address *addresses; /* its own */
    size_t address_count;
    const struct endpoint *listeners; /* the daemon's, which nothing may reach */
    size_t listener_count;
    struct cidr synthetic; /* the range that the DNS listener answers from */
};

/* Judges a connection or a request by the name, and by nothing that it resolves to.
 *
 * For a connection, ACTION_ALLOW and ACTION_ASK mean "decrypt it and ask about each request".
 * ACTION_TCP and ACTION_BYPASS are never given where a method, path or ask rule covers the
 * destination: that is a denial. For a request, ACTION_TCP and ACTION_BYPASS are never given: a
 * cleartext request to such a destination gets ACTION_ALLOW. */
struct verdict judge(const struct question *question);

/* For a request whose body is at hand: reads it into zeroed `actions` if a rule has an API for it,
 * and judges those. If it cannot be read, `refusal` says why. Free `actions` either way. */
struct verdict judge_whole(const struct question *question, const struct api_request *request,
                           struct api_actions *actions, struct refusal *refusal);
/* Words the refusal of a request that api_read() could not read. */
void judge_explain_unreadable(const struct api_actions *actions, const struct diag *why,
                              struct refusal *refusal);

/* Judges one address of a destination that got `verdict`; literal addresses must pass here too.
 * Returns `verdict` as it is, or a denial. */
struct verdict judge_address(const struct question *question, const struct verdict *verdict,
                             const struct address *address, const struct machine *machine);

/* False if no name at all could be let through on `port`. */
bool judge_port_has_names(const struct ruleset *rules, uint16_t port, int64_t now_ms);

/* True if something could be let through, or held for approval, on some port of `host`. */
bool judge_name_has_ports(const struct ruleset *rules, const struct host *host, int64_t now_ms);

/* A port of `host` to which an allow-tcp rule opens a tunnel, or 0. */
uint16_t judge_name_tcp_port(const struct ruleset *rules, const struct host *host, int64_t now_ms);

/* Puts a denial into words, with the narrowest command that would lift it. `address` and `machine`
 * are those given to judge_address() if the denial came from there, else NULL. */
void judge_explain(const struct question *question, const struct verdict *verdict,
                   const struct address *address, const struct machine *machine,
                   struct refusal *refusal);

/* Sets the fix to the rule that would give a connection `tunnel`, ACTION_TCP or ACTION_BYPASS, if
 * adding one would. */
void judge_offer_tunnel(const struct question *question, enum action tunnel,
                        struct refusal *refusal);
