/* Ports that cross the jail's wall: those of --publish and `egressctl publish`, which lead in, and
 * those of --host-port, which lead out. */
#pragma once

#include <jansson.h>

#include "common/net/address.h"
#include "ctl/cli/command.h"

enum { PUBLISHED_PORTS_MAX = 64, HOST_PORTS_MAX = 10 };

struct published_port {
    struct endpoint outside; /* its port may be 0, for any */
    uint16_t inside;
};

/* A zeroed one is empty. */
struct run_ports {
    struct published_port published[PUBLISHED_PORTS_MAX];
    uint16_t host[HOST_PORTS_MAX];
    size_t published_count, host_count;
};

/* Reads --publish and --host-port. */
bool run_ports_read(struct run_ports *ports, const struct invocation *flags, struct diag *diag);
bool run_ports_lead_to_host(const struct run_ports *ports, uint16_t port);
/* Adds the rule that each port of --host-port needs. */
void run_ports_add_rules(const struct run_ports *ports, json_t *policy);

/* [[ADDR:]HOSTPORT:]PORT */
bool published_port_parse(const char *text, struct published_port *port, struct diag *diag);
/* A listening socket, or -1. A port of 0 is replaced by the one that the kernel chose. */
int published_port_listen(struct published_port *port, struct diag *diag);

int publish_command(struct invocation *invocation);
