/* `egressctl home`: lists and removes the homes that runs keep. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

#include "common/control/message.h"
#include "common/store/file.h"
#include "ctl/cli/command_groups.h"
#include "ctl/cli/output.h"
#include "ctl/workspace/homes.h"
#include "ctl/workspace/untrusted_files.h"

/* NULL if there is no such home. */
static json_t *describe(const struct state *state, const char *name)
{
    char *note = home_part(name, "workspace"), *files = home_part(name, "files");
    char *path = path_join(state->path, files), used[32];
    struct buffer workspace = {0};
    json_t *json = NULL;
    struct stat status;
    struct tm time;

    if (fstatat(state->fd, note, &status, 0) == 0 &&
        state_read(state, note, PATH_MAX, &workspace, NULL)) {
        strftime(used, sizeof used, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&status.st_mtime, &time));
        json = must(json_pack("{sososssO}", "name", message_string(name), "path",
                              message_string(path), "last_used", used, "workspace", json_null()));
        if (buffer_length(&workspace))
            json_object_set_new(json, "workspace", message_string(buffer_text(&workspace)));
    }
    buffer_free(&workspace);
    free(note);
    free(files);
    free(path);
    return json;
}

static void print_homes(const json_t *homes)
{
    struct grid *grid = grid_new((const char *[]){"NAME", "LAST USED", "WORKSPACE", NULL});

    for (size_t i = 0; i < json_array_size(homes); i++) {
        const json_t *home = json_array_get(homes, i);
        const char *workspace = message_text(home, "workspace");

        grid_cell(grid, COLOUR_NONE, "%s", message_text(home, "name"));
        grid_cell(grid, COLOUR_NONE, "%s", message_text(home, "last_used"));
        grid_cell(grid, COLOUR_NONE, "%s", *workspace ? workspace : "-");
    }
    grid_print(grid, stdout);
}

static int list_homes(struct invocation *invocation)
{
    char *folder = path_join(invocation->state.path, HOMES_FOLDER);
    json_t *homes = must(json_array());
    struct paths names = {0};

    paths_list_folder(&names, folder);
    for (size_t i = 0; i < names.count; i++) {
        json_t *home = describe(&invocation->state, names.at[i]);

        if (home)
            json_array_append_new(homes, home);
    }
    if (invocation->json)
        print_json(json_incref(homes));
    else if (json_array_size(homes))
        print_homes(homes);
    else
        notice("no home is kept yet; `egressctl run` makes one for each workspace");
    json_decref(homes);
    paths_free(&names);
    free(folder);
    return EXIT_DONE;
}

static int remove_home(struct invocation *invocation)
{
    const struct state *state = &invocation->state;
    const char *name = invocation->operands[0];
    char *folder, *note, *index;
    bool removed = false;
    int lock = -1;
    struct diag diag;

    if (!home_name_check(name, &diag))
        return fail_with(EXIT_USAGE, &diag);
    folder = path_join(HOMES_FOLDER, name);
    note = home_part(name, "workspace");
    index = path_join(INDEXES_FOLDER, name);
    untrusted_override_modes(); /* Go, for one, leaves read-only folders */
    if (!state_exists(state, folder))
        diag_refuse(&diag, ERROR_NOT_FOUND, "there is no home %s; `egressctl home ls` lists them",
                    name);
    else if ((lock = state_lock(state, note, false, &diag)) < 0 && errno == EWOULDBLOCK)
        diag_refuse(&diag, ERROR_IN_USE, "a run is using the home %s; end that first", name);
    else
        removed =
            lock >= 0 && state_remove(state, folder, &diag) && state_remove(state, index, &diag);
    if (removed && invocation->json)
        print_json(json_pack("{ss}", "removed", name));
    file_close(lock);
    free(folder);
    free(note);
    free(index);
    return removed ? EXIT_DONE : fail_with(EXIT_REFUSED, &diag);
}

const struct command home_commands[] = {
    {
        .name = "home ls",
        .summary = "List the private homes that runs have kept",
        .details = "Each workspace has one, and so has each name given to `run --home`. With "
                   "--json, the path tells where its files are.",
        .examples = "egressctl home ls",
        .run = list_homes,
    },
    {
        .name = "home rm",
        .operands = "NAME",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Delete a kept home, with all that commands have written there",
        .details = "The next run starts with an empty one. A home that is in use is not removed.",
        .examples = "egressctl home rm agents",
        .run = remove_home,
    },
    {0},
};
