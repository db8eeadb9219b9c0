#include "ctl/groups.h"

const struct command secret_commands[] = {
    {0},
};
