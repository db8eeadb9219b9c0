/* A sandbox's secrets on disk, and those that one run is given. */
#pragma once

#include "common/store/state.h"
#include "secrets/secrets.h"

/* An empty set if there is no file. Its `document` is the file's JSON. */
struct secrets *secrets_file_load(const struct state *state, const char *sandbox,
                                  struct diag *diag);
/* Checks, saves and publishes `document`. The caller holds the sandbox's CHANGE_POLICY lock. */
bool secrets_file_save(const struct state *state, const char *sandbox, const json_t *document,
                       const char *summary, struct diag *diag);

/* Which requests a secret's hosts take. */
enum secret_admits {
    ADMITS_OWN,    /* those with a placeholder, or with no credentials */
    ADMITS_OTHERS, /* --other-credentials */
    ADMITS_SECRET, /* --require */
};

enum secret_admits secret_entry_admits(const json_t *entry);

/* A document without secrets. */
json_t *secret_document_new(void);
/* Adds or replaces a secret; one that is replaced keeps its placeholder. `hosts` is an array of
 * patterns as typed. */
bool secret_document_put(json_t *document, const char *name, struct slice value,
                         const json_t *hosts, enum secret_admits admits, struct diag *diag);
/* The same for any kind. `source` has the keys that say where the value comes from and how it is
 * sent, such as {"oauth": URL}; secrets/secrets.h lists them. A secret that becomes a login,
 * another login or AWS keys, or stops being so, gets new placeholders. */
bool secret_document_put_source(json_t *document, const char *name, const json_t *source,
                                const json_t *hosts, enum secret_admits admits, struct diag *diag);
/* A value that a person gave, checked, as a JSON string; or NULL. */
json_t *secret_value_text(struct slice value, struct diag *diag);
/* Sets NAME to its placeholder in `variables`, an object, for each secret; and AWS's own variables
 * for one of --aws. */
void secret_document_variables(const json_t *document, json_t *variables);

/* Adds what one `run --secret NAME[=HOST]` names: a secret stored in `sandbox`, or else the
 * caller's variable. False for bad usage. */
bool secret_document_grant(json_t *document, const struct state *state, const char *sandbox,
                           const char *flag, bool other_credentials, struct diag *diag);
