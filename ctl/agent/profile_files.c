#include "ctl/agent/profile_files.h"

#include <fcntl.h>
#include <stdlib.h>

#include "common/store/file.h"

#define FOLDER "agents"
#define EXTENSION ".json"

enum { AGENT_NAME_MAX = 32 };

/* An agent's name also starts the names of its homes. */
static void add_names(struct paths *names, const char *folder)
{
    struct paths files = {0};

    if (folder)
        paths_list_folder(&files, folder);
    for (size_t i = 0; i < files.count; i++) {
        const char *file = files.at[i];
        size_t length = strspn(file, "abcdefghijklmnopqrstuvwxyz0123456789_-");

        if (length && length <= AGENT_NAME_MAX && *file != '-' &&
            strcmp(file + length, EXTENSION) == 0)
            paths_take(names, slice_dup((struct slice){file, length}));
    }
    paths_free(&files);
}

void profile_names(const struct state *state, struct paths *names)
{
    char *packaged = file_find_data(FOLDER), *own = path_join(state->path, FOLDER);

    add_names(names, packaged);
    add_names(names, own);
    free(packaged);
    free(own);
}

static bool check_name(const struct state *state, const char *name, struct diag *diag)
{
    struct paths names = {0};
    struct buffer problem = {0};

    profile_names(state, &names);
    buffer_append(&problem, SLICE("has no profile; there are"));
    for (size_t i = 0; i < names.count; i++)
        buffer_printf(&problem, "%s %s", i ? "," : "", names.at[i]);
    buffer_printf(&problem,
                  "%s. Your own go in %s/" FOLDER "/NAME" EXTENSION ", with a NAME of up to %d "
                  "small letters, digits, '_' and '-'",
                  names.count ? "" : " none", state->path, AGENT_NAME_MAX);

    bool ok = paths_have(&names, name) || diag_quote(diag, slice_of(name), buffer_text(&problem));

    buffer_free(&problem);
    paths_free(&names);
    return ok;
}

char *profile_load(struct profile *profile, const struct state *state, const char *name,
                   struct diag *diag)
{
    *profile = (struct profile){0};
    if (!check_name(state, name, diag))
        return NULL;

    char *relative = xasprintf(FOLDER "/%s" EXTENSION, name);
    char *path = path_join(state->path, relative);
    char *packaged = path_type(path) ? NULL : file_find_data(relative);
    struct buffer bytes = {0};

    if (packaged) {
        free(path);
        path = packaged;
    }
    if (!file_read(AT_FDCWD, path, RUN_FILE_MAX_BYTES, &bytes, diag) ||
        !profile_parse(profile, path, buffer_slice(&bytes), diag)) {
        free(path);
        path = NULL;
    }
    buffer_free(&bytes);
    free(relative);
    return path;
}
