/* The rules that `allow-repo` writes. */
#pragma once

#include <jansson.h>

#include "common/diag.h"

/* `text` is HOST/OWNER/NAME or a clone URL. `branches` is a list of globs, which may be NULL
 * or empty. Returns a list of rules as policy.json spells them, or NULL. */
json_t *repo_rules(struct slice text, json_t *branches, bool pull_requests, struct diag *diag);

/* The "source" of those rules, which the caller frees; NULL if the text names no repository. */
char *repo_rules_source(struct slice repository);
