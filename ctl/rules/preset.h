/* Ready-made sets of rules, read from the package's data files. */
#pragma once

#include <jansson.h>

#include "common/diag.h"

/* The names of all presets, as a sorted array. */
json_t *preset_names(struct diag *diag);

/* {"name", "summary", "leaks", "rules": [as in policy.json], "secrets": {VARIABLE: HOST}}. For a
 * preset that follows a tool's settings this runs the tool, and fails if that is not installed. */
json_t *preset_load(const char *name, struct diag *diag);

/* The same, but if the preset is that of a package registry, its rules have that API. */
json_t *preset_load_as_registry(const char *name, struct diag *diag);

/* The same as its file has it, so without running any tool: good for all but the rules. */
json_t *preset_read(const char *name, struct diag *diag);

/* The host that some preset gives the key in this variable, or NULL. The caller frees it. */
char *preset_secret_host(const char *variable);
