#include "ctl/sandbox/sandbox.h"

#include "common/clock.h"
#include "common/control/message.h"
#include "common/units.h"
#include "ctl/cli/output.h"
#include "ctl/daemon/client.h"

bool sandbox_load_in_full(const struct state *state, const char *name, struct sandbox_spec *spec,
                          struct diag *diag)
{
    struct endpoint address;
    bool open;

    if (!sandbox_load(state, name, spec, diag))
        return false;
    if (sandbox_is_default(name) && daemon_proxy_address(state, spec, &address, &open, NULL))
        ports_add(&spec->ports[PORT_PROXY], &address, NULL);
    return true;
}

json_t *sandbox_describe(const struct state *state, const struct sandbox_spec *spec)
{
    const struct ports *proxy = &spec->ports[PORT_PROXY];
    json_t *ports = must(json_object());
    char first[ENDPOINT_TEXT_SIZE], instance[SANDBOX_INSTANCE_SIZE], time[TIME_TEXT_SIZE];

    for (size_t kind = 0; kind < PORT_KINDS; kind++)
        json_object_set_new(ports, port_kind_names[kind], ports_to_json(&spec->ports[kind]));
    sandbox_instance(state, spec->name, instance);
    return must(json_pack(
        "{ss ss? so so sb ss? sb sb ss? so ss?}", "name", spec->name, "listen",
        proxy->count ? endpoint_format(&proxy->at[0], first) : NULL, "ports", ports, "sources",
        sandbox_sources_to_json(spec), "has_token", *spec->token, "extends",
        *spec->extends ? spec->extends : NULL, "paused", spec->paused, "temporary", spec->temporary,
        "instance", *instance ? instance : NULL, "labels", sandbox_labels_to_json(spec), "expires",
        spec->expires_ms ? time_format(spec->expires_ms, time) : NULL));
}

/* NULL for what a daemon that was killed has left of a run. */
static json_t *describe_named(const struct state *state, const char *name, bool live)
{
    struct sandbox_spec spec, chain[SANDBOX_DEPTH_MAX];
    struct diag diag;
    size_t depth = sandbox_load_in_full(state, name, &spec, &diag)
                       ? sandbox_load_chain(state, name, chain, &diag)
                       : 0;

    if (!depth) {
        warning("%s", diag.text);
        return json_pack("{ss so}", "name", name, "fault", message_string(diag.text));
    }
    if (spec.temporary && !live)
        return NULL;

    /* One whose time is up is paused until a daemon can remove it. */
    for (size_t i = 0; i < depth; i++)
        chain[i].paused |= sandbox_has_expired(&chain[i], clock_wall_ms());
    spec.paused = chain[0].paused;

    json_t *json = sandbox_describe(state, &spec);
    size_t first = 0;

    while (first < depth && !chain[first].paused)
        first++;
    json_object_set_new(json, "paused_by",
                        first < depth ? json_string(chain[first].name) : json_null());
    return json;
}

static void add_list_cell(struct grid *grid, const char *start, const json_t *list,
                          const char *otherwise)
{
    struct buffer text = {0};

    buffer_printf(&text, "%s", start);
    for (size_t i = 0; i < json_array_size(list); i++)
        buffer_printf(&text, "%s%s", buffer_length(&text) ? ", " : "",
                      json_string_value(json_array_get(list, i)));
    grid_cell(grid, COLOUR_NONE, "%s", buffer_length(&text) ? buffer_text(&text) : otherwise);
    buffer_free(&text);
}

static void add_labels_cell(struct grid *grid, json_t *labels)
{
    json_t *list = must(json_array()), *value;
    const char *key;

    json_object_foreach (labels, key, value)
        json_array_append_new(list, json_sprintf("%s=%s", key, json_string_value(value)));
    add_list_cell(grid, "", list, "");
    json_decref(list);
}

static void add_row(struct grid *grid, const json_t *json)
{
    const char *name = message_text(json, "name"), *pauser = message_text(json, "paused_by");
    const char *parent = message_text(json, "extends");
    bool temporary = json_is_true(json_object_get(json, "temporary"));

    grid_cell(grid, COLOUR_BOLD, "%s", name);
    if (json_object_get(json, "fault"))
        grid_cell(grid, COLOUR_RED, "damaged");
    else if (strcmp(pauser, name) == 0)
        grid_cell(grid, COLOUR_YELLOW, "paused");
    else if (*pauser)
        grid_cell(grid, COLOUR_YELLOW, "paused by %s", pauser);
    else
        grid_cell(grid, COLOUR_GREEN, "active");
    add_list_cell(grid, "", json_object_get(json_object_get(json, "ports"), "listen"), "-");
    add_list_cell(grid, json_is_true(json_object_get(json, "has_token")) ? "token" : "",
                  json_object_get(json, "sources"), temporary ? "its run" : "any");
    grid_cell(grid, COLOUR_NONE, "%s", *parent ? parent : "-");
    grid_cell(grid, COLOUR_NONE, "%s", message_text(json, "expires"));
    add_labels_cell(grid, json_object_get(json, "labels"));
}

int sandbox_command_list(struct invocation *invocation)
{
    static const char *const headings[] = {"NAME",    "STATE",   "PROXY",  "CLIENTS",
                                           "EXTENDS", "EXPIRES", "LABELS", NULL};
    struct sandbox_list list;
    struct diag diag;

    if (!sandbox_list(&invocation->state, &list, &diag))
        return fail_with(EXIT_REFUSED, &diag);

    bool live = daemon_runs(&invocation->state);
    json_t *rows = must(json_array());

    for (size_t i = 0; i < list.count; i++) {
        json_t *row = describe_named(&invocation->state, list.names[i], live);

        if (row)
            json_array_append_new(rows, row);
    }
    sandbox_list_free(&list);
    if (invocation->json) {
        print_json(rows);
        return EXIT_DONE;
    }

    struct grid *grid = grid_new(headings);

    for (size_t i = 0; i < json_array_size(rows); i++)
        add_row(grid, json_array_get(rows, i));
    grid_print(grid, stdout);
    json_decref(rows);
    return EXIT_DONE;
}
