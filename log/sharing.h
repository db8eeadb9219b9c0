/* Lets the members of "log_group" read the log, and nothing else of the state directory. */
#pragma once

#include "log/destination.h"
#include "log/settings.h"

/* Gives the group the log's files and the way to them through the state directory. Without a group
 * in the settings, closes that way. */
bool log_share(const struct log_destination *target, const struct log_settings *settings,
               struct diag *diag);
