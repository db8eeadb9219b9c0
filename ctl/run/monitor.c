#include "ctl/run/monitor.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ctl/jail/channel.h"
#include "ctl/jail/command.h"
#include "ctl/cli/output.h"

enum { SIGNALS = TERMINAL_POLL_COUNT, INTERCOM, DAEMON, POLL_COUNT };

struct watch {
    struct jail *jail;
    struct terminal *terminal;
    struct ending ending;
    bool asked_to_stop, ended;
};

static const int watched_signals[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1,
                                      SIGUSR2, SIGALRM, SIGTSTP, SIGCONT, SIGWINCH};

static int catch_signals(void)
{
    sigset_t watched, blocked;

    sigemptyset(&watched);
    for (size_t i = 0; i < COUNT_OF(watched_signals); i++)
        sigaddset(&watched, watched_signals[i]);
    blocked = watched;
    sigaddset(&blocked, SIGPIPE);
    sigaddset(&blocked, SIGTTIN);
    sigaddset(&blocked, SIGTTOU);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    return signalfd(-1, &watched, SFD_CLOEXEC);
}

static void send_signal(const struct watch *watch, int number, bool group)
{
    intercom_send(watch->jail->intercom,
                  json_pack("{sssisb}", "op", "signal", "number", number, "group", group), NULL, 0);
}

static void pass_signal(struct watch *watch, int signals)
{
    struct signalfd_siginfo caught;
    int number;

    if (read(signals, &caught, sizeof caught) != sizeof caught)
        return;
    number = (int)caught.ssi_signo;
    if (number == SIGWINCH && terminal_is_present(watch->terminal)) {
        terminal_resize(watch->terminal);
        return;
    }
    watch->asked_to_stop |= number == SIGTSTP;
    /* What the terminal sends, it would have sent to the command's children as well. */
    send_signal(watch, number,
                caught.ssi_code == SI_KERNEL || number == SIGTSTP || number == SIGCONT);
}

/* Stops as the command has, so that the caller's shell takes over. Where there is no shell to
 * resume it, the kernel ignores the signal. */
static void suspend(struct watch *watch)
{
    sigset_t stop, resume;

    sigemptyset(&stop);
    sigaddset(&stop, SIGTSTP);
    sigemptyset(&resume);
    sigaddset(&resume, SIGCONT);
    terminal_release(watch->terminal);
    raise(SIGTSTP);
    sigprocmask(SIG_UNBLOCK, &stop, NULL);
    sigprocmask(SIG_BLOCK, &stop, NULL);
    sigtimedwait(&resume, NULL, &(struct timespec){0}); /* or the command would get it twice */
    watch->asked_to_stop = false;
    terminal_resize(watch->terminal);
    send_signal(watch, SIGCONT, true);
}

static void hear_jail(struct watch *watch)
{
    struct message message;

    watch->ended = !intercom_receive(watch->jail->intercom, &message);
    if (intercom_says(&message, "timed-out"))
        watch->ending.timed_out = true;
    else if (intercom_says(&message, "stopped") &&
             (watch->asked_to_stop || terminal_is_present(watch->terminal)))
        suspend(watch);
    message_free(&message);
}

static void report_lost_daemon(struct watch *watch)
{
    watch->ending.daemon_lost = true;
    terminal_release(watch->terminal);
    warning("the daemon has ended, so the command has no network from now on");
}

static void relay(struct watch *watch, int signals, int daemon)
{
    struct pollfd fds[POLL_COUNT] = {
        [SIGNALS] = {signals, POLLIN, 0},
        [INTERCOM] = {watch->jail->intercom, POLLIN, 0},
        [DAEMON] = {daemon, POLLIN, 0},
    };

    while (!watch->ended) {
        if (poll(fds, POLL_COUNT, terminal_prepare(watch->terminal, fds)) < 0)
            continue;
        if (!terminal_relay(watch->terminal, fds))
            send_signal(watch, SIGHUP, true);
        if (fds[SIGNALS].revents)
            pass_signal(watch, signals);
        if (fds[INTERCOM].revents)
            hear_jail(watch);
        if (fds[DAEMON].revents) {
            fds[DAEMON].fd = -1;
            report_lost_daemon(watch);
        }
    }
}

/* So that the other end of a pipe sees when the command closes it. */
static void let_go_of_streams(void)
{
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);

    if (nothing < 0)
        return;
    dup2(nothing, STDIN_FILENO);
    dup2(nothing, STDOUT_FILENO);
    close(nothing);
}

static int collect_status(struct jail *jail)
{
    int status = 0;

    TEMP_FAILURE_RETRY(waitpid(jail->init, &status, 0));
    jail->init = -1;
    return job_exit_status(status);
}

/* The signals stay blocked afterwards: one that was meant for the command must not cost the caller
 * its exit status. */
struct ending watch_jail(struct jail *jail, struct terminal *terminal, json_t *variables,
                         int daemon)
{
    struct watch watch = {.jail = jail, .terminal = terminal};
    struct pollfd unused[TERMINAL_POLL_COUNT];
    int signals = catch_signals();

    if (signals < 0)
        return (struct ending){.status =
                                   fail(EXIT_NO_JAIL, "cannot catch signals: %s", strerror(errno))};
    let_go_of_streams();
    terminal_prepare(terminal, unused); /* its modes, before the command can print */
    intercom_send(jail->intercom, json_pack("{sssO}", "op", "start", "variables", variables), NULL,
                  0);
    relay(&watch, signals, daemon);
    watch.ending.status = collect_status(jail);
    terminal_release(terminal);
    close(signals);
    return watch.ending;
}
