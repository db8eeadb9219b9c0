/* The sandboxes of a state directory, on disk. */
#include "common/sandbox.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "common/document.h"

/* Below the ephemeral ports of Linux (32768) and the node ports of Kubernetes (30000). */
enum { PICKED_PORT_FIRST = 20000, PICKED_PORT_COUNT = 10000 };

const char *sandbox_path(const char *name, const char *file, char path[SANDBOX_PATH_SIZE])
{
    snprintf(path, SANDBOX_PATH_SIZE, "sandboxes/%s%s%s", name, file ? "/" : "", file ? file : "");
    return path;
}

const char *sandbox_secrets_path(const char *name, char path[SANDBOX_PATH_SIZE])
{
    snprintf(path, SANDBOX_PATH_SIZE, "secrets/%s.json", name);
    return path;
}

bool sandbox_is_default(const char *name)
{
    return strcmp(name, DEFAULT_SANDBOX) == 0;
}

bool sandbox_exists(const struct state *state, const char *name)
{
    char path[SANDBOX_PATH_SIZE];

    return sandbox_is_default(name) ||
           (sandbox_name_check(name, NULL) &&
            state_exists(state, sandbox_path(name, SANDBOX_SPEC_FILE, path)));
}

static bool load_missing(const char *name, struct sandbox_spec *spec, struct diag *diag)
{
    *spec = (struct sandbox_spec){.name = DEFAULT_SANDBOX};
    if (sandbox_is_default(name))
        return true;
    if (sandbox_name_check(name, diag))
        diag_set(diag, "there is no sandbox %s; make it with: egressctl sandbox create %s", name,
                 name);
    errno = ENOENT;
    return false;
}

bool sandbox_load(const struct state *state, const char *name, struct sandbox_spec *spec,
                  struct diag *diag)
{
    char path[SANDBOX_PATH_SIZE];
    struct buffer text = {0};

    if (!sandbox_name_check(name, NULL))
        return load_missing(name, spec, diag);
    if (!state_read(state, sandbox_path(name, SANDBOX_SPEC_FILE, path), DOCUMENT_MAX_BYTES, &text,
                    diag)) {
        buffer_free(&text);
        return (errno == ENOENT || errno == ENOTDIR) && load_missing(name, spec, diag);
    }

    json_t *json = document_parse(buffer_slice(&text), diag);
    bool loaded = json && sandbox_from_json(name, json, spec, diag);

    json_decref(json);
    buffer_free(&text);
    errno = EBADMSG;
    return loaded || diag_prefix(diag, "%s/%s", state->path, path);
}

size_t sandbox_load_chain(const struct state *state, const char *name,
                          struct sandbox_spec chain[SANDBOX_DEPTH_MAX], struct diag *diag)
{
    for (size_t depth = 0; depth < SANDBOX_DEPTH_MAX; depth++) {
        if (!sandbox_load(state, depth ? chain[depth - 1].extends : name, &chain[depth], diag))
            return 0;
        if (!*chain[depth].extends)
            return depth + 1;
    }
    diag_set(diag, "the sandbox %s extends itself, or more than %d others", name,
             SANDBOX_DEPTH_MAX - 1);
    return 0;
}

static enum durability durability_of(const struct sandbox_spec *spec)
{
    return spec->temporary ? STATE_VOLATILE : STATE_DURABLE;
}

static bool write_spec(const struct state *state, const char *folder,
                       const struct sandbox_spec *spec, struct diag *diag)
{
    char path[SANDBOX_PATH_SIZE];
    json_t *json = sandbox_to_json(spec);
    char *dumped = must(json_dumps(json, JSON_INDENT(2))), *text = xasprintf("%s\n", dumped);
    bool written = state_write(state, sandbox_path(folder, SANDBOX_SPEC_FILE, path), slice_of(text),
                               durability_of(spec), diag);

    free(text);
    free(dumped);
    json_decref(json);
    return written;
}

bool sandbox_save(const struct state *state, const struct sandbox_spec *spec, struct diag *diag)
{
    return write_spec(state, spec->name, spec, diag);
}

/* A name that no sandbox can have, for a folder on its way in or out. */
static void name_aside(char name[SANDBOX_NAME_MAX + 1])
{
    snprintf(name, SANDBOX_NAME_MAX + 1, ".moving-%ld", (long)getpid());
}

static bool move_folder(const struct state *state, const char *from, const char *to,
                        enum durability durability)
{
    int folder = openat(state->fd, "sandboxes", O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    if (folder < 0)
        return false;

    bool moved = renameat(folder, from, folder, to) == 0 &&
                 (durability == STATE_VOLATILE || fsync(folder) == 0);
    int saved = errno;

    close(folder);
    errno = saved;
    return moved;
}

static bool move_in(const struct state *state, const char *draft, const struct sandbox_spec *spec,
                    struct diag *diag)
{
    if (move_folder(state, draft, spec->name, durability_of(spec)))
        return true;
    if (errno != ENOTEMPTY && errno != EEXIST)
        return diag_errno(diag, "cannot create %s/sandboxes/%s", state->path, spec->name);
    return diag_set(diag,
                    "the folder %s/sandboxes/%s is in the way; move it or choose another name",
                    state->path, spec->name);
}

bool sandbox_create(const struct state *state, const struct sandbox_spec *spec, struct slice policy,
                    struct diag *diag)
{
    char draft[SANDBOX_NAME_MAX + 1], path[SANDBOX_PATH_SIZE];

