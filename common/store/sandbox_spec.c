/* The format of sandbox.json, and the rules that a spec must keep. No I/O. */
#include "common/store/sandbox.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/store/json_file.h"
#include "common/units.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

enum { TOKEN_MIN = 16, LABEL_KEY_MAX = 63 };

const char *const port_kind_names[PORT_KINDS] = {"listen", "transparent", "dns"};

bool sandbox_name_check(const char *name, struct diag *diag)
{
    size_t length = strlen(name);

    if (strspn(name, ALPHANUMERIC) > 0 && strspn(name, ALPHANUMERIC "-_.") == length &&
        length <= SANDBOX_NAME_MAX)
        return true;
    return diag_quote(diag, slice_of(name),
                      "is not a sandbox name: use up to 63 letters, digits, '-', '_' and '.', "
                      "and start with a letter or a digit");
}

bool ports_add(struct ports *ports, const struct endpoint *endpoint, struct diag *diag)
{
    for (size_t i = 0; i < ports->count; i++)
        if (endpoint_equals(&ports->at[i], endpoint))
            return true;
    if (ports->count == SANDBOX_PORTS_MAX)
        return diag_set(diag, "a sandbox can have at most %d ports of a kind", SANDBOX_PORTS_MAX);
    ports->at[ports->count++] = *endpoint;
    return true;
}

bool ports_add_text(void *ports, const char *text, struct diag *diag)
{
    struct endpoint endpoint;

    return endpoint_parse(slice_of(text), 0, &endpoint, diag) && ports_add(ports, &endpoint, diag);
}

json_t *ports_to_json(const struct ports *ports)
{
    json_t *list = must(json_array());
    char text[ENDPOINT_TEXT_SIZE];

    for (size_t i = 0; i < ports->count; i++)
        json_array_append_new(list, json_string(endpoint_format(&ports->at[i], text)));
    return list;
}

bool sandbox_add_source(void *sandbox_spec, const char *text, struct diag *diag)
{
    struct sandbox_spec *spec = sandbox_spec;

    if (spec->source_count == SANDBOX_SOURCES_MAX)
        return diag_set(diag, "a sandbox can have at most %d source ranges", SANDBOX_SOURCES_MAX);
    if (!cidr_parse(slice_of(text), &spec->sources[spec->source_count], diag))
        return false;
    spec->source_count++;
    return true;
}

json_t *sandbox_sources_to_json(const struct sandbox_spec *spec)
{
    json_t *list = must(json_array());
    char text[CIDR_TEXT_SIZE];

    for (size_t i = 0; i < spec->source_count; i++)
        json_array_append_new(list, json_string(cidr_format(&spec->sources[i], text)));
    return list;
}

struct slice labels_find(struct slice labels, struct slice key)
{
    while (labels.length) {
        struct slice label = slice_split(&labels, '\t'), value = label;

        if (slice_equals(slice_split(&value, '='), key))
            return label;
    }
    return SLICE("");
}

static bool is_one_line_of_text(const char *text)
{
    json_t *string = json_string(text);
    bool fits = string != NULL;

    json_decref(string);
    for (; *text; text++)
        fits &= (unsigned char)*text >= ' ' && *text != 0x7f;
    return fits;
}

bool sandbox_add_label(struct sandbox_spec *spec, const char *text, struct diag *diag)
{
    struct slice key = {text, strspn(text, ALPHANUMERIC "-_./")};
    size_t used = strlen(spec->labels);

    if (key.length == 0 || key.length > LABEL_KEY_MAX || text[key.length] != '=' ||
        !is_one_line_of_text(text))
        return diag_quote(
            diag, slice_of(text),
            "is not a label: write KEY=VALUE on one line, with a key of up to 63 letters, "
            "digits, '-', '_', '.' and '/'");
    if (labels_find(slice_of(spec->labels), key).length)
        return diag_quote(diag, key, "is given twice; keep one");
    if (used + 1 + strlen(text) >= sizeof(spec->labels))
        return diag_set(diag, "a sandbox's labels may take %d bytes together",
                        SANDBOX_LABELS_SIZE - 2);
    snprintf(spec->labels + used, sizeof(spec->labels) - used, "%s%s", used ? "\t" : "", text);
    return true;
}

