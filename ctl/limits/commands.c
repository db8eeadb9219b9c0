#include "ctl/groups.h"

const struct command limit_commands[] = {
    {0},
};
