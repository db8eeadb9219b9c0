/* Making a sandbox, and giving one a new token. */
#include "common/store/file.h"
#include "ctl/daemon/free_port.h"
#include "ctl/sandbox/sandbox.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/store/rule_clock.h"
#include "common/store/usage_file.h"
#include "common/text.h"
#include "common/units.h"
#include "ctl/cli/output.h"
#include "ctl/daemon/client.h"
#include "ctl/daemon/state_change.h"

#define LONGEST_LIFE_MS (100LL * 365 * 24 * 60 * 60 * 1000)

static bool make_token(struct sandbox_spec *spec, struct diag *diag)
{
    struct buffer token = {0};

    if (!text_token(&token))
        return diag_errno(diag, "cannot make a token");
    snprintf(spec->token, sizeof(spec->token), "%s", buffer_text(&token));
    buffer_free(&token);
    return true;
}

static bool read_lifetime(const char *text, struct sandbox_spec *spec, struct diag *diag)
{
    int64_t ms;

    if (!duration_parse(slice_of(text), &ms, diag))
        return false;
    if (ms <= 0 || ms > LONGEST_LIFE_MS)
        return diag_set(diag, "it must be longer than 0, and at most 100 years");
    spec->expires_ms = clock_wall_ms() + ms;
    return true;
}

static bool read_arguments(const struct invocation *invocation, struct sandbox_spec *spec,
                           struct diag *diag)
{
    const char *name = invocation->operands[0], *parent = flag_value(invocation, "extends");
    bool portless = false;

    if (!sandbox_name_check(name, diag) || (parent && !sandbox_name_check(parent, diag)))
        return false;
    snprintf(spec->name, sizeof(spec->name), "%s", name);
    snprintf(spec->extends, sizeof(spec->extends), "%s", parent ? parent : "");
    for (size_t i = 0; i < invocation->argument_count; i++) {
        const struct argument *argument = &invocation->arguments[i];

        if (argument_is(argument, "label") && !sandbox_add_label(spec, argument->value, diag))
            return diag_prefix(diag, "--label");
        if (argument_is(argument, "for") && !read_lifetime(argument->value, spec, diag))
            return diag_prefix(diag, "--for");
        if (argument_is(argument, "listen") && strcmp(argument->value, "none") == 0)
            portless = true;
        else if (argument_is(argument, "listen") &&
                 !ports_add_text(&spec->ports[PORT_PROXY], argument->value, diag))
            return diag_prefix(diag, "--listen");
        if (argument_is(argument, "source") && !sandbox_add_source(spec, argument->value, diag))
            return diag_prefix(diag, "--source");
    }
    if (portless &&
        (spec->ports[PORT_PROXY].count || spec->source_count || flag_given(invocation, "token")))
        return diag_set(diag,
                        "--listen none leaves no port for another --listen, --source or --token");
    return portless || spec->ports[PORT_PROXY].count ||
           ports_add_text(&spec->ports[PORT_PROXY], "127.0.0.1:0", diag);
}

/* A sandbox cannot outlive its parent. */
static bool follow_parent(const struct state *state, struct sandbox_spec *spec, struct diag *diag)
{
    const char *parent = spec->extends;
    struct sandbox_spec chain[SANDBOX_DEPTH_MAX];
    size_t depth = sandbox_load_chain(state, parent, chain, diag);

    if (depth == SANDBOX_DEPTH_MAX)
        return diag_set(diag, "a sandbox can have at most %d ancestors; extend one further up",
                        SANDBOX_DEPTH_MAX - 1);
    if (depth && chain[0].temporary)
        return diag_set(diag, "the sandbox %s ends with its run, so none can extend it", parent);
    if (depth && chain[0].expires_ms &&
        (!spec->expires_ms || spec->expires_ms > chain[0].expires_ms))
        spec->expires_ms = chain[0].expires_ms;
    return depth > 0;
}

static bool check_stored_neighbours(const struct state *state, const struct sandbox_spec *spec,
                                    bool picked, struct diag *diag)
{
    struct sandbox_list list;
    struct sandbox_spec other;
    bool fits = sandbox_list(state, &list, diag) &&
                (list.count < SANDBOXES_MAX ||
                 diag_refuse(diag, ERROR_TOO_MANY, "there can be at most %d sandboxes; remove one",
                             SANDBOXES_MAX));

    for (size_t i = 0; fits && !picked && i < list.count; i++)
        if (strcmp(list.names[i], spec->name) != 0 &&
            sandbox_load_in_full(state, list.names[i], &other, NULL))
            fits = sandbox_check_sharing(spec, &other, diag);
    sandbox_list_free(&list);
    return fits;
}

/* A daemon knows them all, which spares reading a file for each. */
static bool check_neighbours(const struct state *state, const struct sandbox_spec *spec,
                             bool picked, struct diag *diag)
{
    json_t *reply = daemon_ask(
        state,
        json_pack("{ss ss so}", "op", "room", "name", spec->name, "spec", sandbox_to_json(spec)),
        diag);
    bool fits = reply || (errno == ENOENT && check_stored_neighbours(state, spec, picked, diag));

    json_decref(reply);
    return fits;
}

static bool has_chosen_port(const struct ports *ports)
{
    for (size_t i = 0; i < ports->count; i++)
        if (ports->at[i].port)
            return true;
    return false;
}

static bool pick_ports(const struct state *state, struct ports *ports, struct diag *diag)
{
    for (size_t i = 0; i < ports->count; i++)
        if (!ports->at[i].port && !(ports->at[i].port = port_pick(state, diag)))
            return false;
    return true;
}