    if (sandbox_exists(state, spec->name))
        return diag_set(diag, "the sandbox %s exists already; choose another name", spec->name);
    name_aside(draft);
    if (state_remove(state, sandbox_path(draft, NULL, path), diag) &&
        write_spec(state, draft, spec, diag) &&
        (!policy.length || state_write(state, sandbox_path(draft, SANDBOX_POLICY_FILE, path),
                                       policy, durability_of(spec), diag)) &&
        move_in(state, draft, spec, diag))
        return true;
    state_remove(state, sandbox_path(draft, NULL, path), NULL);
    return false;
}

bool sandbox_remove(const struct state *state, const char *name, enum durability durability,
                    struct diag *diag)
{
    char aside[SANDBOX_NAME_MAX + 1], path[SANDBOX_PATH_SIZE];

    name_aside(aside);
    /* The secrets go first, so that a later sandbox of this name cannot come by them. */
    if (!state_remove(state, sandbox_secrets_path(name, path), diag) ||
        !state_remove(state, sandbox_path(aside, NULL, path), diag))
        return false;
    if (!move_folder(state, name, aside, durability) && errno != ENOENT)
        return diag_errno(diag, "cannot remove %s/sandboxes/%s", state->path, name);
    return state_remove(state, path, diag);
}

static void list_append(struct sandbox_list *list, const char *name)
{
    list->names = xreallocarray(list->names, list->count + 1, sizeof(*list->names));
    list->names[list->count++] = xstrdup(name);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

bool sandbox_list(const struct state *state, struct sandbox_list *list, struct diag *diag)
{
    int fd = state_open_file(state, "sandboxes", O_RDONLY | O_DIRECTORY, diag);

    *list = (struct sandbox_list){0};
    if (fd < 0 && errno != ENOENT)
        return false;
    list_append(list, DEFAULT_SANDBOX);
    if (fd < 0)
        return true;

    DIR *folder = must(fdopendir(fd));

    for (const struct dirent *entry; (entry = readdir(folder));)
        if (!sandbox_is_default(entry->d_name) && sandbox_exists(state, entry->d_name))
            list_append(list, entry->d_name);
    closedir(folder);
    qsort(list->names + 1, list->count - 1, sizeof(*list->names), compare_names);
    return true;
}

void sandbox_list_free(struct sandbox_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->names[i]);
    free(list->names);
    *list = (struct sandbox_list){0};
}

static bool is_bound(int family, int type, uint16_t port)
{
    struct sockaddr_storage storage;
    socklen_t length =
        endpoint_to_sockaddr(&(struct endpoint){{.family = (uint8_t)family}, port}, &storage);
    int fd = socket(family, type | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return false;

    bool bound = bind(fd, (struct sockaddr *)&storage, length) != 0 && errno == EADDRINUSE;

    close(fd);
    return bound;
}

static void mark_ports(const struct sandbox_spec *spec, bool taken[PICKED_PORT_COUNT])
{
    for (size_t kind = 0; kind < PORT_KINDS; kind++)
        for (size_t i = 0; i < spec->ports[kind].count; i++) {
            unsigned offset = spec->ports[kind].at[i].port - (unsigned)PICKED_PORT_FIRST;

            if (offset < PICKED_PORT_COUNT)
                taken[offset] = true;
        }
}

uint16_t sandbox_pick_port(const struct state *state, struct diag *diag)
{
    /* Calls go on from the last, so a command may pick several ports before it saves any. */
    static uint32_t next;
    bool taken[PICKED_PORT_COUNT] = {0};
    struct sandbox_list list;
    struct sandbox_spec spec;

    if (!sandbox_list(state, &list, diag))
        return 0;
    for (size_t i = 0; i < list.count; i++)
        if (sandbox_load(state, list.names[i], &spec, NULL))
            mark_ports(&spec, taken);
    sandbox_list_free(&list);
    if (!next && getrandom(&next, sizeof(next), 0) < 0)
        next = (uint32_t)getpid();
    for (size_t tries = 0; tries < PICKED_PORT_COUNT; tries++) {
        uint32_t offset = next++ % PICKED_PORT_COUNT;
        uint16_t port = (uint16_t)(PICKED_PORT_FIRST + offset);

        if (!taken[offset] && !is_bound(AF_INET, SOCK_STREAM, port) &&
            !is_bound(AF_INET, SOCK_DGRAM, port) && !is_bound(AF_INET6, SOCK_STREAM, port) &&
            !is_bound(AF_INET6, SOCK_DGRAM, port))
            return port;
    }
    diag_set(diag, "no port from %d to %d is free", PICKED_PORT_FIRST,
             PICKED_PORT_FIRST + PICKED_PORT_COUNT - 1);
    return 0;
}
