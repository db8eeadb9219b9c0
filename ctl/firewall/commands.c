#include "ctl/groups.h"

const struct command firewall_commands[] = {
    {0},
};
