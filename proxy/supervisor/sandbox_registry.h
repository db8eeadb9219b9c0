/* Every sandbox of the state directory, kept in step with its files. What these functions send is
 * enforced only after the next "publish". */
#pragma once

#include "common/table.h"
#include "proxy/supervisor/sandbox_entry.h"

struct registry {
    const struct state *state;
    struct config *config;
    struct proxy_link *link;
    struct logger *logger;

    /* The registry's own. */
    struct table entries; /* by name */
    struct secret_values values;
    struct sockets sockets;
    struct socket_set configured; /* the ports of the settings, open for good */
};

/* Opens the ports of the settings, and writes there those that the kernel chose. */
bool registry_open(struct registry *registry, struct diag *diag);
void registry_close(struct registry *registry);

/* Brings one sandbox into step, also one that is new or gone. A part that is at fault fails the
 * completion and stays as it was. */
void registry_reload(struct registry *registry, const char *name, bool spec_only,
                     struct completion *completion);
/* The same for its secrets alone, and those that its runs have borrowed. */
void registry_reload_secrets(struct registry *registry, const char *name,
                             struct completion *completion);
/* As registry_reload(), for all but `default`. It removes what a daemon that was killed left of its
 * runs. */
void registry_reload_others(struct registry *registry, struct completion *completion);
void registry_replay(struct registry *registry, struct completion *completion);

/* The entry for a sandbox of the daemon before, which has nothing yet. */
struct sandbox_entry *registry_add(struct registry *registry, const char *name);
/* Puts a spec into force, as if it had been read from the sandbox's file. */
void registry_apply_spec(struct registry *registry, struct sandbox_entry *entry,
                         struct sandbox_spec *spec, struct completion *completion);

/* NULL unless it is loaded and still served. */
struct sandbox_entry *registry_find(const struct registry *registry, const char *name);
/* Why the sandbox, as far as its ancestors go, cannot be served. Returns true if it can. */
bool registry_check_ancestors(const struct registry *registry, const struct sandbox_spec *spec,
                              struct diag *diag);

/* Why there could be no new sandbox like this one. Returns true if there could. */
bool registry_check_room_for(const struct registry *registry, const struct sandbox_spec *spec,
                             struct diag *diag);

/* Makes the temporary sandbox of an "attach" request, or returns NULL. */
struct sandbox_entry *registry_attach(struct registry *registry, struct message *request,
                                      struct completion *completion);
/* Drops it, and removes its folder. */
void registry_discard(struct registry *registry, struct sandbox_entry *entry,
                      struct completion *completion);
