#include "ctl/run/relay_loop.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ctl/cli/output.h"
#include "ctl/jail/channel.h"
#include "ctl/jail/command.h"

enum { SIGNALS = TERMINAL_POLL_COUNT, CHANNEL, DAEMON, POLL_COUNT };

struct monitor {
    struct jail *jail;
    struct terminal *terminal;
    struct attachment *attachment;
    struct callback_port *callback;
    struct ending ending;
    bool asked_to_stop, asked_to_end, ended;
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

static void send_signal(const struct monitor *monitor, int number, bool group)
{
    jail_channel_send(monitor->jail->channel,
                      json_pack("{sssisb}", "op", "signal", "number", number, "group", group), NULL,
                      0);
}

static void pass_signal(struct monitor *monitor, int signals)
{
    struct signalfd_siginfo caught;
    int number;

    if (read(signals, &caught, sizeof caught) != sizeof caught)
        return;
    number = (int)caught.ssi_signo;
    if (number == SIGWINCH && terminal_is_present(monitor->terminal)) {
        terminal_resize(monitor->terminal);
        return;
    }
    monitor->asked_to_stop |= number == SIGTSTP;
    /* What the terminal sends, it would have sent to the command's children as well. */
    send_signal(monitor, number,
                caught.ssi_code == SI_KERNEL || number == SIGTSTP || number == SIGCONT);
}

/* Stops as the command has, so that the caller's shell takes over. Where there is no shell to
 * resume it, the kernel ignores the signal. */
static void suspend(struct monitor *monitor)
{
    sigset_t stop, resume;

    sigemptyset(&stop);
    sigaddset(&stop, SIGTSTP);
    sigemptyset(&resume);
    sigaddset(&resume, SIGCONT);
    terminal_release(monitor->terminal);
    raise(SIGTSTP);
    sigprocmask(SIG_UNBLOCK, &stop, NULL);
    sigprocmask(SIG_BLOCK, &stop, NULL);
    sigtimedwait(&resume, NULL, &(struct timespec){0}); /* or the command would get it twice */
    monitor->asked_to_stop = false;
    terminal_resize(monitor->terminal);
    send_signal(monitor, SIGCONT, true);
}

static int collect_status(struct jail *jail)
{
    int status = 0;

    TEMP_FAILURE_RETRY(waitpid(jail->init, &status, 0));
    jail->init = -1;
    return command_exit_status(status);
}

static void hear_jail(struct monitor *monitor)
{
    struct message message;

    monitor->ended = !jail_channel_receive(monitor->jail->channel, &message);
    if (monitor->ended) {
        monitor->ending.status = collect_status(monitor->jail);
    } else if (jail_channel_says(&message, "ended")) {
        monitor->ended = true;
        monitor->ending.status = (int)json_integer_value(json_object_get(message.json, "status"));
    } else if (jail_channel_says(&message, "timed-out")) {
        monitor->ending.timed_out = !monitor->asked_to_end;
    } else if (jail_channel_says(&message, "stopped") &&
               (monitor->asked_to_stop || terminal_is_present(monitor->terminal))) {
        suspend(monitor);
    }
    message_free(&message);
}

/* A plain command says for itself that it was refused. An agent may just try something else. */
static void raise_alert(const struct monitor *monitor, const struct attachment_news *news)
{
    const struct run_options *options = monitor->attachment->options;

    if (options->quiet || !monitor->terminal->interactive || (!news->held && !options->agent))
        return;

    char *text =
        news->held
            ? xasprintf("egressctl: a request to %s waits; see `egressctl pending`", news->host)
            : xasprintf("egressctl: blocked %s; see `egressctl -s %s log --blocked`", news->host,
                        monitor->attachment->sandbox);

    terminal_alert_raise(&monitor->terminal->alert, text, &monitor->terminal->printed);
    free(text);
}

static void hear_daemon(struct monitor *monitor, bool readable)
{
    struct attachment_news news = attachment_attend(monitor->attachment, readable);

    if (news.limit_spent && monitor->attachment->options->stop_at_limit &&
        !monitor->ending.timed_out) {
        monitor->asked_to_end = true;
        jail_channel_send(monitor->jail->channel, json_pack("{ss}", "op", "end"), NULL, 0);
    }
    if (news.host[0])
        raise_alert(monitor, &news);
    if (news.warning.text[0]) {
        terminal_release(monitor->terminal);
        warning("%s", news.warning.text);
    }
}

/* Of two timeouts for poll(). */
static int sooner(int a, int b)
{
    return a < 0 || (b >= 0 && b < a) ? b : a;
}

static void relay(struct monitor *monitor, int signals)
{
    struct pollfd fds[POLL_COUNT] = {
        [SIGNALS] = {signals, POLLIN, 0},
        [CHANNEL] = {monitor->jail->channel, POLLIN, 0},
    };

    while (!monitor->ended) {
        int timeout = sooner(terminal_prepare(monitor->terminal, fds),
                             attachment_prepare(monitor->attachment, &fds[DAEMON]));

        if (poll(fds, POLL_COUNT, sooner(timeout, callback_port_attend(monitor->callback))) < 0)
            continue;
        if (!terminal_relay(monitor->terminal, fds))
            send_signal(monitor, SIGHUP, true);
        if (fds[SIGNALS].revents)
            pass_signal(monitor, signals);
        if (fds[CHANNEL].revents)
            hear_jail(monitor);
        hear_daemon(monitor, fds[DAEMON].revents);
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

/* The signals stay blocked afterwards: one that was meant for the command must not cost the caller
 * its exit status. */
struct ending monitor_jail(struct jail *jail, struct terminal *terminal, json_t *start,
                           struct attachment *attachment, struct callback_port *callback)
{
    struct monitor monitor = {
        .jail = jail, .terminal = terminal, .attachment = attachment, .callback = callback};
    struct pollfd unused[TERMINAL_POLL_COUNT];
    int signals = catch_signals();

    if (signals < 0) {
        monitor.ending.status = fail(EXIT_NO_JAIL, "cannot catch signals: %s", strerror(errno));
        json_decref(start);
        return monitor.ending;
    }
    let_go_of_streams();
    terminal_prepare(terminal, unused); /* its modes, before the command can print */
    json_object_set_new(start, "op", json_string("start"));
    jail_channel_send(jail->channel, start, NULL, 0);
    relay(&monitor, signals);
    terminal_release(terminal);
    close(signals);
    return monitor.ending;
}
