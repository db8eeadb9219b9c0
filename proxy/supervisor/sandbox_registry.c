#include "proxy/supervisor/sandbox_registry.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>

#include "common/clock.h"
#include "common/net/nflog.h"
#include "proxy/supervisor/attached_run.h"
#include "proxy/supervisor/borrowed_secrets.h"
#include "proxy/supervisor/log/logger.h"

enum { JAIL_SOCKETS_MAX = 32 };

bool registry_open(struct registry *registry, struct diag *diag)
{
    registry->values.state = registry->state;
    return sockets_open(&registry->sockets, registry->config->ports, BIND_OWN_ADDRESS,
                        &registry->configured, diag);
}

void registry_close(struct registry *registry)
{
    table_free(&registry->entries, sandbox_entry_free);
    secret_values_free(&registry->values);
    sockets_release(&registry->configured);
    sockets_close_inherited(&registry->sockets);
}

struct sandbox_entry *registry_find(const struct registry *registry, const char *name)
{
    struct sandbox_entry *entry = table_get(&registry->entries, slice_of(name));

    return entry && entry->loaded && !entry->dropped ? entry : NULL;
}

struct sandbox_entry *registry_add(struct registry *registry, const char *name)
{
    struct sandbox_entry *entry =
        sandbox_entry_new(registry->state, registry->link, &registry->values, name,
                          sandbox_is_default(name) ? registry->config->policy_file : NULL);

    entry->logger = registry->logger;
    table_put(&registry->entries, slice_of(entry->spec.name), entry);
    return entry;
}

static void remove_entry(struct registry *registry, struct sandbox_entry *entry,
                         struct completion *completion)
{
    sandbox_entry_drop(entry, completion);
    secret_values_forget(&registry->values, entry->spec.name);
    logger_forget(registry->logger, entry->spec.name);
    sandbox_entry_free(table_remove(&registry->entries, slice_of(entry->spec.name)));
}

static bool check_room(const struct registry *registry, struct diag *diag)
{
    return registry->entries.count < SANDBOXES_MAX ||
           diag_refuse(diag, ERROR_TOO_MANY, "a daemon serves at most %d sandboxes; remove one",
                       SANDBOXES_MAX);
}

bool registry_check_ancestors(const struct registry *registry, const struct sandbox_spec *spec,
                              struct diag *diag)
{
    const char *name = spec->name;

    for (size_t depth = 1; *spec->extends; depth++) {
        const struct sandbox_entry *parent = registry_find(registry, spec->extends);

        if (depth == SANDBOX_DEPTH_MAX)
            return diag_set(diag, "the sandbox %s extends itself, or more than %d others", name,
                            SANDBOX_DEPTH_MAX - 1);
        if (parent && parent->attached)
            return diag_set(diag, "the sandbox %s ends with its run, so none can extend it",
                            spec->extends);
        if (!parent || (parent->faults[PART_POLICY] && !parent->good[PART_POLICY].known))
            return diag_set(diag, "the sandbox %s extends %s, which is missing or at fault", name,
                            spec->extends);
        spec = &parent->spec;
    }
    return true;
}

/* The ports of the settings come first, since `egressctl env` takes the first. */
static bool add_configured_ports(const struct config *config, struct sandbox_spec *spec,
                                 struct diag *diag)
{
    for (size_t kind = 0; kind < PORT_KINDS; kind++) {
        struct ports own = spec->ports[kind];

        spec->ports[kind] = config->ports[kind];
        for (size_t i = 0; i < own.count; i++)
            if (!ports_add(&spec->ports[kind], &own.at[i], diag))
                return false;
    }
    return true;
}

static bool check_neighbours(const struct registry *registry, const struct sandbox_spec *spec,
                             struct diag *diag)
{
    size_t cursor = 0;

    for (const struct sandbox_entry *other; (other = table_next(&registry->entries, &cursor));)
        if (strcmp(other->spec.name, spec->name) != 0 &&
            !sandbox_check_sharing(spec, &other->spec, diag))
            return false;
    return true;
}

bool registry_check_room_for(const struct registry *registry, const struct sandbox_spec *spec,
                             struct diag *diag)
{
    return check_room(registry, diag) && check_neighbours(registry, spec, diag);
}

