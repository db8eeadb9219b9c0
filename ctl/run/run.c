#include "ctl/run/run.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/store/file.h"
#include "common/units.h"
#include "ctl/cli/output.h"
#include "ctl/daemon/client.h"
#include "ctl/jail/channel.h"
#include "ctl/jail/private_files.h"
#include "ctl/run/environment.h"
#include "ctl/run/logged_command.h"
#include "ctl/run/project_trust.h"
#include "ctl/run/relay_loop.h"
#include "ctl/run/secret_copies.h"
#include "ctl/run/summary_file.h"
#include "ctl/run/summary_traffic.h"
#include "ctl/secrets/secrets_file.h"
#include "ctl/workspace/workspace.h"

struct run {
    const struct invocation *invocation; /* the command line alone; `options` has every flag */
    const struct run_agent *agent;       /* or NULL */
    const struct run_file *files[4];     /* ends with NULL */
    struct run_options options;
    struct jail_trust trust;
    struct workspace workspace;
    json_t *variables;
    struct terminal terminal;
    struct jail jail;

    struct project project;
    struct attachment attachment;
    json_t *secrets;
    json_t *placeholders; /* the variables that stand for the secrets */
    json_t *home_edits;
    struct callback_port callback;
    struct summary_file summary_file;
};

static int not_run(const struct diag *diag)
{
    return run_not_started(diag->text);
}

static int bad_flag(const struct run *run, struct diag *diag)
{
    return fail(EXIT_USAGE, "%s", run_files_blame(run->files, run->invocation, diag));
}

static bool load_trust(struct run *run, const struct trust_place *place, struct diag *diag)
{
    const struct state *state = &run->invocation->state;
    struct jail_trust *trust = &run->trust;

    if (!trust_files_load(state, place, &trust->files, diag))
        return false;
    if (!nssdb_load(state, buffer_slice(&trust->files.contents[TRUST_CERTIFICATE]), &trust->nssdb,
                    diag))
        warning("Chromium will not trust the proxy: %s", diag->text);
    return true;
}

static int open_project(struct run *run)
{
    const char *given = flag_value(run->invocation, "file");
    const char *path = given || !run->agent ? given : run->agent->project_path;
    size_t count = 0;

    if (!path)
        return EXIT_DONE;
    while (run->files[count])
        count++;
    run->files[count] = &run->project.file;
    return project_open(&run->project, run->invocation, path);
}

static int read_options(struct run *run)
{
    int status = run_options_read(&run->options, run->invocation, run->files);

    project_drop_copies(&run->project);
    if (run->project.path)
        paths_take(&run->options.read_only, xstrdup(run->project.path));
    run->terminal.clipboard = flag_given(&run->options.flags, "clipboard");
    run->options.agent = run->agent ? run->agent->name : NULL;
    if (status == EXIT_DONE && run->agent && flag_given(&run->options.flags, "host-files"))
        return fail(EXIT_USAGE, "--host-files would let the agent read and overwrite its login in "
                                "your real home. Use --read-only and --writable, or `run`");
    return status;
}

/* Everything that the jail's first process needs, as it gets a copy of this one's memory. */
static int prepare_jail(struct run *run)
{
    const struct trust_place place = {JAIL_TRUST_FOLDER, .inherits = true, .apt_keeps_user = true};
    struct private_file_search search = {0};
    struct paths private_files = {0};
    int status = EXIT_DONE;
    struct diag diag;

    if (!load_trust(run, &place, &diag))
        return not_run(&diag);
    if (run->options.user.uid == 0)
        private_files_search(&search, &private_files);
    if (!(run->variables = environment_changes(&run->options, &place, &diag)))
        status = bad_flag(run, &diag);
    else if (!workspace_prepare(&run->workspace, &run->options, &diag))
        status = run_not_started(run_files_blame(run->files, run->invocation, &diag));
    private_files_await(&search);
    if (status == EXIT_DONE)
        run->workspace.files.private_files = private_files;
    else
        paths_free(&private_files);
    return status;
}

static int spawn_jail(struct run *run)
{
    struct jail_plan plan = {&run->options, &run->trust, &run->workspace.files, run->variables,
                             &run->terminal};
    struct diag diag;

    return init_spawn(&plan, &run->jail, &diag) &&
                   workspace_start_watchdog(&run->workspace, run->jail.init, &diag)
               ? EXIT_DONE
               : not_run(&diag);
}

/* The daemon starts while the jail is being built. */
static int hold_daemon(struct run *run)
{
    struct diag diag;

    return attachment_hold_daemon(&run->attachment, &run->options, &diag) &&
                   (!run->agent || run->agent->store_login(run->agent, &diag))
               ? EXIT_DONE
               : not_run(&diag);
}

