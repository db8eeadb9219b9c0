#include "ctl/groups.h"

const struct command rule_commands[] = {
    {0},
};
