/* The port on which a browser hands an agent its login. It is published until that has happened. */
#pragma once

#include "ctl/run/attachment.h"
#include "ctl/run/run_agent.h"

/* A zeroed one is closed. */
struct callback_port {
    const struct run_agent *agent;
    struct publisher *publisher;
    pid_t process;
    int64_t due_ms;
    bool logged_in;
};

/* If the port cannot be had, it warns: an agent may have other ways to log in. */
void callback_port_open(struct callback_port *port, const struct run_agent *agent,
                        struct attachment *attachment);

/* Call it before each poll(), whose timeout it returns. */
int callback_port_attend(struct callback_port *port);