json_t *sandbox_labels_to_json(const struct sandbox_spec *spec)
{
    json_t *labels = must(json_object());

    for (struct slice rest = slice_of(spec->labels); rest.length;) {
        struct slice value = slice_split(&rest, '\t');
        char *key = slice_dup(slice_split(&value, '='));

        json_object_set_new(labels, key,
                            json_stringn(value.length ? value.data : "", value.length));
        free(key);
    }
    return labels;
}

json_t *sandbox_to_json(const struct sandbox_spec *spec)
{
    char time[TIME_TEXT_SIZE];
    json_t *json = must(json_pack("{si}", "version", 1));

    for (size_t kind = 0; kind < PORT_KINDS; kind++)
        if (spec->ports[kind].count)
            json_object_set_new(json, port_kind_names[kind], ports_to_json(&spec->ports[kind]));
    if (spec->source_count)
        json_object_set_new(json, "sources", sandbox_sources_to_json(spec));
    if (*spec->token)
        json_object_set_new(json, "token", json_string(spec->token));
    if (*spec->extends)
        json_object_set_new(json, "extends", json_string(spec->extends));
    if (spec->packet_group)
        json_object_set_new(json, "packet_group", json_integer(spec->packet_group));
    if (*spec->labels)
        json_object_set_new(json, "labels", sandbox_labels_to_json(spec));
    if (spec->expires_ms)
        json_object_set_new(json, "expires", json_string(time_format(spec->expires_ms, time)));
    if (spec->paused)
        json_object_set_new(json, "paused", json_true());
    if (spec->temporary)
        json_object_set_new(json, "temporary", json_true());
    return json;
}

static bool read_token(const json_t *json, struct sandbox_spec *spec, struct diag *diag)
{
    const char *token = NULL;

    if (!json_file_text(json, "token", &token, diag))
        return false;
    if (!token)
        return true;

    size_t length = strlen(token);

    if (length < TOKEN_MIN || length > SANDBOX_TOKEN_MAX ||
        strspn(token, ALPHANUMERIC "-_.") != length)
        return diag_set(diag, "\"token\" must be %d to %d letters, digits, '-', '_' and '.'",
                        TOKEN_MIN, SANDBOX_TOKEN_MAX);
    memcpy(spec->token, token, length + 1);
    return true;
}

static bool read_parent(const json_t *json, struct sandbox_spec *spec, struct diag *diag)
{
    const char *parent = NULL;

    if (!json_file_text(json, "extends", &parent, diag))
        return false;
    if (!parent)
        return true;
    if (!sandbox_name_check(parent, diag))
        return diag_prefix(diag, "\"extends\"");
    snprintf(spec->extends, sizeof(spec->extends), "%s", parent);
    return true;
}

static bool read_ports(const json_t *json, struct sandbox_spec *spec, struct diag *diag)
{
    const json_t *group = json_object_get(json, "packet_group");

    for (size_t kind = 0; kind < PORT_KINDS; kind++) {
        struct ports *ports = &spec->ports[kind];

        if (!json_file_each(json, port_kind_names[kind], ports_add_text, ports, diag))
            return false;
        for (size_t i = 0; i < ports->count; i++)
            if (ports->at[i].port == 0)
                return diag_set(diag, "\"%s\": the port cannot be 0", port_kind_names[kind]);
    }
    if (group && (json_integer_value(group) < 1 || json_integer_value(group) > UINT16_MAX))
        return diag_set(diag, "\"packet_group\" must be a number from 1 to %d", UINT16_MAX);
    spec->packet_group = (uint16_t)json_integer_value(group);
    return true;
}

static bool read_labels(const json_t *json, struct sandbox_spec *spec, struct diag *diag)
{
    json_t *labels = json_object_get(json, "labels"), *value;
    const char *key;

    if (labels && !json_is_object(labels))
        return diag_set(diag, "\"labels\" must be an object, such as {\"team\": \"web\"}");
    json_object_foreach (labels, key, value) {
        if (!json_is_string(value) || strchr(key, '='))
            return diag_set(diag,
                            "\"labels\": each value must be in quotes, and no key may have '='");

        char *label = xasprintf("%s=%s", key, json_string_value(value));
        bool added = sandbox_add_label(spec, label, diag);

        free(label);
        if (!added)
            return diag_prefix(diag, "\"labels\"");
    }
    return true;
}

