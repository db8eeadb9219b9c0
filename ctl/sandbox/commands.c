#include "ctl/groups.h"

const struct command sandbox_commands[] = {
    {0},
};
