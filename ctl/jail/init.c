#include "ctl/jail/init.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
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

/* The network comes first, so that the daemon can take it up while the rest is built. */
static bool build(const struct jail_plan *plan, struct network *network, struct diag *diag)
{
    const struct run_options *options = plan->options;
    struct terminal *terminal = plan->terminal;

    /* In the caller's session, kill(0, ...) would reach the caller's processes. */
    if (setsid() < 0)
        return diag_errno(diag, "cannot start a session");
    return namespaces_adopt(&options->user, diag) && lockdown_lend_network_powers(diag) &&
           network_build(network, options, diag) && send_listeners(network, diag) &&
           filesystem_build(plan->files, options, plan->trust, diag) &&
           (!terminal_is_present(terminal) ||
            terminal_make_inner(terminal, options->user.uid, diag)) &&
           lockdown_apply(options, diag) &&
           send_ready_and_close_the_rest(terminal, network->programs, diag);
}

/* If `egressctl run` is gone before the request for SIGKILL is made, the channel says so. */
static int init_main(const struct jail_plan *plan)
{
    mode_t callers_mask = umask(022);
    struct network network = {0};
    struct message start;
    struct diag diag;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (!build(plan, &network, &diag)) {
        json_t *failure = message_error("%s", diag.text);

        json_object_set_new(failure, "op", json_string("failed"));
        jail_channel_send(CHANNEL_FD, failure, NULL, 0);
        return EXIT_NO_JAIL;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* a change of user clears it */
    umask(callers_mask);
    if (!jail_channel_receive(CHANNEL_FD, &start))
        return EXIT_NO_JAIL;
    environment_apply(plan->variables);
    environment_apply(json_object_get(start.json, "variables"));
    home_edits_apply(json_object_get(start.json, "home_edits"));
    return command_run_in_jail(plan->options, CHANNEL_FD, network.programs < 0 ? -1 : PROGRAMS_FD);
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
