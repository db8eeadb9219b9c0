#include "ctl/jail/init.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ctl/jail/channel.h"
#include "ctl/jail/command.h"
#include "ctl/jail/home_edits.h"
#include "ctl/jail/lockdown.h"
#include "ctl/jail/namespaces.h"
#include "ctl/jail/network.h"
#include "ctl/run/environment.h"

enum { CHANNEL_FD = STDERR_FILENO + 1, PROGRAMS_FD };

static bool send_listeners(const struct network *network, struct diag *diag)
{
    json_t *kinds = must(json_array());

    for (size_t i = 0; i < network->count; i++)
        json_array_append_new(kinds, json_string(network->kinds[i]));
    return jail_channel_send(CHANNEL_FD,
                             json_pack("{sssosb}", "op", "network", "listeners", kinds,
                                       "redirected", network->redirected),
                             network->fds, network->count) ||
           diag_errno(diag, "cannot pass the listeners out of the jail");
}

/* Any other descriptor, the caller's or this process's own, could lead to what is hidden. */
static bool send_ready_and_close_the_rest(const struct terminal *terminal, int programs,
                                          struct diag *diag)
{
    int ends[] = {terminal->master, terminal->slave};

    return (jail_channel_send(CHANNEL_FD, json_pack("{ss}", "op", "ready"), ends,
                              terminal->master >= 0 ? COUNT_OF(ends) : 0) &&
            (programs < 0 || programs == PROGRAMS_FD ||
             dup3(programs, PROGRAMS_FD, O_CLOEXEC) >= 0) &&
            close_range(programs < 0 ? PROGRAMS_FD : PROGRAMS_FD + 1, ~0U, 0) == 0) ||
           diag_errno(diag, "cannot close the jail's descriptors");
}

static int report_failure(const struct diag *diag)
{
    json_t *failure = message_error("%s", diag->text);

    json_object_set_new(failure, "op", json_string("failed"));
    jail_channel_send(CHANNEL_FD, failure, NULL, 0);
    return EXIT_NO_JAIL;
}

/* `programs` is the daemon's end of the listener of that kind, or -1. */
static int network_main(const struct run_options *options, int programs)
{
    struct network network;
    struct diag diag;

    if (!lockdown_lend_network_powers(&diag) || !network_build(&network, options, &diag))
        return report_failure(&diag);
    if (programs >= 0)
        network_add_listener(&network, "programs", programs);
    return send_listeners(&network, &diag) ? EXIT_DONE : report_failure(&diag);
}

/* The network and the files take about as long, so a child builds the one while this process builds
 * the other. The child keeps the host's files, where the firewall's tools are. */
static bool build_network_and_files(const struct jail_plan *plan, int programs, struct diag *diag)
{
    pid_t child = namespaces_fork_mounts(&plan->options->user, diag);
    int status = -1;

    if (child == 0)
        _exit(network_main(plan->options, programs));
    if (child < 0)
        return false;

    bool ok = filesystem_build(plan->files, plan->options, plan->trust, diag);

    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    return ok && (status == 0 || diag_set(diag, "cannot set up the jail's network"));
}

/* `programs` gets the two ends of that listener, the daemon's first. */
static bool build(const struct jail_plan *plan, int programs[2], struct diag *diag)
{
    const struct run_options *options = plan->options;
    struct terminal *terminal = plan->terminal;

    /* In the caller's session, kill(0, ...) would reach the caller's processes. */
    if (setsid() < 0)
        return diag_errno(diag, "cannot start a session");
    if (!flag_given(&options->flags, "no-programs") &&
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, programs) != 0)
        return diag_errno(diag, "cannot make a socket pair");
    return namespaces_adopt(&options->user, diag) &&
           build_network_and_files(plan, programs[0], diag) &&
           (!terminal_is_present(terminal) ||
            terminal_make_inner(terminal, options->user.uid, diag)) &&
           lockdown_apply(options, diag) &&
           send_ready_and_close_the_rest(terminal, programs[1], diag);
}

/* If `egressctl run` is gone before the request for SIGKILL is made, the channel says so. */
static int init_main(const struct jail_plan *plan)
{
    mode_t callers_mask = umask(022);
    int programs[2] = {-1, -1};
    struct message start;
    struct diag diag;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (!build(plan, programs, &diag))
        return report_failure(&diag);
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* a change of user clears it */
    umask(callers_mask);
    if (!jail_channel_receive(CHANNEL_FD, &start))
        return EXIT_NO_JAIL;
    environment_apply(plan->variables);
    environment_apply(json_object_get(start.json, "variables"));
    home_edits_apply(json_object_get(start.json, "home_edits"));
    return command_run_in_jail(plan->options, CHANNEL_FD, programs[1] < 0 ? -1 : PROGRAMS_FD);
}

bool init_spawn(const struct jail_plan *plan, struct jail *jail, struct diag *diag)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return diag_errno(diag, "cannot make a socket pair");
    jail->init = namespaces_fork(&plan->options->user, diag);
    if (jail->init == 0) {
        close(ends[0]);
        _exit(dup2(ends[1], CHANNEL_FD) < 0 ? EXIT_NO_JAIL : init_main(plan));
    }
    close(ends[1]);
    jail->channel = ends[0];
    return jail->init > 0;
}
