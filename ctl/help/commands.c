#include "ctl/groups.h"

const struct command help_commands[] = {
    {0},
};
