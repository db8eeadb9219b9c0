#include "ctl/run/run.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/store/file.h"
#include "common/units.h"
#include "ctl/cli/output.h"
#include "ctl/daemon/client.h"
#include "ctl/jail/channel.h"
#include "ctl/limits/flags.h"
#include "ctl/log/blocked.h"
#include "ctl/rules/flags.h"
#include "ctl/rules/policy_json.h"
#include "ctl/run/environment.h"
#include "ctl/run/monitor.h"
#include "ctl/run/summary.h"
#include "ctl/secrets/secrets_file.h"

struct run {
    const struct invocation *invocation;
    bool quiet;
    struct run_options options;
    struct jail_trust trust;
    json_t *variables;
    struct terminal terminal;
    struct jail jail;
    bool redirected;

    int daemon;
    json_t *policy, *secrets;
    json_t *placeholders; /* the variables that stand for the secrets */
    char sandbox[SANDBOX_NAME_MAX + 1];
    uint64_t log_mark;
};

static int not_run(const struct diag *diag)
{
    return fail(EXIT_NO_JAIL, "%s\nThe command was not run.", diag->text);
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

/* Everything that the jail's first process needs, as it gets a copy of this one's memory. */
static int prepare_jail(struct run *run)
{
    const struct trust_place place = {JAIL_TRUST_FOLDER, .inherits = true, .apt_keeps_user = true};
    const struct invocation *invocation = run->invocation;
    const char *name = flag_value(invocation, "name");
    int status = rule_flags_apply(invocation, invocation->sandbox, run->policy);
    int64_t duration_ms;
    struct diag diag;

    if (status != EXIT_DONE)
        return status == EXIT_USAGE ? status : EXIT_NO_JAIL;
    if (!limit_flags_apply_max(invocation, run->policy, &duration_ms, &diag) ||
        (name && !sandbox_name_check(name, &diag)))
        return fail(EXIT_USAGE, "%s", diag.text);
    if (!run_options_read(&run->options, invocation, &diag) || !load_trust(run, &place, &diag))
        return not_run(&diag);
    run->options.duration_ms = duration_ms;
    run->variables = environment_changes(invocation, &run->options, &place, &diag);
    return run->variables ? EXIT_DONE : fail(EXIT_USAGE, "%s", diag.text);
}

static int spawn_jail(struct run *run)
{
    struct jail_plan plan = {&run->options, &run->trust, run->variables, &run->terminal};
    struct diag diag;

    return init_spawn(&plan, &run->jail, &diag) ? EXIT_DONE : not_run(&diag);
}

/* After the jail's first process is made, so that no stored value is in its memory. */
static int grant_secrets(struct run *run)
{
    const struct invocation *invocation = run->invocation;
    struct diag diag;

    if (!flag_given(invocation, "secret"))
        return EXIT_DONE;
    run->secrets = secret_document_new();
    for (size_t i = 0; i < invocation->argument_count; i++)
        if (argument_is(&invocation->arguments[i], "secret") &&
            !secret_document_grant(run->secrets, &invocation->state, invocation->sandbox,
                                   invocation->arguments[i].value, &diag))
            return fail(EXIT_USAGE, "--secret: %s", diag.text);
    secret_document_variables(run->secrets, run->placeholders);
    return EXIT_DONE;
}

/* The caller frees the message, even on failure. */
static bool await_jail(const struct run *run, struct message *message, struct diag *diag)
{
    if (!jail_channel_receive(run->jail.channel, message))
        return diag_set(diag, "the jail ended while it was being built");
    return !jail_channel_says(message, "failed") ||
           diag_set(diag, "%s", message_text(message->json, "error"));
}

static bool attach(struct run *run, const struct message *network, struct diag *diag)
{
    const struct invocation *invocation = run->invocation;
    json_t *request =
        json_pack("{ssss*sssOsO*sO}", "op", "attach", "name", flag_value(invocation, "name"),
                  "extends", invocation->sandbox, "policy", run->policy, "secrets", run->secrets,
                  "listeners", json_object_get(network->json, "listeners"));
    json_t *reply = daemon_call(run->daemon, must(request), network->fds, network->fd_count, diag);

    if (!reply)
        return false;
    snprintf(run->sandbox, sizeof run->sandbox, "%s", message_text(reply, "name"));
    run->redirected = json_is_true(json_object_get(network->json, "redirected"));
    json_decref(reply);
    return true;
}

/* The daemon starts while the jail is being built. Only it keeps the listeners, so that if it dies
 * connections are refused instead of left waiting. */
static int prepare_sandbox(struct run *run)
{
    const struct state *state = &run->invocation->state;
    struct message network = {0}, ready = {0};
    struct diag diag;
    bool ok;

    run->daemon = daemon_hold(state, &diag);
    if (run->daemon < 0)
        return not_run(&diag);
    run->log_mark = blocked_mark(state);
    ok = await_jail(run, &network, &diag) && attach(run, &network, &diag) &&
         await_jail(run, &ready, &diag);
    if (ok && ready.fd_count)
        terminal_connect(&run->terminal, message_take_fd(&ready, 0), message_take_fd(&ready, 1));
    message_free(&network);
    message_free(&ready);
    return ok ? EXIT_DONE : not_run(&diag);
}

static void mention_outer_proxy(const struct run *run)
{
    const char *variable = environment_outer_proxy();
    json_t *status =
        variable ? daemon_call(run->daemon, json_pack("{ss}", "op", "status"), NULL, 0, NULL)
                 : NULL;

    if (status && !*message_text(status, "upstream_proxy"))
        notice("$%s is set, but egressd connects directly. If it must use that proxy, put "
               "\"upstream_proxy\": \"URL\" in %s/egressd.json, or give egressd --upstream-proxy",
               variable, run->invocation->state.path);
    json_decref(status);
}

static void print_notices(const struct run *run)
{
    if (run->options.user.uid == 0)
        warning("the command runs as root: it has no privileges, but owns root's files, and could "
                "use them to get out. Add --user NAME");
    if (!run->redirected)
        warning("neither nft nor iptables works here, so programs that ignore the proxy variables "
                "reach only ports 22, 80 and 443. Install nftables");
    environment_report_dropped(run->variables, run->placeholders);
    mention_outer_proxy(run);
}

static int run_command(struct run *run)
{
    const struct invocation *invocation = run->invocation;
    char duration[DURATION_TEXT_SIZE];
    struct ending ending;

    if (!run->quiet)
        print_notices(run);
    ending = monitor_jail(&run->jail, &run->terminal, run->placeholders, run->daemon);
    if (!ending.daemon_lost)
        json_decref(daemon_call(run->daemon, json_pack("{ss}", "op", "detach"), NULL, 0, NULL));
    if (ending.timed_out && !run->quiet)
        notice("the command was ended after %s, by --max-duration",
               duration_format(run->options.duration_ms, duration));
    if (!run->quiet || invocation->json)
        run_summary_print(&invocation->state, run->sandbox, run->log_mark, invocation->json);
    return ending.status;
}

static void run_free(struct run *run)
{
    if (run->jail.init > 0) {
        kill(run->jail.init, SIGKILL);
        waitpid(run->jail.init, NULL, 0);
    }
    file_close(run->jail.channel);
    file_close(run->daemon);
    terminal_close(&run->terminal);
    json_decref(run->variables);
    json_decref(run->policy);
    json_decref(run->secrets);
    json_decref(run->placeholders);
    trust_files_free(&run->trust.files);
    nssdb_free(&run->trust.nssdb);
    run_options_free(&run->options);
}

int run_jailed(struct invocation *invocation)
{
    static int (*const steps[])(struct run *) = {prepare_jail, spawn_jail, grant_secrets,
                                                 prepare_sandbox, run_command};
    struct run run = {
        .invocation = invocation,
        .quiet = flag_given(invocation, "quiet"),
        .jail = {-1, -1},
        .daemon = -1,
        .policy = policy_json_new(),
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
