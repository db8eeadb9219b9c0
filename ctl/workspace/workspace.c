#include "ctl/workspace/workspace.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/store/file.h"
#include "ctl/cli/output.h"
#include "ctl/jail/channel.h"
#include "ctl/jail/mount_calls.h"
#include "ctl/workspace/autorun_guards.h"
#include "ctl/workspace/autorun_quarantine.h"
#include "ctl/workspace/discarded_writes.h"
#include "ctl/workspace/files_report.h"
#include "ctl/workspace/hidden_file_hints.h"
#include "ctl/workspace/home_mount_points.h"
#include "ctl/workspace/homes.h"
#include "ctl/workspace/untrusted_files.h"

enum { LAST_OUTPUT_SIZE = 8192 };

static void skip_all(struct autorun_scope *scope, const struct paths *named)
{
    for (size_t i = 0; i < named->count; i++) {
        char *real = realpath(named->at[i], NULL);

        if (real && paths_holding(&scope->roots, real) && !paths_have(&scope->roots, real))
            paths_take(&scope->skipped, real);
        else
            free(real);
    }
}

static void guard_workspace(struct workspace *w)
{
    paths_take(&w->scope.roots, xstrdup(w->layout.workspace));
    if (w->layout.repository)
        paths_take(&w->scope.roots, xstrdup(w->layout.repository));
    skip_all(&w->scope, &w->options->state_directories);
    skip_all(&w->scope, &w->options->hidden);
    skip_all(&w->scope, &w->layout.writable);
    w->scope.home = run_options_home(w->options);
    autorun_survey(&w->survey, &w->scope, &w->folders.index);
    autorun_guard(&w->survey, &w->files.plan, w->options->user.uid);
}

/* With --user, root must not be led by that user's links to files that only root may read. */
static bool plan_as_user(struct workspace *w, const char *kept_home, struct diag *diag)
{
    gid_t group = (gid_t)setfsgid(w->options->user.gid);
    uid_t user = (uid_t)setfsuid(w->options->user.uid);
    bool ok = layout_plan(&w->layout, w->options, kept_home, &w->files, diag);

    if (ok && w->layout.workspace && !w->layout.ephemeral)
        guard_workspace(w);
    setfsuid(user);
    setfsgid(group);
    return ok;
}

/* Returns the path of its files, which the caller frees, or NULL. */
static char *open_home(struct workspace *w, struct diag *diag)
{
    const struct state *state = &w->options->flags.state;
    const char *name = flag_value(&w->options->flags, "home");
    char *own = home_name_for(w->layout.workspace, w->options->user.uid), *part, *path;
    const char *agent = w->options->agent;

    w->home_name =
        name ? xstrdup(name) : xasprintf("%s%s%s", agent ? agent : "", agent ? "." : "", own);
    free(own);
    w->home_lock = home_open(state, w->home_name, w->layout.workspace, &w->options->user, diag);
    if (w->home_lock < 0)
        return NULL;
    part = home_part(w->home_name, "files");
    path = path_join(state->path, part);
    free(part);
    return path;
}

bool workspace_prepare(struct workspace *w, const struct run_options *options, struct diag *diag)
{
    char *kept_home = NULL;
    struct stat errors;
    int ends[2];
    bool ok;

    *w = (struct workspace){.options = options,
                            .files.stage_socket = -1,
                            .home_lock = -1,
                            .stage_socket = -1,
                            .errors_offset = -1};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) != 0)
        return diag_errno(diag, "cannot make a socket pair");
    w->stage_socket = ends[0];
    w->files.stage_socket = ends[1];
    if (fstat(STDERR_FILENO, &errors) == 0 && S_ISREG(errors.st_mode))
        w->errors_offset = errors.st_size;
    if (!layout_choose(&w->layout, options, diag) ||
        (!w->layout.host_files && !(kept_home = open_home(w, diag))))
        return false;
    if (w->layout.workspace && !w->layout.ephemeral)
        stored_index_open(&w->folders, &options->flags.state, w->layout.workspace,
                          options->user.uid);
    ok = plan_as_user(w, kept_home, diag);
    if (ok && kept_home && w->layout.home)
        home_mount_points_renew(&options->flags.state, w->home_name, w->home_lock, w->layout.home,
                                &w->files.plan);
    free(kept_home);
    return ok;
}

/* The jail has sent it by now, unless it failed. */
static int receive_stage(const struct workspace *w)
{
    struct pollfd ready = {w->stage_socket, POLLIN, 0};
    struct message message = {0};
    int stage = poll(&ready, 1, 0) > 0 && jail_channel_receive(w->stage_socket, &message)
                    ? message_take_fd(&message, 0)
                    : -1;

    message_free(&message);
    return stage;
}

static int open_git_copies(const struct workspace *w, int stage)
{
    const struct mount_step *step =
        mount_plan_find(&w->files.plan, MOUNT_SCRATCH, GIT_CONFIG_COPIES);
    char *name = step ? mounts_step_name(step->id) : NULL;
    int copies = name && stage >= 0 ? untrusted_open(stage, name, O_PATH | O_DIRECTORY) : -1;

    free(name);
    return copies;
}

