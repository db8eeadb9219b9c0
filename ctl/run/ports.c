#include "ctl/run/ports.h"

#include <errno.h>
#include <stdlib.h>

#include "common/control/socket.h"
#include "common/net/resolver_files.h"
#include "common/store/file.h"
#include "ctl/cli/output.h"
#include "ctl/daemon/client.h"
#include "ctl/jail/network.h"

static bool parse_inside_port(struct slice text, uint16_t *port, struct diag *diag)
{
    if (!port_parse(text, port))
        return diag_quote(diag, text, "is not a port from 1 to 65535");
    return (*port != DNS_PORT && *port != JAIL_PROXY_PORT && *port != JAIL_TRANSPARENT_PORT) ||
           diag_set(diag, "port %u is the proxy's own inside a run; use another", *port);
}

bool published_port_parse(const char *text, struct published_port *port, struct diag *diag)
{
    const char *colon = strrchr(text, ':');
    struct slice outside = {text, colon ? (size_t)(colon - text) : 0};
    uint64_t number;

    if (!parse_inside_port(slice_of(colon ? colon + 1 : text), &port->inside, diag))
        return false;
    port->outside = (struct endpoint){{AF_INET, {127, 0, 0, 1}}, port->inside};
    if (!colon)
        return true;
    if (slice_starts_with(outside, SLICE("localhost:")))
        outside = slice_skip(outside, strlen("localhost:"));
    if (slice_to_number(outside, &number) && number <= UINT16_MAX) {
        port->outside.port = (uint16_t)number;
        return true;
    }
    return endpoint_parse(outside, 0, &port->outside, NULL) ||
           diag_quote(diag, slice_of(text),
                      "is not PORT, HOSTPORT:PORT or ADDR:HOSTPORT:PORT, as in 0.0.0.0:8080:80");
}

int published_port_listen(struct published_port *port, struct diag *diag)
{
    struct sockaddr_storage storage;
    struct sockaddr *address = (struct sockaddr *)&storage;
    socklen_t size = endpoint_to_sockaddr(&port->outside, &storage);
    int fd = socket(storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
    char text[ENDPOINT_TEXT_SIZE];

    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (storage.ss_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on);
    if (fd >= 0 && bind(fd, address, size) == 0 && listen(fd, SOMAXCONN) == 0 &&
        getsockname(fd, address, &size) == 0) {
        port->outside = endpoint_from_sockaddr(address);
        return fd;
    }
    diag_set(diag, "cannot listen on %s: %s; HOSTPORT:%u names another port, and 0:%u a free one",
             endpoint_format(&port->outside, text), strerror(errno), port->inside, port->inside);
    file_close(fd);
    return -1;
}

bool run_ports_lead_to_host(const struct run_ports *ports, uint16_t port)
{
    for (size_t i = 0; i < ports->host_count; i++)
        if (ports->host[i] == port)
            return true;
    return false;
}

static bool add_host_port(struct run_ports *ports, const char *text, struct diag *diag)
{
    uint16_t port;

    if (!parse_inside_port(slice_of(text), &port, diag))
        return false;
    if (run_ports_lead_to_host(ports, port))
        return true;
    if (ports->host_count == HOST_PORTS_MAX)
        return diag_set(diag,
                        "a run takes at most %d; for more, give --allow-tcp localhost:PORT and "
                        "connect to host.egress.internal",
                        HOST_PORTS_MAX);
    ports->host[ports->host_count++] = port;
    return true;
}

/* A file and a flag may well name the same. */
static bool add_published(struct run_ports *ports, const char *text, struct diag *diag)
{
    struct published_port port;

    if (!published_port_parse(text, &port, diag))
        return false;
    if (run_ports_lead_to_host(ports, port.inside))
        return diag_set(diag, "port %u is the host's, by --host-port", port.inside);
    for (size_t i = 0; i < ports->published_count; i++)
        if (ports->published[i].inside == port.inside &&
            endpoint_equals(&ports->published[i].outside, &port.outside))
            return true;
    if (ports->published_count == PUBLISHED_PORTS_MAX)
        return diag_set(diag, "a run publishes at most %d ports", PUBLISHED_PORTS_MAX);
    ports->published[ports->published_count++] = port;
    return true;
}

bool run_ports_read(struct run_ports *ports, const struct invocation *flags, struct diag *diag)
{
    const struct argument *end = flags->arguments + flags->argument_count;

    for (const struct argument *at = flags->arguments; at < end; at++)
        if (argument_is(at, "host-port") && !add_host_port(ports, at->value, diag))
            return diag_prefix(diag, "--host-port");
    for (const struct argument *at = flags->arguments; at < end; at++)
        if (argument_is(at, "publish") && !add_published(ports, at->value, diag))
            return diag_prefix(diag, "--publish");
    return true;
}

/* They are appended, so that they replace no rule that blocks the port. */
void run_ports_add_rules(const struct run_ports *ports, json_t *policy)
{
    for (size_t i = 0; i < ports->host_count; i++)
        json_array_append_new(json_object_get(policy, "rules"),
                              json_pack("{ss so}", "action", "tcp", "host",
                                        json_sprintf("localhost:%u", ports->host[i])));
}

int publish_command(struct invocation *invocation)
{
    struct published_port port;
    char text[ENDPOINT_TEXT_SIZE];
    struct diag diag;
    json_t *reply = NULL;

    if (!invocation->sandbox_given)
        return fail(EXIT_USAGE, "name the run: egressctl -s RUN publish PORT; `egressctl sandbox "
                                "ls` lists them");
    if (!published_port_parse(invocation->operands[0], &port, &diag))
        return fail_with(EXIT_USAGE, &diag);

    int daemon = control_connect(&invocation->state, &diag);
    int listener = daemon < 0 ? -1 : published_port_listen(&port, &diag);

    if (listener >= 0)
        reply = daemon_call(daemon,
                            json_pack("{ss ss ss si}", "op", "publish-port", "sandbox",
                                      invocation->sandbox, "address",
                                      endpoint_format(&port.outside, text), "port", port.inside),
                            &listener, 1, &diag);
    file_close(listener);
    file_close(daemon);
    if (!reply)
        return fail_with(EXIT_REFUSED, &diag);
    json_decref(reply);
    if (invocation->json)
        print_json(json_pack("{ss si}", "address", text, "port", port.inside));
    else
        printf("%s leads to port %u of %s\n", text, port.inside, invocation->sandbox);
    return EXIT_DONE;
}