static bool read_expiry(const json_t *json, struct sandbox_spec *spec, struct diag *diag)
{
    const char *time = NULL;

    if (!json_file_text(json, "expires", &time, diag))
        return false;
    if (time && !time_parse(slice_of(time), &spec->expires_ms, diag))
        return diag_prefix(diag, "\"expires\"");
    if (time && spec->expires_ms <= 0)
        spec->expires_ms = 1;
    return true;
}

bool sandbox_from_json(const char *name, json_t *json, struct sandbox_spec *spec, struct diag *diag)
{
    *spec = (struct sandbox_spec){0};
    snprintf(spec->name, sizeof(spec->name), "%s", name);
    return json_file_check_version(json, diag) &&
           json_file_check_keys(json,
                                "version, listen, transparent, dns, sources, token, extends, "
                                "packet_group, labels, expires, paused, temporary",
                                diag) &&
           read_ports(json, spec, diag) && read_token(json, spec, diag) &&
           read_parent(json, spec, diag) && read_labels(json, spec, diag) &&
           read_expiry(json, spec, diag) &&
           json_file_each(json, "sources", sandbox_add_source, spec, diag) &&
           json_file_flag(json, "paused", &spec->paused, diag) &&
           json_file_flag(json, "temporary", &spec->temporary, diag);
}

static bool sources_overlap(const struct sandbox_spec *a, const struct sandbox_spec *b)
{
    for (size_t i = 0; i < a->source_count; i++)
        for (size_t j = 0; j < b->source_count; j++)
            if (cidr_contains(&a->sources[i], &b->sources[j].base) ||
                cidr_contains(&b->sources[j], &a->sources[i].base))
                return true;
    return false;
}

/* Why the two cannot share a port of this kind, or NULL if they can. */
static const char *sharing_fault(const struct sandbox_spec *a, const struct sandbox_spec *b,
                                 enum port_kind kind)
{
    bool a_token = kind == PORT_PROXY && *a->token, b_token = kind == PORT_PROXY && *b->token;

    if ((!a_token && !a->source_count) || (!b_token && !b->source_count))
        return kind == PORT_PROXY
                   ? "sandboxes can share a port only if each has a --token or a --source range"
                   : "captured traffic can share a port only if each sandbox has a source range";
    if (a_token && b_token)
        return strcmp(a->token, b->token) == 0 ? "their tokens are the same" : NULL;
    return sources_overlap(a, b) ? "their source ranges overlap, which takes a --token for each"
                                 : NULL;
}

static bool endpoints_collide(const struct endpoint *a, const struct endpoint *b)
{
    return a->port == b->port && a->port != 0 && a->address.family == b->address.family &&
           (address_equals(&a->address, &b->address) || address_is_unspecified(&a->address) ||
            address_is_unspecified(&b->address));
}

static bool check_port(const struct sandbox_spec *spec, enum port_kind kind,
                       const struct endpoint *port, const struct sandbox_spec *other,
                       struct diag *diag)
{
    char text[ENDPOINT_TEXT_SIZE];

    for (enum port_kind other_kind = 0; other_kind < PORT_KINDS; other_kind++)
        for (size_t i = 0; i < other->ports[other_kind].count; i++) {
            const struct endpoint *taken = &other->ports[other_kind].at[i];

            if (!endpoints_collide(port, taken))
                continue;

            const char *fault = other_kind == kind && endpoint_equals(port, taken)
                                    ? sharing_fault(spec, other, kind)
                                    : "choose another port";

            if (fault)
                return diag_refuse(diag, ERROR_ADDRESS_IN_USE, "%s is in use by the sandbox %s; %s",
                                   endpoint_format(taken, text), other->name, fault);
        }
    return true;
}

bool sandbox_check_sharing(const struct sandbox_spec *spec, const struct sandbox_spec *other,
                           struct diag *diag)
{
    for (enum port_kind kind = 0; kind < PORT_KINDS; kind++)
        for (size_t i = 0; i < spec->ports[kind].count; i++)
            if (!check_port(spec, kind, &spec->ports[kind].at[i], other, diag))
                return false;
    return true;
}