static bool check_sharing(const struct registry *registry, const struct sandbox_spec *spec,
                          const struct socket_set *sockets, struct diag *diag)
{
    bool shares = false;

    for (size_t i = 0; i < sockets->count; i++)
        shares |= sockets->at[i]->users > 1;
    return !shares || check_neighbours(registry, spec, diag);
}

/* Binding a group takes a privilege that the daemon has at most while it starts. Later on,
 * `egressctl firewall` hands the socket in. */
static void follow_packet_group(struct registry *registry, struct sandbox_entry *entry,
                                uint16_t group)
{
    if (entry->attached || group == entry->spec.packet_group)
        return;
    sockets_release(&entry->handed);

    int fd = group ? nflog_open(group) : -1;

    if (fd >= 0)
        sockets_adopt(&registry->sockets, LISTENER_PACKETS, fd, &entry->handed);
}

static bool same_spec(const struct sandbox_spec *a, const struct sandbox_spec *b)
{
    json_t *left = sandbox_to_json(a), *right = sandbox_to_json(b);
    bool same = json_equal(left, right);

    json_decref(left);
    json_decref(right);
    return same;
}

void registry_apply_spec(struct registry *registry, struct sandbox_entry *entry,
                         struct sandbox_spec *spec, struct completion *completion)
{
    struct socket_set sockets = {0};
    struct diag diag;
    bool fits =
        !sandbox_is_default(spec->name) || add_configured_ports(registry->config, spec, &diag);

    entry->pause_unsaved &= !spec->paused;
    spec->paused |= entry->pause_unsaved || sandbox_has_expired(spec, clock_wall_ms());
    if (fits && entry->announced && !entry->faults[PART_SPEC] && same_spec(spec, &entry->spec))
        return;
    fits = fits &&
           sockets_open(&registry->sockets, spec->ports, BIND_ANY_ADDRESS, &sockets, &diag) &&
           check_sharing(registry, spec, &sockets, &diag);
    if (fits) {
        follow_packet_group(registry, entry, spec->packet_group);
        sockets_release(&entry->sockets);
        entry->sockets = sockets;
        entry->spec = *spec;
        entry->loaded = true;
    } else {
        sockets_release(&sockets);
        entry->spec.paused |= spec->paused;
    }
    if (entry->loaded)
        sandbox_entry_send_spec(entry, completion);
    logger_notice_sandbox(registry->logger, entry->spec.name);
    if (!fits) {
        diag_prefix(&diag, "sandbox %s", spec->name);
        sandbox_entry_fail(entry, PART_SPEC, diag.text, completion);
        completion_set_code(completion, diag.code);
    }
}

static void reload_own_secrets(struct registry *registry, struct sandbox_entry *entry,
                               struct completion *completion)
{
    char path[SANDBOX_PATH_SIZE];

    /* The secrets that a run brought are in no file. */
    if (!entry->attached ||
        state_exists(registry->state, sandbox_secrets_path(entry->spec.name, path)))
        sandbox_entry_reread(entry, PART_SECRETS, completion);
    else
        borrowed_secrets_follow(entry, completion);
}

/* Returns the entry if it is to be served. */
static struct sandbox_entry *reload_spec(struct registry *registry, const char *name,
                                         struct completion *completion)
{
    struct sandbox_entry *entry = table_get(&registry->entries, slice_of(name));
    struct sandbox_spec spec;
    struct diag diag;
    bool read = sandbox_load(registry->state, name, &spec, &diag), gone = !read && errno == ENOENT;

    if (entry && entry->attached && (gone || entry->dropped)) {
        if (!entry->dropped)
            attached_run_notify(entry->run, json_pack("{ss}", "op", "removed"), -1);
        sandbox_entry_drop(entry, completion);
        return NULL;
    }
    if (entry && (gone || sandbox_entry_is_replaced(entry)) && !entry->attached) {
        remove_entry(registry, entry, completion);
        entry = NULL;
    }
    if (gone)
        return NULL;
    if (!entry && read && spec.temporary && !sandbox_is_default(name)) {
        if (!attached_run_is_alive(registry->state, name))
            sandbox_remove(registry->state, name, STATE_VOLATILE, NULL);
        return NULL;
    }
    if (!entry && !check_room(registry, &diag)) {
        completion_fail(completion, diag.text);
        return NULL;
    }
    if (!entry)
        entry = registry_add(registry, name);
    if (read)
        registry_apply_spec(registry, entry, &spec, completion);
    else
        sandbox_entry_fail(entry, PART_SPEC, diag.text, completion);
    return entry->has_usage ? entry : NULL;
}

