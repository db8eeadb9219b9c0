#include "ctl/groups.h"

const struct command review_commands[] = {
    {0},
};
