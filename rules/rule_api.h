/* The part of a rule that concerns an API: "api", "where", and the options of that API. */
#pragma once

#include "rules/rule.h"

enum { RULE_GLOBS_MAX = 256 }; /* for one fact */

/* Readers of a rule's members, in this order. The last takes the whole rule, for its options. */
bool rule_read_api(const json_t *value, struct rule *rule, struct diag *diag);
bool rule_read_where(const json_t *value, struct rule *rule, struct diag *diag);
bool rule_read_api_options(const json_t *json, struct rule *rule, struct diag *diag);
/* The API that has an option with this key, or NULL. That which `json` names is tried first. */
const struct api *rule_api_with_option(const json_t *json, const char *key);

/* These take the scope of a rule that has an API. */
void scope_free_api(struct scope *scope);
void scope_api_to_json(const struct scope *scope, json_t *rule);
/* Appends to a list of strings: "--api", "git", "--where", "op=fetch". */
void scope_api_arguments(const struct scope *scope, json_t *arguments);

/* Whether it allows only the packages of a lock file. */
bool rule_has_lock(const struct rule *rule);

/* Whether the rule's conditions fit an action of its API. */
bool rule_fits_action(const struct rule *rule, const struct api_action *action);
/* `*` stands for anything. */
bool fact_glob_match(struct slice glob, struct slice value, bool ignore_case);

/* Adds the action's facts to the "where" of a rule's JSON. False if no glob could stand for one of
 * them alone. */
bool rule_json_add_action(json_t *rule, const struct api *api, const struct api_action *action);
