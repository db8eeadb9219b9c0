/* After the command: puts right what no mount could prevent. A file that the host would run
 * unasked, and that is new or has changed, is set aside; harmless git settings are carried over. */
#pragma once

#include <jansson.h>

#include "ctl/run/options.h"
#include "ctl/workspace/autorun.h"

/* `copies` is the folder GIT_CONFIG_COPIES, or -1. Appends to these lists of `report`:
 *   set_aside    {"path", "now": its new path, "settings": the git settings at fault, or null}
 *   git_remotes  {"path", "settings": those that were kept, and say where git connects}
 *   unchecked    {"path", "error"} */
void sweep_workspace(const struct autorun_survey *before, struct folder_index *index, int copies,
                     const struct identity *user, json_t *report);
