#include "ctl/run/options.h"

#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/store/sandbox.h"
#include "ctl/cli/output.h"
#include "ctl/daemon/own_files.h"
#include "ctl/jail/host_sockets.h"
#include "ctl/jail/lockdown.h"
#include "ctl/rules/policy_json.h"
#include "ctl/run/run_policy.h"
#include "ctl/workspace/mount_layout.h"
#include "ctl/workspace/search_path.h"

/* Each is also a key of a project file. A value called PATH, DIR or FILE is a path there. */
const struct flag run_flags[] = {
    {"secret", "NAME[=HOST]",
     "give the command a placeholder for a stored secret, or for your variable NAME",
     .repeats = true},
    {"other-credentials", .help = "let the hosts of its secrets take other credentials too"},
    {"env", "NAME[=VALUE]", "set a variable, or keep one although it looks like a credential",
     .repeats = true},
    {"workspace", "DIR",
     .help = "the folder that the command may change; default: the current one"},
    {"host-files", .help = "show all of your files, in place of a workspace and a private home"},
    {"ephemeral", .help = "throw away what the command writes to the workspace and its home"},
    {"home", "NAME", .help = "use the private home of this name, which workspaces can share"},
    {"writable", "PATH", "let the command change this file or folder too", .repeats = true},
    {"hide", "PATH", "make this file or folder appear empty", .repeats = true},
    {"read-only", "PATH", "let the command read this file or folder, but not change it",
     .repeats = true},
    {"allow-socket", "PATH", "let the command use this Unix socket of the host", .repeats = true},
    {"allow-mounts", .help = "let the command build sandboxes of its own, which weakens the jail"},
    {"publish", "[[ADDR:]HOSTPORT:]PORT", "let this machine reach that port of the command",
     .repeats = true},
    {"host-port", "PORT", "let localhost:PORT lead to this machine's", .repeats = true},
    {"scan", "log|block", .help = "look for credentials in what the command sends"},
    {"scan-except", "PATTERN=HOST", "let what that pattern finds be sent to that host",
     .repeats = true},
    {"clipboard", .help = "let the command set and read the clipboard through the terminal"},
    {"file", "FILE", .help = "take flags and rules from this project file, such as egress.json"},
    {"trust", .help = "use the project file this once, although it is not trusted"},
    {"name", "NAME", .help = "the name of the temporary sandbox, in the log and for -s"},
    {"user", "NAME", .help = "run the command as this user; only root can"},
    {"no-proxy-env", .help = "set no proxy variables, so that all traffic is captured"},
    {"capture", .help = "keep the heads and bodies of its requests, for `log show` and `log har`"},
    {"no-programs", .help = "do not look up which program made each connection"},
    {"fail-on-block", .help = "exit with 123 if the command succeeded but something was blocked"},
    {"stop-at-limit", .help = "end the command, with 124, when a limit is used up"},
    {"summary-file", "FILE", .help = "write the closing summary to this file, as JSON"},
    {"quiet", .help = "print no notices and no closing summary", .letter = 'q'},
    {0},
};

static void take_entry(struct identity *user, const struct passwd *entry)
{
    user->name = xstrdup(entry->pw_name);
    user->home = xstrdup(entry->pw_dir);
    user->shell = xstrdup(entry->pw_shell);
}

static void identify_caller(struct identity *user)
{
    const struct passwd *entry = getpwuid(geteuid());

    user->uid = geteuid();
    user->gid = getegid();
    if (entry)
        take_entry(user, entry);
}

