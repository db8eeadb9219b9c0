/* An agent's profile: how to start it, what it may reach, and how it gets its credential. Its
 * format is in docs/agents.md. Nothing here touches the disk. */
#pragma once

#include "ctl/run/run_file.h"

enum { PROFILE_CREDENTIALS_MAX = 8 };

/* What a profile always sets up, or what one credential adds. Either object may be NULL. */
struct profile_setup {
    struct run_file run;
    json_t *variables, *files;
    const char *default_model, *priced_model; /* either may be NULL */
};

struct profile_credential {
    json_t *secrets;        /* a list of names; a login has one */
    json_t *hosts;          /* a list */
    const char *token_url;  /* NULL for a key */
    uint16_t callback_port; /* or 0 */
    struct profile_setup setup;
};

/* Owns its members; texts and objects lie in `json`. A zeroed one is empty. */
struct profile {
    json_t *json;
    const char *summary, *install; /* either may be NULL */
    json_t *command;               /* a list of words */
    struct profile_setup setup;
    struct profile_credential credentials[PROFILE_CREDENTIALS_MAX];
    size_t credential_count;
};

/* The diagnostic gives the name, the line and the key. Call profile_free() even if it fails. */
bool profile_parse(struct profile *profile, const char *name, struct slice bytes,
                   struct diag *diag);
void profile_free(struct profile *profile);