static json_t *sweep_and_report(struct workspace *w)
{
    json_t *report = report_new(w->layout.workspace, w->home_name);
    int stage = receive_stage(w), copies;

    if (w->options->agent)
        json_object_set_new(report, "agent", json_string(w->options->agent));
    untrusted_override_modes();
    copies = open_git_copies(w, stage);
    if (w->scope.roots.count)
        sweep_workspace(&w->survey, &w->folders.index, copies, &w->options->user, report);
    json_object_set_new(report, "discarded", discarded_list(&w->files.plan, stage));
    file_close(copies);
    file_close(stage);
    return report;
}

static void await_end(int process)
{
    struct pollfd ended = {process, POLLIN, 0};

    while (poll(&ended, 1, -1) < 0 && errno == EINTR)
        continue;
}

/* It keeps standard error, and lets go of all else that someone may be waiting on. */
static void be_watchdog(struct workspace *w, int parent, int jail)
{
    int kept[] = {parent, jail, w->stage_socket}, highest = 0;
    sigset_t all;
    json_t *report;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    for (size_t i = 0; i < COUNT_OF(kept); i++)
        highest = kept[i] > highest ? kept[i] : highest;
    for (int fd = 0; fd < highest; fd++)
        if (fd != STDERR_FILENO && fd != parent && fd != jail && fd != w->stage_socket)
            close(fd);
    close_range((unsigned)highest + 1, ~0U, 0);
    w->folders.index.watch = -1;
    await_end(parent);
    await_end(jail);
    report = sweep_and_report(w);
    report_print_warnings(report);
    json_decref(report);
}

bool workspace_start_watchdog(struct workspace *w, pid_t jail, struct diag *diag)
{
    int parent, init;
    bool ok;

    if (!w->scope.roots.count)
        return true;
    parent = (int)syscall(SYS_pidfd_open, getpid(), 0);
    init = (int)syscall(SYS_pidfd_open, jail, 0);
    ok = parent >= 0 && init >= 0 && (w->watchdog = fork()) >= 0;
    if (ok && w->watchdog == 0) {
        be_watchdog(w, parent, init);
        _exit(0);
    }
    file_close(parent);
    file_close(init);
    return ok || diag_errno(diag, "cannot start the process that watches over the workspace");
}

void workspace_print_notices(const struct workspace *w)
{
    if (w->layout.why_none)
        notice("this run has no workspace, since %s is %s. Start it in a project's folder, or add "
               "--workspace DIR%s",
               w->options->directory, w->layout.why_none,
               w->options->agent ? "" : " or --host-files");
}

/* What went into a pipe cannot be known. */
static void read_last_errors(const struct workspace *w, struct buffer *out)
{
    int fd = w->errors_offset < 0 ? -1 : open("/proc/self/fd/2", O_RDONLY | O_CLOEXEC);
    off_t start = fd < 0 ? 0 : lseek(fd, 0, SEEK_END) - LAST_OUTPUT_SIZE;
    ssize_t size = fd < 0 ? -1
                          : pread(fd, buffer_reserve(out, LAST_OUTPUT_SIZE), LAST_OUTPUT_SIZE,
                                  start > w->errors_offset ? start : w->errors_offset);

    if (size > 0)
        buffer_commit(out, (size_t)size);
    file_close(fd);
}

static void stop_watchdog(struct workspace *w)
{
    if (w->watchdog > 0)
        kill(w->watchdog, SIGKILL);
}

void workspace_conclude(struct workspace *w, bool failed, struct slice terminal_output,
                        struct run_summary *summary)
{
    json_t *report = sweep_and_report(w);
    struct buffer output = {0};

    stop_watchdog(w);
    stored_index_save(&w->folders);
    if (failed && !w->layout.host_files) {
        buffer_append(&output, terminal_output);
        read_last_errors(w, &output);
        json_object_set_new(report, "hints",
                            hints_find(&w->files, w->options, buffer_slice(&output)));
        buffer_free(&output);
    }
    if (w->options->quiet && !w->options->flags.json)
        report_print_warnings(report);
    run_summary_add(summary, "files", report, report_describe);
}

void workspace_free(struct workspace *w)
{
    if (!w->options)
        return;
    stop_watchdog(w);
    autorun_survey_free(&w->survey);
    stored_index_close(&w->folders);
    paths_free(&w->scope.roots);
    paths_free(&w->scope.skipped);
    file_close(w->home_lock);
    file_close(w->stage_socket);
    file_close(w->files.stage_socket);
    free(w->home_name);
    free(w->files.directory);
    paths_free(&w->files.private_files);
    mount_plan_free(&w->files.plan);
    layout_free(&w->layout);
    if (w->watchdog > 0)
        waitpid(w->watchdog, NULL, 0);
}
