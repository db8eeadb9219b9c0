/* The files of /etc that would not work in the jail as they are. The host's are never changed. */
#pragma once

#include "ctl/run/options.h"
#include "ctl/jail/mounts.h"

bool etc_cover(struct stage *stage, const struct identity *user, struct diag *diag);
