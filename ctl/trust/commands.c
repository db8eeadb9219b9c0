#include "ctl/groups.h"

const struct command trust_commands[] = {
    {0},
};