static bool identify_other(struct identity *user, const char *name, struct diag *diag)
{
    const struct passwd *entry = getpwnam(name);
    uint64_t number;
    int count = NGROUPS_MAX;

    if (!entry && slice_to_number(slice_of(name), &number) && number < UINT32_MAX)
        entry = getpwuid((uid_t)number);
    if (!entry)
        return diag_set(diag, "--user %s: there is no such user; `getent passwd` lists them", name);
    if (entry->pw_uid == geteuid()) {
        identify_caller(user);
        return true;
    }
    if (geteuid() != 0)
        return diag_set(diag, "--user %s: only root can run a command as another user", name);
    *user = (struct identity){.uid = entry->pw_uid, .gid = entry->pw_gid, .switched = true};
    take_entry(user, entry);
    user->groups = xcalloc((size_t)count, sizeof *user->groups);
    if (getgrouplist(user->name, user->gid, user->groups, &count) < 0)
        return diag_set(diag, "--user %s: that user is in too many groups", name);
    user->group_count = (size_t)count;
    return true;
}

static void add_state_directory(struct run_options *options, const char *base, const char *rest)
{
    if (base && base[0] == '/')
        paths_take(&options->state_directories, xasprintf("%s%s", base, rest));
}

/* Another daemon of the same user would be as good a way out as this one. */
static void find_state_directories(struct run_options *options, const struct state *state)
{
    add_state_directory(options, state->path, "");
    add_state_directory(options, STATE_SYSTEM_PATH, "");
    add_state_directory(options, getenv("EGRESS_STATE"), "");
    add_state_directory(options, getenv("XDG_STATE_HOME"), "/egress");
    add_state_directory(options, getenv("HOME"), "/.local/state/egress");
    add_state_directory(options, options->user.home, "/.local/state/egress");
}

/* A path that does not exist is refused, as a misspelt one would protect nothing. */
static bool add_path(const struct run_options *options, struct paths *paths,
                     const struct argument *argument, struct diag *diag)
{
    const char *flag = argument->flag->name, *path = argument->value;
    struct stat status;

    if (stat(path, &status) != 0)
        return diag_errno(diag, "--%s %s", flag, path);
    if (paths == &options->allowed_sockets && !S_ISSOCK(status.st_mode))
        return diag_set(diag, "--%s %s: that is not a socket; name the socket itself", flag, path);
    paths_take(paths, path[0] == '/' ? xstrdup(path) : path_join(options->directory, path));
    return true;
}

static bool collect_paths(struct run_options *options, const struct invocation *invocation,
                          struct diag *diag)
{
    for (size_t i = 0; i < invocation->argument_count; i++) {
        const struct argument *argument = &invocation->arguments[i];
        struct paths *paths = argument_is(argument, "hide")           ? &options->hidden
                              : argument_is(argument, "read-only")    ? &options->read_only
                              : argument_is(argument, "writable")     ? &options->writable
                              : argument_is(argument, "allow-socket") ? &options->allowed_sockets
                                                                      : NULL;

        if (paths && !add_path(options, paths, argument, diag))
            return false;
    }
    return true;
}

static int socket_option(int fd, int option)
{
    int value = 0;
    socklen_t size = sizeof value;

    getsockopt(fd, SOL_SOCKET, option, &value, &size);
    return value;
}

/* Any other socket can be aimed anew, and would still belong to the caller's network. */
static bool socket_has_fixed_peer(int fd)
{
    struct sockaddr_storage peer;
    socklen_t size = sizeof peer;

    return socket_option(fd, SO_DOMAIN) == AF_UNIX && socket_option(fd, SO_TYPE) != SOCK_DGRAM &&
           getpeername(fd, (struct sockaddr *)&peer, &size) == 0;
}

/* The standard streams are the only descriptors that enter the jail. */
static bool check_streams(struct diag *diag)
{
    static const char *const names[] = {"input", "output", "error"};
    struct stat status;

    for (int fd = 0; fd < (int)COUNT_OF(names); fd++) {
        if (fstat(fd, &status) != 0)
            return diag_errno(diag, "standard %s", names[fd]);
        if (S_ISDIR(status.st_mode) || (S_ISSOCK(status.st_mode) && !socket_has_fixed_peer(fd)))
            return diag_set(diag,
                            "standard %s is a %s, which would lead out of the jail; "
                            "use a pipe or a file instead",
                            names[fd], S_ISDIR(status.st_mode) ? "folder" : "network socket");
    }
    return true;
}

