/* The public suffix list, which both rules and secrets are checked against. */
#pragma once

#include "rules/host_pattern.h"

/* True for a wildcard such as *.github.io, under which anyone can get a name. */
bool suffix_is_public(const struct pattern *pattern);
