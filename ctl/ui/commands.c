#include "ctl/groups.h"

const struct command ui_commands[] = {
    {0},
};