/* A failure here means a bad flag. */
static bool read_plain_flags(struct run_options *options, struct diag *diag)
{
    const struct invocation *flags = &options->flags;
    const char *name = flag_value(flags, "name");

    options->proxy_variables = !flag_given(flags, "no-proxy-env");
    options->nested_mounts = flag_given(flags, "allow-mounts");
    options->quiet = flag_given(flags, "quiet");
    options->fail_on_block = flag_given(flags, "fail-on-block");
    options->stop_at_limit = flag_given(flags, "stop-at-limit");
    return layout_check_flags(flags, diag) &&
           (!name || sandbox_name_check(name, diag) || diag_prefix(diag, "--name"));
}

/* A failure here means that the jail cannot be built. */
static bool read_surroundings(struct run_options *options, struct diag *diag)
{
    const struct invocation *invocation = &options->flags;
    const char *user = flag_value(invocation, "user");

    options->directory = getcwd(NULL, 0);
    if (!options->directory)
        return diag_errno(diag, "cannot find the working directory");
    if (!user)
        identify_caller(&options->user);
    else if (!identify_other(&options->user, user, diag))
        return false;
    find_state_directories(options, &invocation->state);
    if (!check_streams(diag) || !collect_paths(options, invocation, diag))
        return false;
    daemon_own_files(&invocation->state, options->directory, &options->hidden,
                     &options->daemon_files);
    /* Landlock forbids all mounting to the processes that it binds. */
    options->landlock = !options->nested_mounts && lockdown_can_refuse_sockets();
    return options->landlock || sockets_list(&options->host_sockets, diag);
}

int run_options_read_flags(struct run_options *options, const struct invocation *invocation,
                           const struct run_file *const *files)
{
    struct diag diag;
    int status;

    *options = (struct run_options){.flags = run_files_join(files, invocation),
                                    .policy = policy_json_new(),
                                    .command = invocation->operands};

    char *search_path = search_path_narrow(flag_value(&options->flags, "workspace"));

    status = run_policy_build(invocation, files, options->policy, &options->duration_ms);
    search_path_restore(search_path);
    if (status != EXIT_DONE)
        return status == EXIT_USAGE ? status : EXIT_NO_JAIL;
    if (!read_plain_flags(options, &diag) ||
        !run_ports_read(&options->ports, &options->flags, &diag))
        return fail(EXIT_USAGE, "%s", run_files_blame(files, invocation, &diag));
    run_ports_add_rules(&options->ports, options->policy);
    return EXIT_DONE;
}

int run_options_read(struct run_options *options, const struct invocation *invocation,
                     const struct run_file *const *files)
{
    int status = run_options_read_flags(options, invocation, files);
    struct diag diag;

    if (status == EXIT_DONE && !read_surroundings(options, &diag))
        return run_not_started(run_files_blame(files, invocation, &diag));
    return status;
}

int run_not_started(const char *why)
{
    return fail(EXIT_NO_JAIL, "%s\nThe command was not run.", why);
}

void run_options_free(struct run_options *options)
{
    free((void *)options->flags.arguments);
    json_decref(options->policy);
    free(options->directory);
    free(options->user.name);
    free(options->user.home);
    free(options->user.shell);
    free(options->user.groups);
    paths_free(&options->state_directories);
    paths_free(&options->hidden);
    paths_free(&options->read_only);
    paths_free(&options->writable);
    paths_free(&options->daemon_files);
    paths_free(&options->allowed_sockets);
    paths_free(&options->host_sockets);
}

const char *run_options_home(const struct run_options *options)
{
    const char *home = options->user.switched ? NULL : getenv("HOME");

    return home && home[0] == '/' ? home : options->user.home;
}
