/* git's smart HTTP and Git LFS. Of a push only the commands are read, so its pack can stream. */
#pragma once

#include "api/api.h"

enum { GIT_OP, GIT_REF, GIT_CHANGE, GIT_REPO };

extern const struct api git_api;
