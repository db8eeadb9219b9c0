#include "ctl/jail/private_slash_run.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "ctl/jail/filesystem.h"

/* Removable disks, lock files, and NixOS's programs. */
static const char *const data_folders[] = {"/run/media", "/run/lock", "/run/wrappers"};

void run_directory_plan(struct mount_plan *plan, const struct identity *user)
{
    char *runtime = xasprintf(RUN_DIRECTORY "/user/%u", user->uid);
    struct paths names = {0};

    mount_plan_add_scratch(plan, RUN_DIRECTORY, 0755);
    mount_plan_add_scratch(plan, runtime, 0700);
    if (path_type("/var/run") == S_IFDIR) /* it is nearly always a link to /run */
        mount_plan_add_scratch(plan, "/var/run", 0755);
    paths_list_folder(&names, RUN_DIRECTORY);
    for (size_t i = 0; i < names.count; i++) {
        char *path = path_join(RUN_DIRECTORY, names.at[i]), *target = path_read_link(path);

        if (target && strcmp(path, JAIL_TRUST_FOLDER) != 0)
            mount_plan_add_text(plan, MOUNT_LINK, path, slice_of(target));
        free(target);
        free(path);
    }
    paths_free(&names);
    free(runtime);
}

void run_directory_plan_gpg_agent(struct mount_plan *plan, const struct identity *user,
                                  const char *socket)
{
    char *folder = xasprintf(RUN_DIRECTORY "/user/%u/gnupg", user->uid);
    char *usual = path_join(folder, "S.gpg-agent");

    mount_plan_add_scratch(plan, folder, 0700);
    if (!mount_plan_find(plan, MOUNT_SOCKET, usual) &&
        strcmp(path_name(socket), "S.gpg-agent.ssh") != 0)
        mount_plan_add_text(plan, MOUNT_LINK, usual, slice_of(socket));
    free(usual);
    free(folder);
}

bool run_directory_holds_sockets(const char *path)
{
    const char *user = path_below(path, RUN_DIRECTORY "/user");

    return strcmp(path, RUN_DIRECTORY) == 0 || (user && !strchr(user, '/'));
}

static void show_folder(struct mount_plan *plan, const char *named)
{
    char *real = path_below(named, RUN_DIRECTORY) ? realpath(named, NULL) : NULL;

    if (real && path_type(real) == S_IFDIR && !run_directory_holds_sockets(real)) {
        bool hidden = mount_plan_access(plan, real) == HOST_HIDDEN;

        mount_plan_show(plan, hidden ? MOUNT_SHOW_WRITABLE : MOUNT_SHOW, named);
    }
    free(real);
}

void run_directory_show_data(struct mount_plan *plan, const struct run_options *options)
{
    for (size_t i = 0; i < COUNT_OF(data_folders); i++)
        show_folder(plan, data_folders[i]);
    show_folder(plan, options->directory);
    for (struct slice rest = slice_of(getenv("PATH")); rest.length;) {
        char *folder = slice_dup(slice_split(&rest, ':'));

        show_folder(plan, folder);
        free(folder);
    }
}
