#include "ctl/firewall/allowed_ports.h"

#include <errno.h>
#include <unistd.h>

#include "common/control/socket.h"
#include "common/net/nflog.h"
#include "common/store/json_file.h"
#include "ctl/daemon/client.h"
#include "ctl/daemon/free_port.h"

static const struct address loopback[] = {{AF_INET, {127, 0, 0, 1}}, {AF_INET6, {[15] = 1}}};
static const struct address anywhere[] = {{AF_INET, {0}}, {AF_INET6, {0}}};

/* PORT, which has no address, or ADDR:PORT as egressd's flag has it. */
static bool parse_listener(const char *text, struct endpoint *endpoint, struct diag *diag)
{
    *endpoint = (struct endpoint){0};
    if (port_parse(slice_of(text), &endpoint->port) ||
        (endpoint_parse(slice_of(text), 0, endpoint, NULL) && endpoint->port))
        return true;
    return diag_set(diag, "'%s' is neither a port from 1 to 65535 nor ADDR:PORT", text);
}

static bool parse_target(const char *text, uint16_t *port, struct diag *diag)
{
    struct endpoint endpoint;

    if (!parse_listener(text, &endpoint, diag))
        return false;
    if (*port && *port != endpoint.port)
        return diag_set(diag, "IPv4 and IPv6 must use the same port");
    *port = endpoint.port;
    return true;
}

static bool add_both(struct ports *ports, const struct address pair[2], uint16_t port,
                     struct diag *diag)
{
    return ports_add(ports, &(struct endpoint){pair[0], port}, diag) &&
           ports_add(ports, &(struct endpoint){pair[1], port}, diag);
}

static bool parse_proxy(const char *text, bool guest, struct ports *ports, struct diag *diag)
{
    struct endpoint endpoint;

    if (!parse_listener(text, &endpoint, diag))
        return false;
    if (endpoint.address.family)
        return ports_add(ports, &endpoint, diag);
    return add_both(ports, guest ? anywhere : loopback, endpoint.port, diag);
}

static bool parse_opening(const char *text, struct allowed_ports *allowed, struct diag *diag)
{
    struct slice protocol = slice_of(text), last = slice_split(&protocol, '/');
    bool is_range = memchr(last.data, '-', last.length) != NULL;
    struct slice first = slice_split(&last, '-');
    bool udp = slice_equals_nocase(protocol, SLICE("udp"));
    uint16_t low, high;

    if (!port_parse(first, &low) || !port_parse(is_range ? last : first, &high) || low > high ||
        !(udp || !protocol.length || slice_equals_nocase(protocol, SLICE("tcp"))))
        return diag_set(diag, "'%s' is not like 8080, 8000-8999 or 67/udp", text);
    if (allowed->opening_count == OPENINGS_MAX)
        return diag_set(diag, "there may be at most %d; use a range", OPENINGS_MAX);
    allowed->openings[allowed->opening_count++] =
        (struct open_ports){udp ? IPPROTO_UDP : IPPROTO_TCP, {low, high}};
    return true;
}

bool allowed_ports_from_flags(const struct invocation *invocation, struct allowed_ports *allowed,
                              struct diag *diag)
{
    *allowed = (struct allowed_ports){.inbound = flag_given(invocation, "allow-inbound")};
    for (size_t i = 0; i < invocation->argument_count; i++) {
        const struct argument *argument = &invocation->arguments[i];
        bool ok = true;

        if (argument_is(argument, "transparent"))
            ok = parse_target(argument->value, &allowed->transparent, diag);
        else if (argument_is(argument, "dns"))
            ok = parse_target(argument->value, &allowed->dns, diag);
        else if (argument_is(argument, "listen"))
            ok = parse_proxy(argument->value, flag_given(invocation, "interface"), &allowed->proxy,
                             diag);
        else if (argument_is(argument, "allow-local"))
            ok = parse_opening(argument->value, allowed, diag);
        if (!ok)
            return diag_prefix(diag, "--%s", argument->flag->name);
    }
    if (!allowed->transparent != !allowed->dns || (allowed->proxy.count && !allowed->dns))
        return diag_set(diag, "give both --transparent and --dns, as egressd has them; or neither, "
                              "and no --listen, to have the sandbox's ports used");
    return true;
}

static bool claim_port(const struct state *state, const struct address pair[2], struct ports *ports,
                       uint16_t *port, struct diag *diag)
{
    *port = 0;
    for (size_t i = 0; i < ports->count; i++)
        if (address_equals(&ports->at[i].address, &pair[0]))
            *port = ports->at[i].port;
    if (!*port)
        *port = port_pick(state, diag);
    if (!*port)
        return false;
    if (port_can_be_at(&pair[1]))
        return add_both(ports, pair, *port, diag);
    return ports_add(ports, &(struct endpoint){pair[0], *port}, diag);
}

/* Those of `default` depend on how the daemon was started. */
static bool find_proxy_ports(const struct state *state, const struct sandbox_spec *spec,
                             struct ports *ports, struct diag *diag)
{
    struct endpoint first;
    bool open = false;

    *ports = spec->ports[PORT_PROXY];
    if (!daemon_proxy_address(state, spec, &first, &open, diag) || !ports_add(ports, &first, diag))
        return false;
    if (!open)
        return true;

    json_t *reply =
        daemon_ask(state, json_pack("{s:s, s:s}", "op", "ports", "sandbox", spec->name), diag);
    bool ok = reply && json_file_each(reply, "listen", ports_add_text, ports, diag);
    json_decref(reply);
    return ok;
}

bool allowed_ports_from_sandbox(const struct state *state, const struct subject *subject,
                                struct sandbox_spec *spec, struct allowed_ports *allowed,
                                struct diag *diag)
{
    /* An interface may get its addresses later, or change them. */
    const struct address *pair = subject->kind == SUBJECT_INTERFACE ? anywhere : loopback;

    if (spec->temporary)
        return diag_set(diag, "the sandbox %s ends with its `egressctl run`; choose another",
                        spec->name);
    if (!find_proxy_ports(state, spec, &allowed->proxy, diag) ||
        !claim_port(state, pair, &spec->ports[PORT_TRANSPARENT], &allowed->transparent, diag) ||
        !claim_port(state, pair, &spec->ports[PORT_DNS], &allowed->dns, diag))
        return false;

    /* Groups, like ports, belong to the network namespace, so no other sandbox has this one. */
    if (!spec->packet_group)
        spec->packet_group = allowed->transparent;
    allowed->log_group = spec->packet_group;
    return true;
}

bool allowed_ports_connect_log(const struct state *state, const struct sandbox_spec *spec,
                               struct diag *diag)
{
    int connection = control_connect(state, NULL);

    if (connection < 0)
        return true;

    /* The kernel refuses a group that is taken, as it is if the daemon has it already. */
    int fd = nflog_open(spec->packet_group);
    bool ok = fd >= 0 || errno == EPERM || errno == EBUSY || diag_errno(diag, "cannot open NFLOG");
    if (fd >= 0) {
        json_t *request = json_pack("{s:s, s:s}", "op", "packets", "sandbox", spec->name);
        json_t *reply = daemon_call(connection, request, &fd, 1, diag);

        ok = reply != NULL;
        json_decref(reply);
        close(fd);
    }
    close(connection);
    return ok;
}

void allowed_ports_release(struct sandbox_spec *spec)
{
    spec->ports[PORT_TRANSPARENT].count = 0;
    spec->ports[PORT_DNS].count = 0;
    spec->packet_group = 0;
}
