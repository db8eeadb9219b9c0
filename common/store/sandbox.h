/* What a sandbox is, apart from its policy: sandboxes/NAME/sandbox.json. The sandbox `default`
 * exists without that file; every other exists as long as it has one. */
#pragma once

#include <jansson.h>

#include "common/net/address.h"
#include "common/store/state.h"

enum {
    SANDBOX_NAME_MAX = 63,
    SANDBOX_PATH_SIZE = 128,
    SANDBOX_TOKEN_MAX = 128,
    SANDBOX_PORTS_MAX = 8, /* of each kind */
    SANDBOX_SOURCES_MAX = 16,
    SANDBOX_DEPTH_MAX = 8, /* a sandbox and its ancestors */
    SANDBOX_LABELS_SIZE = 512,
    SANDBOX_INSTANCE_SIZE = 17,
    SANDBOXES_MAX = 4096,
};

/* The files of a sandbox's folder. */
#define SANDBOX_SPEC_FILE "sandbox.json"
#define SANDBOX_POLICY_FILE "policy.json"
#define SANDBOX_USAGE_FILE "usage"
#define SANDBOX_NAMES_FILE "names"

enum port_kind { PORT_PROXY, PORT_TRANSPARENT, PORT_DNS, PORT_KINDS };

/* "listen", "transparent" and "dns": the keys in JSON. */
extern const char *const port_kind_names[PORT_KINDS];

struct ports {
    struct endpoint at[SANDBOX_PORTS_MAX];
    size_t count;
};

/* A plain value. */
struct sandbox_spec {
    char name[SANDBOX_NAME_MAX + 1];
    char extends[SANDBOX_NAME_MAX + 1]; /* or "" */
    char token[SANDBOX_TOKEN_MAX + 1];  /* or ""; the password in http://NAME:TOKEN@ADDRESS */
    struct cidr sources[SANDBOX_SOURCES_MAX];
    size_t source_count;
    /* The daemon listens on all of these, on a DNS port with both UDP and TCP. An IPv6 address,
     * even [::], takes IPv6 alone. `default` also has the ports of the daemon's settings. */
    struct ports ports[PORT_KINDS];
    uint16_t packet_group;            /* the NFLOG group of its firewall, or 0 */
    char labels[SANDBOX_LABELS_SIZE]; /* KEY=VALUE, with tabs between */
    int64_t expires_ms;               /* on the wall clock; 0 for never */
    bool paused;
    bool temporary; /* it belongs to an `egressctl run` */
};

/* Letters, digits and "-_.", starting with a letter or a digit. */
bool sandbox_name_check(const char *name, struct diag *diag);
bool sandbox_is_default(const char *name);

/* sandboxes/NAME/FILE, or the folder if `file` is NULL. */
const char *sandbox_path(const char *name, const char *file, char path[SANDBOX_PATH_SIZE]);
/* secrets/NAME.json */
const char *sandbox_secrets_path(const char *name, char path[SANDBOX_PATH_SIZE]);

/* False for an invalid name too. */
bool sandbox_exists(const struct state *state, const char *name);

/* On failure errno is ENOENT if there is no such sandbox, and the diagnostic says how to get one.
 */
bool sandbox_load(const struct state *state, const char *name, struct sandbox_spec *spec,
                  struct diag *diag);
/* The sandbox, then the one that it extends, and so on. Returns how many, or 0 on failure. */
size_t sandbox_load_chain(const struct state *state, const char *name,
                          struct sandbox_spec chain[SANDBOX_DEPTH_MAX], struct diag *diag);
bool sandbox_save(const struct state *state, const struct sandbox_spec *spec, struct diag *diag);

/* What tells this life of a name from all others, in hex. It is "" for `default`, which has only
 * one, and while the sandbox has no usage file. */
const char *sandbox_instance(const struct state *state, const char *name,
                             char instance[SANDBOX_INSTANCE_SIZE]);

static inline bool sandbox_has_expired(const struct sandbox_spec *spec, int64_t now_ms)
{
    return spec->expires_ms && now_ms >= spec->expires_ms;
}

bool sandbox_check_name_is_free(const struct state *state, const char *name, struct diag *diag);
/* Makes the folder in one step, with `policy` in it unless that is empty. Fails if it is there. */
bool sandbox_create(const struct state *state, const struct sandbox_spec *spec, struct slice policy,
                    struct diag *diag);
/* Removes the folder and the sandbox's secrets. */
bool sandbox_remove(const struct state *state, const char *name, enum durability durability,
                    struct diag *diag);
/* Moves them to a folder under removed/ instead. Returns its path, which the caller frees, or
 * NULL. */
char *sandbox_set_aside(const struct state *state, const char *name, struct diag *diag);

struct sandbox_list {
    char **names; /* `default`, then the others in order */
    size_t count;
};

bool sandbox_list(const struct state *state, struct sandbox_list *list, struct diag *diag);
void sandbox_list_free(struct sandbox_list *list);

/* The contents of sandbox.json, and the reverse. */
json_t *sandbox_to_json(const struct sandbox_spec *spec);
bool sandbox_from_json(const char *name, json_t *json, struct sandbox_spec *spec,
                       struct diag *diag);

/* Adds the endpoint unless it is there. Fails if there is no room. */
bool ports_add(struct ports *ports, const struct endpoint *endpoint, struct diag *diag);
/* These two parse what they add, and fit json_file_each(). */
bool ports_add_text(void *ports, const char *text, struct diag *diag);
bool sandbox_add_source(void *sandbox_spec, const char *text, struct diag *diag);

/* Adds KEY=VALUE. */
bool sandbox_add_label(struct sandbox_spec *spec, const char *text, struct diag *diag);
/* The KEY=VALUE with this key, among labels as a spec has them; or nothing. */
struct slice labels_find(struct slice labels, struct slice key);

json_t *sandbox_labels_to_json(const struct sandbox_spec *spec);
json_t *ports_to_json(const struct ports *ports);
json_t *sandbox_sources_to_json(const struct sandbox_spec *spec);

/* Fails if the two have a port in common on which their clients could not be told apart. */
bool sandbox_check_sharing(const struct sandbox_spec *spec, const struct sandbox_spec *other,
                           struct diag *diag);
