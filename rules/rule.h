/* One rule: how policy.json spells it, and which requests it fits. */
#pragma once

#include <jansson.h>

#include "common/buffer.h"
#include "rules/host_pattern.h"
#include "rules/judge.h"

enum { RULE_METHODS_MAX = 32, RULE_PATHS_MAX = 256, METHOD_MAX = 32, RULE_NOTE_MAX = 1024 };

/* Among rules that own a destination, the later here wins. A grant owns nothing. */
enum rule_action { RULE_GRANT, RULE_ALLOW, RULE_BYPASS, RULE_TCP, RULE_ASK, RULE_BLOCK };

struct words {
    char **at; /* sorted, without repeats */
    size_t count;
};

void words_add(struct words *words, struct slice word);
void words_free(struct words *words);
/* Sets a member of `json` to a list of them, unless there are none. */
void words_to_json(const struct words *words, json_t *json, const char *key);

/* What narrows a rule to some requests. An empty list narrows nothing. */
struct scope {
    struct words methods;
    struct words paths; /* globs; for a grant, paths exactly as they are sent */
    struct words globs; /* every reading of the paths */

    const struct api *api;             /* or NULL, and then so are the rest */
    struct words where[API_FACTS_MAX]; /* globs for each fact */
    json_t *options;                   /* those of the API's that the rule has */
    void *settings;                    /* what the API made of them, or NULL */
};

struct rule {
    char id[RULE_ID_SIZE]; /* a digest of the action, the pattern, and the scope */
    enum rule_action action;
    bool allow_private;
    int64_t expires_ms;        /* 0 for never */
    int64_t shadowed_until_ms; /* while a rule that expires stands in its place; else 0 */
    struct pattern *pattern;
    struct scope *scope;     /* NULL unless it has methods, paths or an API */
    char *note, *source;     /* or NULL */
    const struct rule *next; /* in a policy: the next rule for the same hosts */
};

/* On failure `*key` names the member at fault, or is NULL, and there is nothing to free. */
bool rule_parse(const json_t *json, struct rule *rule, const char **key, struct diag *diag);
void rule_clear(struct rule *rule);
/* The canonical spelling. */
json_t *rule_to_json(const struct rule *rule);

const char *rule_action_name(enum rule_action action);
/* The arguments of the command that adds the rule, without its expiry, as a list of strings. */
json_t *rule_arguments(const struct rule *rule);
/* Appends the same, quoted for a shell. */
void rule_describe(const struct rule *rule, struct buffer *out);

/* Sets `fix` to the command that adds one rule, removes another, or both. Either may be NULL. */
void rule_write_fix(const struct rule *added, const struct rule *removed, const char *sandbox,
                    int64_t now_ms, struct fix *fix);

/* Appends what makes two rules the same rule, so that the newer replaces the older. */
void rule_identity(const struct rule *rule, struct buffer *out);

static inline bool rule_has_expired(const struct rule *rule, int64_t now_ms)
{
    return rule->expires_ms && now_ms >= rule->expires_ms;
}

static inline bool rule_in_force(const struct rule *rule, int64_t now_ms)
{
    return now_ms >= rule->shadowed_until_ms && !rule_has_expired(rule, now_ms);
}

static inline const struct api *rule_api(const struct rule *rule)
{
    return rule->scope ? rule->scope->api : NULL;
}

static inline bool rule_is_tunnel(const struct rule *rule)
{
    return rule->action == RULE_BYPASS || rule->action == RULE_TCP;
}

/* A filter applies to what it fits, however specific other rules are. */
static inline bool rule_is_filter(const struct rule *rule)
{
    return rule->action >= RULE_ASK && (rule->scope || rule->pattern->kind == PATTERN_REGEX);
}

/* True if it can only do its work on decrypted traffic. */
static inline bool rule_inspects(const struct rule *rule)
{
    return rule->action == RULE_ASK || (rule->scope && rule->action != RULE_GRANT);
}

/* True for a GET, HEAD or OPTIONS that could send data all the same. */
bool request_is_disguised(const struct request_facts *request);

/* Whether the rule's methods and paths fit the request, with its path read as `reading`, and its
 * API could take it for one of its own. */
bool rule_covers(const struct rule *rule, const struct request_facts *request,
                 struct slice reading);
/* The same, and its conditions fit the request's action, if that is known. */
bool rule_fits(const struct rule *rule, const struct request_facts *request, struct slice reading);
/* The same over all readings: a filter needs one to fit, and an allow needs every one. */
bool rule_fits_request(const struct rule *rule, const struct request_facts *request);
