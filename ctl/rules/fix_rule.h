/* A fix as the rule that it adds. Its arguments are read as the command itself would read them, so
 * a new option of rules needs nothing here. */
#pragma once

#include <jansson.h>

#include "common/fix.h"

/* The rule as policy.json spells it; NULL if the fix does anything but add one rule. */
json_t *fix_rule(const struct fix *fix);