static void reload_entry(struct registry *registry, const char *name, bool spec_only,
                         struct completion *completion)
{
    struct sandbox_entry *entry = reload_spec(registry, name, completion);

    if (!entry || (spec_only && entry->good[PART_POLICY].known))
        return;
    sandbox_entry_reread(entry, PART_POLICY, completion);
    reload_own_secrets(registry, entry, completion);
}

static void report_orphan(const struct registry *registry, const char *name,
                          struct completion *completion)
{
    const struct sandbox_entry *entry = registry_find(registry, name);
    struct diag diag;

    if (entry && !registry_check_ancestors(registry, &entry->spec, &diag))
        completion_fail(completion, diag.text);
}

static void follow_in_runs(const struct registry *registry, const char *lender,
                           struct completion *completion)
{
    size_t cursor = 0;

    for (struct sandbox_entry *run; (run = table_next(&registry->entries, &cursor));)
        if (run->attached && !run->dropped && strcmp(run->spec.extends, lender) == 0)
            borrowed_secrets_follow(run, completion);
}

void registry_reload(struct registry *registry, const char *name, bool spec_only,
                     struct completion *completion)
{
    reload_entry(registry, name, spec_only, completion);
    report_orphan(registry, name, completion);
    if (!spec_only)
        follow_in_runs(registry, name, completion);
}

void registry_reload_secrets(struct registry *registry, const char *name,
                             struct completion *completion)
{
    struct sandbox_entry *entry = registry_find(registry, name);

    if (entry)
        reload_own_secrets(registry, entry, completion);
    follow_in_runs(registry, name, completion);
}

static void forget_the_gone(struct registry *registry, struct completion *completion)
{
    struct sandbox_list gone = {xcalloc(registry->entries.count + 1, sizeof(char *)), 0};
    size_t cursor = 0;

    for (const struct sandbox_entry *entry; (entry = table_next(&registry->entries, &cursor));)
        if (!sandbox_exists(registry->state, entry->spec.name))
            gone.names[gone.count++] = xstrdup(entry->spec.name);
    for (size_t i = 0; i < gone.count; i++)
        reload_spec(registry, gone.names[i], completion);
    sandbox_list_free(&gone);
}

void registry_reload_others(struct registry *registry, struct completion *completion)
{
    struct sandbox_list list;
    struct diag diag;

    if (!sandbox_list(registry->state, &list, &diag)) {
        completion_fail(completion, diag.text);
        return;
    }
    forget_the_gone(registry, completion);
    for (size_t i = 1; i < list.count; i++)
        reload_entry(registry, list.names[i], false, completion);
    for (size_t i = 0; i < list.count; i++)
        report_orphan(registry, list.names[i], completion);
    sandbox_list_free(&list);
}

void registry_replay(struct registry *registry, struct completion *completion)
{
    size_t cursor = 0;

    for (struct sandbox_entry *entry; (entry = table_next(&registry->entries, &cursor));)
        sandbox_entry_replay(entry, completion);
}

static bool check_jail_sockets(const struct message *request, struct diag *diag)
{
    const json_t *kinds = json_object_get(request->json, "listeners");

    if (json_array_size(kinds) != request->fd_count || request->fd_count > JAIL_SOCKETS_MAX)
        return diag_set(diag, "a sandbox takes up to %d sockets, each with its kind",
                        JAIL_SOCKETS_MAX);
    for (size_t i = 0; i < request->fd_count; i++) {
        if (listener_kind_from_name(json_string_value(json_array_get(kinds, i))) == LISTENER_KINDS)
            return diag_set(diag, "a socket is of an unknown kind");
        if (request->fds[i] < 0)
            return diag_set(diag, "the daemon is out of descriptors; raise its limit (ulimit -n)");
    }
    return true;
}

