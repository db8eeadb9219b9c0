/* A regular expression over whole host names, with a bound on its work. Threads may share one. */
#pragma once

#include "rules/host_pattern.h"

struct regex *regex_compile(struct slice text, struct diag *diag);
void regex_free(struct regex *regex);
enum match regex_match(const struct regex *regex, struct slice name);
