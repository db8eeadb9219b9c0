/* Where the user's own package tools fetch from. Each tool is asked, so that its defaults, its
 * files and its variables all count as they do when it runs. */
#pragma once

#include <jansson.h>

#include "common/diag.h"

/* An array of {"host": PATTERN, "depth": the segments in the path of its URL}, without repeats
 * and never empty. `tool` is "npm", "apt" or "conda". A URL may hold credentials, also in its
 * path, so no more of it is kept. */
json_t *mirrors_find(const char *tool, struct diag *diag);
