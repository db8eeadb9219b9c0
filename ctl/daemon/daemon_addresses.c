/* What the daemon knows, from the one that runs or else from the settings that one would have. */
#include "ctl/daemon/client.h"

#include <errno.h>
#include <stdlib.h>

#include "common/control/message.h"
#include "common/control/socket.h"
#include "common/net/port_owner.h"
#include "common/store/json_file.h"

/* The daemon's reply if one runs, which sets `*live`; else the directory's settings. */
static json_t *ask_or_read(const struct state *state, json_t *request, bool *live,
                           struct diag *diag)
{
    json_t *json = daemon_ask(state, request, diag);

    *live = json != NULL;
    if (json || errno != ENOENT)
        return json;
    json = json_file_load(state, SETTINGS_FILE, diag);
    if (!json && errno == ENOENT)
        json = json_object();
    if (json && !json_object_get(json, "listen"))
        json_object_set_new(json, "listen", json_string(DEFAULT_LISTEN));
    return json;
}

bool daemon_proxy_address(const struct state *state, const struct sandbox_spec *spec,
                          struct endpoint *address, bool *open, struct diag *diag)
{
    json_t *json =
        ask_or_read(state, json_pack("{ssss}", "op", "ports", "sandbox", spec->name), open, diag);
    struct ports ports = {0};
    bool read = json && json_file_each(json, "listen", ports_add_text, &ports, diag);
    bool is_default = sandbox_is_default(spec->name);

    json_decref(json);
    if (!read)
        return false;
    if (!ports.count || (!*open && !is_default)) {
        *open = false;
        ports = spec->ports[PORT_PROXY];
    }
    if (!ports.count && is_default)
        ports_add_text(&ports, DEFAULT_LISTEN, NULL);
    if (!ports.count)
        return diag_set(diag, "the sandbox %s has no proxy port on this machine", spec->name);
    *address = ports.at[0];
    return true;
}

bool daemon_port_is_unused(const struct endpoint *address, struct diag *diag)
{
    char text[ENDPOINT_TEXT_SIZE];
    char *owner = port_owner(address);

    if (!owner)
        return true;
    diag_set(diag,
             "a process of the user %s listens on %s, and is not this state directory's daemon",
             owner, endpoint_format(address, text));
    free(owner);
    return false;
}

static bool add_listener(void *daemon_facts, const char *text, struct diag *diag)
{
    struct daemon_facts *facts = daemon_facts;

    facts->listeners =
        xreallocarray(facts->listeners, facts->listener_count + 1, sizeof(*facts->listeners));
    return endpoint_parse(slice_of(text), 0, &facts->listeners[facts->listener_count++], diag);
}

static bool add_ports(const json_t *json, struct daemon_facts *facts, struct diag *diag)
{
    for (size_t kind = 0; kind < PORT_KINDS; kind++)
        if (!json_file_each(json, port_kind_names[kind], add_listener, facts, diag))
            return false;
    return true;
}

static bool foresee_listeners(const struct state *state, const json_t *settings,
                              struct daemon_facts *facts, struct diag *diag)
{
    struct sandbox_list list;
    struct sandbox_spec spec;

    if (!add_ports(settings, facts, diag) ||
        !json_file_each(settings, "metrics", add_listener, facts, diag) ||
        !sandbox_list(state, &list, diag))
        return false;
    for (size_t i = 0; i < list.count; i++) {
        json_t *json =
            sandbox_load(state, list.names[i], &spec, NULL) ? sandbox_to_json(&spec) : NULL;

        add_ports(json, facts, NULL);
        json_decref(json);
    }
    sandbox_list_free(&list);
    return true;
}

bool daemon_learn(const struct state *state, struct daemon_facts *facts, struct diag *diag)
{
    const char *synthetic = DEFAULT_SYNTHETIC;
    bool live;
    json_t *json = ask_or_read(state, json_pack("{ss}", "op", "machine"), &live, diag);

    *facts = (struct daemon_facts){0};

    bool learnt = json && json_file_text(json, "synthetic", &synthetic, diag) &&
                  cidr_parse(slice_of(synthetic), &facts->synthetic, diag) &&
                  (live ? json_file_each(json, "listeners", add_listener, facts, diag)
                        : foresee_listeners(state, json, facts, diag));

    json_decref(json);
    if (!learnt) {
        free(facts->listeners);
        *facts = (struct daemon_facts){0};
    }
    return learnt;
}

char *daemon_policy_file(const struct state *state, const char *sandbox)
{
    bool live;
    json_t *json = sandbox_is_default(sandbox)
                       ? ask_or_read(state, json_pack("{ss}", "op", "machine"), &live, NULL)
                       : NULL;
    const char *named = message_text(json, "policy_file");
    char *path = !*named         ? NULL
                 : *named == '/' ? xstrdup(named)
                                 : xasprintf("%s/%s", state->path, named);

    json_decref(json);
    return path;
}
