/* Which of a profile's credentials a run takes: the first key that is stored or in the environment,
 * or else the login. */
#pragma once

#include "ctl/agent/profile.h"

struct credential_choice {
    const struct profile_credential *credential; /* NULL if there is none */
    const char *secret;                          /* its name; the text is the profile's */
    bool stored;                                 /* in the sandbox */
    /* Once logged in, the "answer" and "stored" of login_file_load(). The caller frees it. */
    json_t *login;
};

bool credential_choose(const struct profile *profile, const struct invocation *invocation,
                       struct credential_choice *choice, struct diag *diag);

/* The same before a run. The jail starts as a copy of this process, so another one reads the stored
 * values. */
bool credential_prepare(const struct profile *profile, const struct invocation *invocation,
                        struct credential_choice *choice, struct diag *diag);

/* Stores the secret of a login that has none. It reads the stored values into this process. */
bool credential_store_login(const struct invocation *invocation,
                            const struct credential_choice *choice, struct diag *diag);
