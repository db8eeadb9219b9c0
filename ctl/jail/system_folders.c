#include "ctl/jail/system_folders.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "ctl/jail/private_slash_run.h"

/* The folders at the top that stay in sight. */
static const char *const program_folders[] = {
    "/bin", "/etc", "/gnu",  "/lib",  "/lib32", "/lib64", "/libx32",
    "/nix", "/opt", "/proc", "/sbin", "/snap",  "/sys",   "/usr",
};

/* What programs need from the rest: the records of packages, and caches that are slow to build. */
static const char *const program_data[] = {
    "/var/cache/fontconfig",
    "/var/lib/alternatives",
    "/var/lib/apt",
    "/var/lib/ca-certificates",
    "/var/lib/dpkg",
    "/var/lib/gems",
    "/var/lib/ghc",
    "/var/lib/pacman",
    "/var/lib/rpm",
    "/var/lib/snapd/snap",
    "/var/lib/texmf",
    "/run/wrappers",
    "/home/linuxbrew/.linuxbrew",
};

static const char *const temporary_folders[] = {"/tmp", "/var/tmp", "/dev/shm", "/run/lock"};

static const char *const devices[] = {
    "/dev/full", "/dev/null", "/dev/random", "/dev/tty", "/dev/urandom", "/dev/zero",
};

static const char *const links[][2] = {
    {"/dev/fd", "/proc/self/fd"},       {"/dev/stdin", "/proc/self/fd/0"},
    {"/dev/stdout", "/proc/self/fd/1"}, {"/dev/stderr", "/proc/self/fd/2"},
    {"/dev/ptmx", "pts/ptmx"},          {"/var/run", "../run"},
    {"/var/lock", "../run/lock"},
};

static bool is_listed(const char *path, const char *const *list, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(path, list[i]) == 0)
            return true;
    return false;
}

/* The caller's other terminals could be read from and written to. A user's own control groups can
 * be frozen or killed, and the daemon may be in one. */
void system_folders_share(struct mount_plan *plan, const struct run_options *options)
{
    if (path_type("/dev/pts") == S_IFDIR) {
        mount_plan_add(plan, MOUNT_TERMINALS, "/dev/pts");
        if (path_type("/dev/ptmx") == S_IFCHR)
            mount_plan_add_text(plan, MOUNT_REDIRECT, "/dev/ptmx", SLICE("pts/ptmx"));
    }
    if (path_type("/sys/fs/cgroup") == S_IFDIR)
        mount_plan_add(plan, MOUNT_READ_ONLY, "/sys/fs/cgroup");
    run_directory_plan(plan, &options->user);
    run_directory_show_data(plan, options);
}

static void empty_data_folders(struct mount_plan *plan)
{
    struct paths names = {0};

    paths_list_folder(&names, "/");
    for (size_t i = 0; i < names.count; i++) {
        char *path = path_join("/", names.at[i]);
        mode_t type = path_type(path);

        if (type == S_IFDIR && !is_listed(path, program_folders, COUNT_OF(program_folders)))
            mount_plan_add(plan, MOUNT_EMPTY, path);
        else if (type == S_IFREG && names.at[i][0] != '.') /* such as a swap file */
            mount_plan_add(plan, MOUNT_HIDE, path);
        free(path);
    }
    paths_free(&names);
}

static void add_temporary_folder(struct mount_plan *plan, const char *named)
{
    struct paths route = {0};
    char *real = path_resolve(named, &route);

    if (real && (path_type(real) == S_IFDIR || mount_plan_holder(plan, real))) {
        mount_plan_add_scratch(plan, real, 01777);
        mount_plan_keep_links(plan, &route);
    }
    paths_free(&route);
    free(real);
}

void system_folders_isolate(struct mount_plan *plan, const struct run_options *options)
{
    plan->sealed = true;
    empty_data_folders(plan);
    run_directory_plan(plan, &options->user);
    for (size_t i = 0; i < COUNT_OF(temporary_folders); i++)
        add_temporary_folder(plan, temporary_folders[i]);
    for (size_t i = 0; i < COUNT_OF(program_data); i++)
        mount_plan_show(plan, MOUNT_SHOW, program_data[i]);
    /* On a read-only mount a device still works, but its owner cannot change its mode. */
    for (size_t i = 0; i < COUNT_OF(devices); i++)
        mount_plan_show(plan, MOUNT_SHOW, devices[i]);
    mount_plan_add(plan, MOUNT_TERMINALS, "/dev/pts");
    for (size_t i = 0; i < COUNT_OF(links); i++)
        if (mount_plan_holder(plan, links[i][0]))
            mount_plan_add_text(plan, MOUNT_LINK, links[i][0], slice_of(links[i][1]));
}

/* The settings in /proc ask for uid 0 and for no capability. */
static void seal_kernel_settings(struct mount_plan *plan)
{
    struct paths names = {0};

    paths_list_folder(&names, "/proc");
    for (size_t i = 0; i < names.count; i++) {
        char *path = path_join("/proc", names.at[i]);
        struct stat status;
        uint64_t pid;

        if (!slice_to_number(slice_of(names.at[i]), &pid) && lstat(path, &status) == 0 &&
            (S_ISDIR(status.st_mode) || (S_ISREG(status.st_mode) && (status.st_mode & S_IWUSR))))
            mount_plan_add(plan, MOUNT_READ_ONLY, path);
        free(path);
    }
    paths_free(&names);
}

void system_folders_guard_from_root(struct mount_plan *plan, const struct paths *private_files)
{
    for (size_t i = 0; i < private_files->count; i++)
        if (!mount_plan_holder(plan, private_files->at[i])) /* one that was asked for stays */
            mount_plan_add(plan, MOUNT_HIDE, private_files->at[i]);
    seal_kernel_settings(plan);
}

bool system_folders_include(const char *real)
{
    static const char *const whole[] = {
        "/bin",           "/boot",           "/etc",           "/lib",
        "/lib64",         "/proc",           "/sbin",          "/sys",
        "/usr/bin",       "/usr/lib",        "/usr/lib64",     "/usr/libexec",
        "/usr/sbin",      "/var/spool",      "/usr/local/bin", "/usr/local/etc",
        "/usr/local/lib", "/usr/local/sbin",
    };
    static const char *const shared[] = {
        "/",          "/dev",       "/home", "/media",    "/mnt",     "/run/media",
        "/usr/local", "/usr/share", "/var",  "/var/home", "/var/lib", "/var/log",
    };

    for (size_t i = 0; i < COUNT_OF(whole); i++)
        if (path_below(real, whole[i]))
            return true;
    return is_listed(real, shared, COUNT_OF(shared)) || run_directory_holds_sockets(real) ||
           is_listed(real, program_folders, COUNT_OF(program_folders)) ||
           is_listed(real, temporary_folders, COUNT_OF(temporary_folders));
}