/* After the jail's first process is made, so that no stored value is in its memory. */
static int grant_secrets(struct run *run)
{
    const struct invocation *invocation = &run->options.flags;
    struct diag diag;

    if (flag_given(invocation, "secret"))
        run->secrets = secret_document_new();
    for (size_t i = 0; i < invocation->argument_count; i++)
        if (argument_is(&invocation->arguments[i], "secret") &&
            !secret_document_grant(run->secrets, &invocation->state, invocation->sandbox,
                                   invocation->arguments[i].value,
                                   flag_given(invocation, "other-credentials"), &diag)) {
            diag_prefix(&diag, "--secret");
            return bad_flag(run, &diag);
        }
    secret_copies_replace(run->placeholders, run->variables, run->secrets, invocation);
    secret_document_variables(run->secrets, run->placeholders);
    return EXIT_DONE;
}

/* The edits would replace the caller's own login with placeholders, and the agent could read it. */
static int check_home_edits(const struct run *run)
{
    const char *home = run->workspace.layout.home, *name;
    int status = EXIT_DONE;
    json_t *edit;

    json_object_foreach (run->home_edits, name, edit) {
        char *path = path_join(home ? home : "/", name);

        if (home && status == EXIT_DONE &&
            mount_plan_access(&run->workspace.files.plan, path) != HOST_HIDDEN)
            status = fail(EXIT_USAGE,
                          "this run would show your own %s, where the agent's profile puts its "
                          "own. Give --read-only and --writable only the files beside it",
                          path);
        free(path);
    }
    return status;
}

/* What --env sets stays. */
static int set_up_agent(struct run *run)
{
    json_t *variables = must(json_object()), *value;
    const char *name;

    if (run->agent)
        run->agent->set_up(run->agent, run->placeholders, variables, run->home_edits);
    json_object_foreach (variables, name, value)
        if (!json_is_string(json_object_get(run->variables, name)))
            json_object_set(run->placeholders, name, value);
    json_decref(variables);
    return check_home_edits(run);
}

/* The caller frees the message, even on failure. */
static bool await_jail(const struct run *run, struct message *message, struct diag *diag)
{
    if (!jail_channel_receive(run->jail.channel, message))
        return diag_set(diag, "the jail ended while it was being built");
    return !jail_channel_says(message, "failed") ||
           diag_set(diag, "%s", message_text(message->json, "error"));
}

static int prepare_summary_file(struct run *run)
{
    const char *path = flag_value(&run->options.flags, "summary-file");
    struct diag diag;

    if (!path || summary_file_open(&run->summary_file, path, &diag))
        return EXIT_DONE;
    diag_prefix(&diag, "--summary-file");
    return not_run(&diag);
}

static int prepare_sandbox(struct run *run)
{
    char *command = logged_command(&run->options, run->variables, run->secrets);
    struct message network = {0}, ready = {0};
    struct diag diag;
    bool ok = await_jail(run, &network, &diag) &&
              attachment_open(&run->attachment, &network, run->secrets, command, &diag) &&
              await_jail(run, &ready, &diag) && project_check_paths(&run->project, &diag);

    if (ok && ready.fd_count)
        terminal_connect(&run->terminal, message_take_fd(&ready, 0), message_take_fd(&ready, 1));
    free(command);
    message_free(&network);
    message_free(&ready);
    return ok ? EXIT_DONE : not_run(&diag);
}

static void mention_outer_proxy(const struct run *run)
{
    const char *variable = environment_outer_proxy();
    json_t *status = variable ? daemon_call(run->attachment.daemon,
                                            json_pack("{ss}", "op", "status"), NULL, 0, NULL)
                              : NULL;

    if (status && !*message_text(status, "upstream_proxy"))
        notice("$%s is set, but egressd connects directly. If it must use that proxy, put "
               "\"upstream_proxy\": \"URL\" in %s/egressd.json, or give egressd --upstream-proxy",
               variable, run->invocation->state.path);
    json_decref(status);
}

static void print_notices(const struct run *run)
{
    workspace_print_notices(&run->workspace);
    if (!run->attachment.redirected)
        warning("neither nft nor iptables works here, so programs that ignore the proxy variables "
                "reach only ports 22, 80 and 443. Install nftables");
    environment_report_dropped(run->variables, run->placeholders);
    mention_outer_proxy(run);
    if (run->agent && run->terminal.interactive)
        notice("if something is blocked or held, the window's title says so. Decide from another "
               "terminal, with `egressctl ui`, `egressctl pending --watch` or `egressctl -s %s "
               "allow-host HOST`",
               run->attachment.sandbox);
    for (size_t i = 0; i < json_array_size(run->project.notices); i++)
        notice("%s: %s", run->project.file.name,
               json_string_value(json_array_get(run->project.notices, i)));
    if (run->agent)
        run->agent->print_notices(run->agent, run->options.policy);
}