static void summarise(const struct invocation *invocation, struct buffer *summary)
{
    buffer_printf(summary, "sandbox create");
    for (size_t i = 0; i < invocation->argument_count; i++) {
        const struct argument *argument = &invocation->arguments[i];

        if (argument->flag)
            buffer_printf(summary, " --%s", argument->flag->name);
        if (!argument->flag || argument->flag->value)
            buffer_printf(summary, " %s", argument->value);
    }
}

static bool create(const struct invocation *invocation, struct sandbox_spec *spec,
                   struct diag *diag)
{
    const struct state *state = &invocation->state;
    bool picked = !has_chosen_port(&spec->ports[PORT_PROXY]);
    struct buffer summary = {0};

    if (!sandbox_check_name_is_free(state, spec->name, diag) ||
        (flag_given(invocation, "token") && !make_token(spec, diag)) ||
        (*spec->extends && !follow_parent(state, spec, diag)) ||
        !pick_ports(state, &spec->ports[PORT_PROXY], diag) ||
        !check_neighbours(state, spec, picked, diag) ||
        !sandbox_create(state, spec, SLICE(""), diag))
        return false;
    /* This gives it its instance, which its first record must have. */
    usage_file_unmap(usage_file_load(state, spec->name, NULL));
    summarise(invocation, &summary);

    bool published = change_publish(state, spec->name, buffer_text(&summary), diag);

    if (!published && sandbox_remove(state, spec->name, STATE_DURABLE, NULL))
        change_publish(state, spec->name, "undo of a change that failed", NULL);
    buffer_free(&summary);
    return published;
}

/* NULL if it has no port. The caller frees it. */
static char *proxy_url(const struct sandbox_spec *spec)
{
    char address[ENDPOINT_TEXT_SIZE];

    if (!spec->ports[PORT_PROXY].count)
        return NULL;
    endpoint_format(&spec->ports[PORT_PROXY].at[0], address);
    return *spec->token ? xasprintf("http://%s:%s@%s", spec->name, spec->token, address)
                        : xasprintf("http://%s", address);
}

static void print_as_json(const struct state *state, const struct sandbox_spec *spec,
                          const char *url)
{
    json_t *json = sandbox_describe(state, spec);

    json_object_update_new(
        json, json_pack("{ss? ss?}", "proxy", url, "token", *spec->token ? spec->token : NULL));
    print_json(json);
}

static void announce(const struct invocation *invocation, const struct sandbox_spec *spec)
{
    const struct ports *ports = &spec->ports[PORT_PROXY];
    char address[ENDPOINT_TEXT_SIZE];

    for (size_t i = 0; i < ports->count; i++)
        if (!port_can_be_at(&ports->at[i].address))
            warning("no interface has the address of %s yet; the port waits for one",
                    endpoint_format(&ports->at[i], address));
    for (size_t i = 0; i < ports->count && !*spec->token && !spec->source_count; i++)
        if (!address_is_loopback(&ports->at[i].address))
            warning("whoever can reach %s gets this sandbox's rules; --token or --source "
                    "narrows that",
                    endpoint_format(&ports->at[i], address));

    char *url = proxy_url(spec);

    if (invocation->json) {
        print_as_json(&invocation->state, spec, url);
    } else if (!url) {
        printf("Created the sandbox %s, with no port\n"
               "  Allow a host:   egressctl -s %s allow-host example.com\n"
               "  Build on it:    egressctl sandbox create NAME --extends %s\n",
               spec->name, spec->name, spec->name);
    } else {
        printf("Created the sandbox %s, with the proxy %s\n"
               "  Allow a host:   egressctl -s %s allow-host example.com\n"
               "  Its variables:  egressctl -s %s env\n",
               spec->name, url, spec->name, spec->name);
    }
    free(url);
}

int sandbox_command_create(struct invocation *invocation)
{
    struct sandbox_spec spec = {0};
    struct diag diag;

    if (flag_given(invocation, "for") &&
        !rule_clock_follow(&invocation->state, CLOCK_OF_EDITOR, &diag))
        warning("the clock was set back, and some sandboxes may now last longer: %s", diag.text);
    if (!read_arguments(invocation, &spec, &diag))
        return fail_with(EXIT_USAGE, &diag);

    int lock = change_begin_in(&invocation->state, spec.name, CHANGE_EXISTENCE, &diag);
    bool created = lock >= 0 && create(invocation, &spec, &diag);

    file_close(lock);
    if (!created)
        return fail_with(EXIT_REFUSED, &diag);
    announce(invocation, &spec);
    return EXIT_DONE;
}

static bool replace_token(const struct state *state, const char *name, struct sandbox_spec *spec,
                          struct diag *diag)
{
    if (!sandbox_load(state, name, spec, diag))
        return false;
    if (!*spec->token)
        return diag_set(diag, "the sandbox %s has no token; only one made with --token does", name);

    char *summary = xasprintf("sandbox token %s", name);
    bool done = make_token(spec, diag) && sandbox_save(state, spec, diag) &&
                change_publish_spec(state, name, summary, diag);

    free(summary);
    return done;
}

int sandbox_command_token(struct invocation *invocation)
{
    const struct state *state = &invocation->state;
    const char *name = invocation->operands[0];
    struct sandbox_spec spec;
    struct diag diag;

    if (!sandbox_name_check(name, &diag))
        return fail_with(EXIT_USAGE, &diag);

    int lock = change_begin_in(state, name, CHANGE_SPEC, &diag);
    bool done = lock >= 0 && replace_token(state, name, &spec, &diag);

    file_close(lock);
    if (!done)
        return fail_with(EXIT_REFUSED, &diag);

    char *url = proxy_url(&spec);

    if (invocation->json)
        print_as_json(state, &spec, url);
    else
        printf("The sandbox %s has a new token: %s\n", name, url ? url : spec.token);
    free(url);
    return EXIT_DONE;
}
