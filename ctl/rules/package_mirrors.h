/* Where the user's own package tools fetch from. Each tool is asked, so that its defaults, its
 * files and its variables all count as they do when it runs. */
#pragma once

#include <jansson.h>

#include "common/diag.h"

/* An array of {"host": PATTERN, "folder": the path of its URL, "depth": the segments in that},
 * without repeats and never empty. `tool` is "npm", "apt" or "conda". A folder may hold a token, so
 * store it only where the depth will not do. */
json_t *mirrors_find(const char *tool, struct diag *diag);