/* The flags that turn what happened to the traffic into an exit status. A command that ends by
 * itself at a spent limit gets the same status as one that had to be ended. */
static int judge_ending(const struct run_options *options, const struct ending *ending,
                        const json_t *totals, struct run_summary *summary)
{
    char duration[DURATION_TEXT_SIZE];

    if (ending->timed_out) {
        run_summary_note(summary, "the command was ended after %s, by --max-duration",
                         duration_format(options->duration_ms, duration));
    } else if (options->stop_at_limit && json_is_true(json_object_get(totals, "limit_spent"))) {
        run_summary_note(summary, "a limit is used up, so --stop-at-limit ended the run");
        return EXIT_TIMED_OUT;
    } else if (options->fail_on_block && ending->status == 0 && summary_has_blocks(totals)) {
        run_summary_note(summary, "something was blocked, so --fail-on-block fails the run");
        return EXIT_BLOCKED;
    }
    return ending->status;
}

/* The sections are shown in the order in which they are added here. */
static int conclude(struct run *run, const struct ending *ending)
{
    const struct run_options *options = &run->options;
    const char *sandbox = run->attachment.sandbox;
    json_t *totals = attachment_detach(&run->attachment, ending->status);
    struct run_summary summary;
    struct diag diag;
    int status;

    run_summary_init(&summary, sandbox);
    status = judge_ending(options, ending, totals, &summary);
    run_summary_add(&summary, "status", json_integer(status), NULL);
    workspace_conclude(&run->workspace, ending->status != 0, buffer_slice(&run->terminal.recent),
                       &summary);
    summary_add_troubles(&summary, totals, &options->flags.state, sandbox);
    summary_add_usage(&summary, &options->flags.state, sandbox);
    if (!summary_file_write(&run->summary_file, &summary, &diag))
        status = fail(status ? status : EXIT_NO_JAIL, "--summary-file: %s", diag.text);
    if (options->flags.json || !options->quiet)
        run_summary_print(&summary, options->flags.json, run->terminal.mid_line);
    run_summary_free(&summary);
    json_decref(totals);
    return status;
}

static int run_command(struct run *run)
{
    struct ending ending;

    if (!run->options.quiet)
        print_notices(run);
    if (run->agent && run->agent->callback_port)
        callback_port_open(&run->callback, run->agent, &run->attachment);
    ending = monitor_jail(
        &run->jail, &run->terminal,
        json_pack("{sO sO}", "variables", run->placeholders, "home_edits", run->home_edits),
        &run->attachment, &run->callback);
    return conclude(run, &ending);
}

static void run_free(struct run *run)
{
    if (run->jail.init > 0) {
        kill(run->jail.init, SIGKILL);
        waitpid(run->jail.init, NULL, 0);
    }
    file_close(run->jail.channel);
    attachment_close(&run->attachment);
    project_free(&run->project);
    summary_file_close(&run->summary_file);
    terminal_close(&run->terminal);
    json_decref(run->variables);
    json_decref(run->secrets);
    json_decref(run->placeholders);
    json_decref(run->home_edits);
    workspace_free(&run->workspace);
    buffer_free(&run->terminal.recent);
    trust_files_free(&run->trust.files);
    nssdb_free(&run->trust.nssdb);
    run_options_free(&run->options);
}

int run_agent(const struct invocation *invocation, const struct run_agent *agent)
{
    static int (*const steps[])(struct run *) = {
        open_project,  read_options, prepare_jail,         spawn_jail,      hold_daemon,
        grant_secrets, set_up_agent, prepare_summary_file, prepare_sandbox, run_command};
    struct run run = {
        .invocation = invocation,
        .agent = agent,
        .files = {agent ? agent->files[0] : NULL, agent ? agent->files[1] : NULL},
        .home_edits = must(json_object()),
        .jail = {-1, -1},
        .placeholders = must(json_object()),
    };
    int status = EXIT_DONE;

    signal(SIGCHLD, SIG_DFL); /* were it ignored, exit statuses would be lost */
    terminal_open(&run.terminal);
    for (size_t i = 0; status == EXIT_DONE && i < COUNT_OF(steps); i++)
        status = steps[i](&run);
    run_free(&run);
    return status;
}

int run_jailed(struct invocation *invocation)
{
    return run_agent(invocation, NULL);
}
