/* What every connection on one thread shares. */
#pragma once

#include "proxy/io/resolver.h"
#include "proxy/state/audit.h"
#include "proxy/state/leaves.h"
#include "proxy/state/settings.h"
#include "proxy/state/world.h"

struct worker {
    struct loop *loop;
    const struct settings *settings;
    const struct world *world;
    struct audit *audit;
    struct resolver *resolver;
    struct leaves *leaves;
};
