/* The command's environment variables. */
#pragma once

#include <jansson.h>

#include "ctl/client_setup/trust_files.h"
#include "ctl/run/options.h"

/* The changes to make to the caller's variables: a new object in which null removes one. It drops
 * the caller's proxy settings and credentials, and adds those for the jail's proxy and trust. NULL
 * if an --env flag is bad. */
json_t *environment_changes(const struct run_options *options, const struct trust_place *place,
                            struct diag *diag);

/* Names the credentials that `changes` removes and no placeholder replaces, with the flags that
 * would make each work. */
void environment_report_dropped(json_t *changes, const json_t *placeholders);

/* The name of a variable that sends the caller's own traffic to a proxy, or NULL. */
const char *environment_outer_proxy(void);

/* Changes this process's variables, and overwrites the values that go. */
void environment_apply(json_t *changes);
