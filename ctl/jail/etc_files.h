/* The files of /etc that would not work in the jail as they are. The host's are never changed. */
#pragma once

#include "ctl/jail/mounts.h"
#include "ctl/run/options.h"

bool etc_cover(struct mounts *mounts, const struct identity *user, struct diag *diag);
