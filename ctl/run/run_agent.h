/* What `egressctl agent` adds to a run. */
#pragma once

#include "ctl/run/run_file.h"

struct run_agent {
    const char *name;                /* it also starts the name of the home */
    const struct run_file *files[2]; /* flags that need no trust; the second may be NULL */
    const char *project_path;        /* the project file unless --file names one; or NULL */
    uint16_t callback_port;          /* published until has_logged_in(); or 0 */

    /* Once the flags are known to be good, and before the secrets are read. */
    bool (*store_login)(const struct run_agent *agent, struct diag *diag);
    /* Once the secrets have their placeholders: adds to `variables`, where null removes one, and to
     * `edits`, which is for ctl/jail/home_edits.h. */
    void (*set_up)(const struct run_agent *agent, const json_t *placeholders, json_t *variables,
                   json_t *edits);
    /* Just before the agent starts. `policy` is that of the run's own sandbox. */
    void (*print_notices)(const struct run_agent *agent, const json_t *policy);
    bool (*has_logged_in)(const struct run_agent *agent);
};
