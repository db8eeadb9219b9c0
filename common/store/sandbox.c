/* The sandboxes of a state directory, on disk. */
#include "common/store/sandbox.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/store/file.h"
#include "common/store/json_file.h"
#include "common/store/usage_file.h"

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
    return diag_code(diag, ERROR_NOT_FOUND);
}

bool sandbox_load(const struct state *state, const char *name, struct sandbox_spec *spec,
                  struct diag *diag)
{
    char path[SANDBOX_PATH_SIZE];

    if (!sandbox_name_check(name, NULL))
        return load_missing(name, spec, diag);

    json_t *json = json_file_load(state, sandbox_path(name, SANDBOX_SPEC_FILE, path), diag);

    if (!json)
        return (errno == ENOENT || errno == ENOTDIR) && load_missing(name, spec, diag);

    bool loaded = sandbox_from_json(name, json, spec, diag);

    json_decref(json);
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

const char *sandbox_instance(const struct state *state, const char *name,
                             char instance[SANDBOX_INSTANCE_SIZE])
{
    uint64_t id = sandbox_is_default(name) ? 0 : usage_file_id(state, name);

    *instance = '\0';
    if (id)
        snprintf(instance, SANDBOX_INSTANCE_SIZE, "%016" PRIx64, id);
    return instance;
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
    bool written = json_file_save(state, sandbox_path(folder, SANDBOX_SPEC_FILE, path), json,
                                  durability_of(spec), diag);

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
    file_close(folder);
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

bool sandbox_check_name_is_free(const struct state *state, const char *name, struct diag *diag)
{
    return !sandbox_exists(state, name) ||
           diag_refuse(diag, ERROR_EXISTS, "the sandbox %s exists already; choose another name",
                       name);
}

bool sandbox_create(const struct state *state, const struct sandbox_spec *spec, struct slice policy,
                    struct diag *diag)
{
    char draft[SANDBOX_NAME_MAX + 1], path[SANDBOX_PATH_SIZE];

    if (!sandbox_check_name_is_free(state, spec->name, diag))
        return false;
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

char *sandbox_set_aside(const struct state *state, const char *name, struct diag *diag)
{
    char secrets[SANDBOX_PATH_SIZE], folder[SANDBOX_PATH_SIZE], inside[SANDBOX_PATH_SIZE];
    char *kept = state_make_removed_folder(state, name, diag);

    sandbox_secrets_path(name, secrets);
    sandbox_path(name, "secrets.json", inside);
    /* The secrets go first, so that a later sandbox of this name cannot come by them. */
    if (kept && (!state_exists(state, secrets) || state_move(state, secrets, inside, diag))) {
        if (state_move(state, sandbox_path(name, NULL, folder), kept, diag))
            return kept;
        state_move(state, inside, secrets, NULL);
    }
    free(kept);
    return NULL;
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
