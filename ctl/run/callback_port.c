#include "ctl/run/callback_port.h"

#include "common/clock.h"
#include "ctl/cli/output.h"

/* After the login, the browser still fetches the page that says so. */
enum { CHECK_MS = 500, LINGER_MS = 5000 };

void callback_port_open(struct callback_port *port, const struct run_agent *agent,
                        struct attachment *attachment)
{
    uint16_t number = agent->callback_port;
    struct published_port published = {{{AF_INET, {127, 0, 0, 1}}, number}, number};
    struct publisher *publisher = &attachment->publisher;
    int listener = published_port_listen(&published, NULL);

    if (listener >= 0 && attachment_publish(attachment, listener, number, NULL))
        *port = (struct callback_port){.agent = agent,
                                       .publisher = publisher,
                                       .process = publisher->processes[publisher->count - 1]};
    else
        warning("port %u is taken, so a browser cannot hand %s its login. End the program that "
                "has the port, such as another login, and start again",
                number, agent->name);
}

int callback_port_attend(struct callback_port *port)
{
    if (!port->process)
        return -1;

    int64_t now = clock_steady_ms();

    if (now >= port->due_ms && port->logged_in) {
        publisher_remove(port->publisher, port->process);
        port->process = 0;
        return -1;
    }
    if (now >= port->due_ms) {
        port->logged_in = port->agent->has_logged_in(port->agent);
        port->due_ms = now + (port->logged_in ? LINGER_MS : CHECK_MS);
    }
    return (int)(port->due_ms - now);
}
