/* The references in a profile's variables and files: a string "${NAME}" or "${NAME|MEMBER|...}"
 * stands for that value of the run's credential. None of the values is secret. */
#pragma once

#include <jansson.h>

#include "common/diag.h"

enum template_scope { TEMPLATE_NONE, TEMPLATE_KEY, TEMPLATE_LOGIN };

bool template_check(json_t *template, enum template_scope scope, struct diag *diag);

/* The values, as a new object: of a key's placeholder, and of a login_file_load(). */
json_t *template_key_values(const char *placeholder);
json_t *template_login_values(const json_t *login);

/* A new copy. A reference that leads nowhere is left out, or makes the result NULL. */
json_t *template_fill(json_t *template, json_t *values);
