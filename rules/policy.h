/* A sandbox's policy, compiled from the text of policy.json. It never changes, so threads may
 * share it. */
#pragma once

#include <jansson.h>

#include "common/diag.h"
#include "common/net/host.h"

struct policy;
struct rule;

enum {
    POLICY_VERSION = 1,
    POLICY_MAX_BYTES = 32 * 1024 * 1024,
    POLICY_MAX_RULES = 250000,
    POLICY_MAX_REGEXES = 1000, /* each is tried on every name */
};

/* Empty text is not a policy; use policy_empty() where there is no file. */
struct policy *policy_compile(struct slice text, struct diag *diag);
/* The same from parsed JSON. The diagnostic names the rule, but no line. */
struct policy *policy_from_json(const json_t *json, struct diag *diag);
/* Has no rules and no default: it denies everything, unless it extends another. */
struct policy *policy_empty(void);
/* Harmless on NULL. */
void policy_free(struct policy *policy);

enum scan_mode { SCAN_OFF, SCAN_LOG, SCAN_BLOCK };
enum scan_mode policy_scan_mode(const struct policy *policy);
const char *scan_mode_name(enum scan_mode mode);
bool scan_mode_parse(struct slice text, enum scan_mode *mode);
/* See rules/scan_exceptions.h. */
const struct scan_exceptions *policy_scan_exceptions(const struct policy *policy);

/* NULL unless it asks for captures; see rules/capture_setting.h. */
const struct capture_setting *policy_capture(const struct policy *policy);

/* When a rule next expires or returns, after `now_ms`; 0 if none does. */
int64_t policy_next_expiry(const struct policy *policy, int64_t now_ms);

/* The limits that the policy sets; see rules/limit.h. */
const struct limit_set *policy_limits(const struct policy *policy);

/* What happens when no rule matches. */
enum fallback { FALLBACK_INHERIT, FALLBACK_DENY, FALLBACK_ALLOW, FALLBACK_ASK, FALLBACK_AUDIT };

enum fallback policy_fallback(const struct policy *policy);
const char *fallback_name(enum fallback fallback);
bool fallback_parse(struct slice text, enum fallback *fallback, struct diag *diag);

/* The rules in the order of the file, expired ones too; see rules/rule.h. */
const struct rule *policy_rules(const struct policy *policy, size_t *count);

/* Visits each rule whose pattern matches `host` on some port, and, for a name, each rule with a
 * regular expression, which the visitor must try. The other rules cost nothing. */
typedef void rule_visitor(const struct rule *rule, void *context);
void policy_visit(const struct policy *policy, const struct host *host, rule_visitor *visit,
                  void *context);
/* The same, but of the rules whose paths `path` cannot fit, it may leave out all but the longest
 * lived of those that are otherwise alike. `path` is empty for a connection. A rule may be visited
 * twice. */
void policy_visit_path(const struct policy *policy, const struct host *host, struct slice path,
                       rule_visitor *visit, void *context);
/* As policy_visit(), for an address that is already unwrapped, without the rules for `*`. */
void policy_visit_address(const struct policy *policy, const struct address *address,
                          rule_visitor *visit, void *context);

/* True if some rule has an API. */
bool policy_has_apis(const struct policy *policy);

/* True if a rule in force allows or asks about some name on `port`. */
bool policy_opens_port(const struct policy *policy, uint16_t port, int64_t now_ms);

/* The policies that bind a sandbox: its own, then those of the sandboxes that it extends. */
struct ruleset {
    const char *sandbox;
    const struct policy *policy;
    const struct ruleset *parent;
};

/* The nearest default in the chain, or else FALLBACK_DENY. */
enum fallback ruleset_fallback(const struct ruleset *rules);
/* True if, by the nearest "deny_at", a denied CONNECT is refused outright even on 80 and 443. */
bool ruleset_denies_at_connect(const struct ruleset *rules);
/* The strictest in the chain. */
enum scan_mode ruleset_scan_mode(const struct ruleset *rules);
