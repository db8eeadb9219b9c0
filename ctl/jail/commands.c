#include "ctl/groups.h"

const struct command jail_commands[] = {
    {0},
};