static bool draft_temporary(const struct registry *registry, const json_t *request,
                            struct sandbox_spec *spec, struct diag *diag)
{
    const char *name = message_text(request, "name"), *parent = message_text(request, "extends");
    uint32_t random = 0;

    if ((*name && !sandbox_name_check(name, diag)) ||
        (*parent && !sandbox_name_check(parent, diag)))
        return false;
    if (!*name && getrandom(&random, sizeof(random), 0) < 0)
        return diag_errno(diag, "cannot make up a name");
    *spec = (struct sandbox_spec){.temporary = true};
    if (*name)
        snprintf(spec->name, sizeof(spec->name), "%s", name);
    else
        snprintf(spec->name, sizeof(spec->name), "run-%08x", random);
    snprintf(spec->extends, sizeof(spec->extends), "%s", parent);
    if (table_get(&registry->entries, slice_of(spec->name)))
        return diag_set(diag, "the sandbox %s exists already; choose another name", spec->name);
    return check_room(registry, diag) && registry_check_ancestors(registry, spec, diag);
}

/* NULL if the request has no such part. */
static char *dump_part(const json_t *request, const char *key)
{
    const json_t *part = json_object_get(request, key);

    return part ? json_dumps(part, JSON_INDENT(2)) : NULL;
}

/* A run that outlived its daemon left its folder, with its usage and all that was changed there. */
static bool open_folder(const struct registry *registry, const json_t *request,
                        struct sandbox_spec *spec, struct diag *diag)
{
    char *policy = dump_part(request, "policy");
    bool ok = json_is_true(json_object_get(request, "resume"))
                  ? sandbox_load(registry->state, message_text(request, "name"), spec, diag) &&
                        (spec->temporary || diag_set(diag, "%s is no run", spec->name))
                  : sandbox_create(registry->state, spec, slice_of(policy), diag);

    free(policy);
    return ok;
}

/* A file of secrets takes the place of those that the run brought. */
static void send_first_secrets(struct sandbox_entry *entry, json_t *request,
                               struct completion *completion)
{
    char path[SANDBOX_PATH_SIZE];
    json_t *brought = json_object_get(request, "secrets");
    bool resumes = json_is_true(json_object_get(request, "resume"));

    if (!brought ||
        (resumes && state_exists(entry->state, sandbox_secrets_path(entry->spec.name, path)))) {
        sandbox_entry_reread(entry, PART_SECRETS, completion);
        return;
    }
    if (resumes)
        borrowed_secrets_renew(entry, brought);

    char *text = dump_part(request, "secrets");

    sandbox_entry_send_text(entry, PART_SECRETS, slice_of(text), completion);
    free(text);
}

struct sandbox_entry *registry_attach(struct registry *registry, struct message *request,
                                      struct completion *completion)
{
    const json_t *kinds = json_object_get(request->json, "listeners");
    struct sandbox_entry *entry;
    struct sandbox_spec spec;
    struct diag diag;

    if (!check_jail_sockets(request, &diag) ||
        !draft_temporary(registry, request->json, &spec, &diag) ||
        !open_folder(registry, request->json, &spec, &diag)) {
        completion_fail(completion, diag.text);
        return NULL;
    }
    entry = registry_add(registry, spec.name);
    entry->attached = true;
    for (size_t i = 0; i < request->fd_count; i++)
        sockets_adopt(&registry->sockets,
                      listener_kind_from_name(json_string_value(json_array_get(kinds, i))),
                      message_take_fd(request, i), &entry->handed);
    registry_apply_spec(registry, entry, &spec, completion);
    sandbox_entry_reread(entry, PART_POLICY, completion);
    send_first_secrets(entry, request->json, completion);
    return entry;
}

void registry_discard(struct registry *registry, struct sandbox_entry *entry,
                      struct completion *completion)
{
    struct diag diag;

    if (!sandbox_remove(registry->state, entry->spec.name, STATE_VOLATILE, &diag))
        completion_fail(completion, diag.text);
    remove_entry(registry, entry, completion);
}
