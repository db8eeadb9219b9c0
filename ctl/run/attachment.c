#include "ctl/run/attachment.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/control/socket.h"
#include "common/store/file.h"
#include "ctl/cli/output.h"
#include "ctl/daemon/client.h"
#include "ctl/jail/channel.h"
#include "ctl/jail/network.h"
#include "log/run_counts_file.h"

enum {
    RETRY_MS = 100,
    SLOW_RETRY_MS = 2000,   /* after a daemon has refused the sandbox */
    START_AFTER_MS = 1000,  /* whoever ended an on-demand daemon may be starting their own */
    REFUSE_AFTER_MS = 3000, /* until then, the command's connections wait for the next daemon */
};

bool attachment_hold_daemon(struct attachment *attachment, const struct run_options *options,
                            struct diag *diag)
{
    *attachment = (struct attachment){.options = options, .notices = -1, .folder = -1};
    attachment->daemon = daemon_hold(&options->flags.state, diag);
    return attachment->daemon >= 0;
}

static void hang_up(struct attachment *attachment)
{
    file_close(attachment->daemon);
    file_close(attachment->notices);
    attachment->daemon = attachment->notices = -1;
}

/* On failure errno is ECONNRESET if the daemon went away. */
static bool attach(struct attachment *attachment, struct diag *diag)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
        return diag_errno(diag, "cannot make a socket pair");
    attachment->notices = pair[0];
    attachment->listeners[attachment->listener_count] = pair[1];

    json_t *reply = daemon_call(attachment->daemon, json_incref(attachment->request),
                                attachment->listeners, attachment->listener_count + 1, diag);

    file_close(pair[1]);
    if (!reply)
        return false;
    snprintf(attachment->sandbox, sizeof attachment->sandbox, "%s", message_text(reply, "name"));
    attachment->on_demand = json_is_true(json_object_get(reply, "on_demand"));
    json_decref(reply);
    return true;
}

static bool lock_folder(struct attachment *attachment, struct diag *diag)
{
    char path[SANDBOX_PATH_SIZE];

    attachment->folder =
        state_open_file(&attachment->options->flags.state,
                        sandbox_path(attachment->sandbox, NULL, path), O_RDONLY, diag);
    return attachment->folder >= 0 &&
           (flock(attachment->folder, LOCK_SH) == 0 || diag_errno(diag, "cannot lock %s", path));
}

/* The port must not lead to one of the daemon's own. */
bool attachment_publish(struct attachment *attachment, int listener, uint16_t port,
                        struct diag *diag)
{
    if (run_ports_lead_to_host(&attachment->options->ports, port) ||
        (!attachment->redirected && network_is_common_port(port))) {
        file_close(listener);
        return diag_set(diag, "cannot publish port %u, which is the proxy's inside this run", port);
    }
    return publisher_add(&attachment->publisher, listener, port, diag);
}

static bool publish_given_ports(struct attachment *attachment, struct diag *diag)
{
    const struct run_options *options = attachment->options;
    char text[ENDPOINT_TEXT_SIZE];

    for (size_t i = 0; i < options->ports.published_count; i++) {
        struct published_port port = options->ports.published[i];
        int listener = published_port_listen(&port, diag);

        if (listener < 0 || !attachment_publish(attachment, listener, port.inside, diag))
            return diag_prefix(diag, "--publish");
        if (!options->quiet)
            notice("%s leads to the command's port %u", endpoint_format(&port.outside, text),
                   port.inside);
    }
    return true;
}

static bool take_listeners(struct attachment *attachment, struct message *network,
                           struct diag *diag)
{
    /* The last two places are for the published ports and the notices. */
    for (size_t i = 0; i < network->fd_count && i < MESSAGE_FDS_MAX - 2; i++)
        attachment->listeners[attachment->listener_count++] = message_take_fd(network, i);
    attachment->redirected = json_is_true(json_object_get(network->json, "redirected"));

    int published = publisher_open(&attachment->publisher, attachment->listeners[0], diag);

    attachment->listeners[attachment->listener_count++] = published;
    json_array_append_new(json_object_get(network->json, "listeners"), json_string("published"));
    return published >= 0;
}

bool attachment_open(struct attachment *attachment, struct message *network, json_t *secrets,
                     const char *command, struct diag *diag)
{
    const struct run_options *options = attachment->options;

    if (!take_listeners(attachment, network, diag) || !publish_given_ports(attachment, diag))
        return false;
    attachment->request = must(json_pack(
        "{ss ss* ss sO sO* sO sb}", "op", "attach", "name", flag_value(&options->flags, "name"),
        "extends", options->flags.sandbox, "policy", options->policy, "secrets", secrets,
        "listeners", json_object_get(network->json, "listeners"), "notices", true));
    json_object_set_new(attachment->request, "command", message_string(command));
    json_object_set_new(attachment->request, "cwd", message_string(options->directory));
    if (!attach(attachment, diag) || !lock_folder(attachment, diag))
        return false;
    json_object_set_new(attachment->request, "name", json_string(attachment->sandbox));
    json_object_set_new(attachment->request, "resume", json_true());
    return true;
}

/* A listener that is shut down refuses connections, and keeps its port. A datagram socket that is
 * connected to itself does the same. */
static void set_refusing(struct attachment *attachment, bool refusing)
{
    for (size_t i = 0; refusing != attachment->refusing && i < attachment->listener_count; i++) {
        int fd = attachment->listeners[i], type = 0;
        struct sockaddr_storage own = {0};
        socklen_t size = sizeof own;

        if (getsockname(fd, (struct sockaddr *)&own, &size) != 0 ||
            (own.ss_family != AF_INET && own.ss_family != AF_INET6) ||
            getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) != 0)
            continue;
        if (!refusing)
            own.ss_family = AF_UNSPEC;
        if (type == SOCK_DGRAM)
            (void)!connect(fd, (struct sockaddr *)&own, size);
        else if (refusing)
            shutdown(fd, SHUT_RD);
        else
            listen(fd, SOMAXCONN);
    }
    attachment->refusing = refusing;
}

/* If it is gone, a folder of that name is another sandbox's. */
static bool folder_exists(const struct attachment *attachment)
{
    char path[SANDBOX_PATH_SIZE];
    struct stat held, named;

    return fstat(attachment->folder, &held) == 0 &&
           fstatat(attachment->options->flags.state.fd,
                   sandbox_path(attachment->sandbox, NULL, path), &named, 0) == 0 &&
           held.st_ino == named.st_ino;
}

static void note_removal(struct attachment *attachment, struct attachment_news *news)
{
    attachment->removed = true;
    set_refusing(attachment, true);
    diag_set(&news->warning,
             "the sandbox %s was removed, so the command has no network from now on",
             attachment->sandbox);
}

/* Only a daemon that a run started is replaced by the run. One that was started by hand or as a
 * service may have had flags, and may have been stopped for a reason. */
static int find_daemon(struct attachment *attachment, int64_t absent_ms, struct diag *diag)
{
    const struct state *state = &attachment->options->flags.state;

    if (!attachment->on_demand || absent_ms < START_AFTER_MS)
        return control_connect(state, NULL);
    attachment->on_demand = false;
    return daemon_hold(state, diag);
}

static void try_to_resume(struct attachment *attachment, struct attachment_news *news)
{
    int64_t absent_ms = clock_steady_ms() - attachment->lost_ms, pause_ms = RETRY_MS;
    bool warned = attachment->refusing;
    struct diag why = {.text = ""};

    if (!folder_exists(attachment)) {
        note_removal(attachment, news);
        return;
    }
    attachment->daemon = find_daemon(attachment, absent_ms, &why);
    if (attachment->daemon >= 0) {
        set_refusing(attachment, false);
        if (attach(attachment, &why)) {
            if (warned)
                diag_set(&news->warning, "a daemon runs again, and the command has its network");
            return;
        }
        if (errno == ECONNRESET)
            why.text[0] = '\0';
        hang_up(attachment);
    }
    if (why.text[0])
        pause_ms = SLOW_RETRY_MS;
    attachment->retry_ms = clock_steady_ms() + pause_ms;
    set_refusing(attachment, warned || why.text[0] || absent_ms >= REFUSE_AFTER_MS);
    if (attachment->refusing && !warned)
        diag_set(&news->warning,
                 "the daemon has ended, so the command has no network until one runs again%s%s",
                 why.text[0] ? ": " : "", why.text);
}

static void read_notice(struct attachment *attachment, struct attachment_news *news)
{
    struct message notice;

    if (!jail_channel_receive(attachment->notices, &notice)) {
        hang_up(attachment);
        attachment->lost_ms = attachment->retry_ms = clock_steady_ms();
    } else if (jail_channel_says(&notice, "removed")) {
        note_removal(attachment, news);
    } else if (jail_channel_says(&notice, "publish") && notice.fd_count) {
        attachment_publish(attachment, message_take_fd(&notice, 0),
                           (uint16_t)json_integer_value(json_object_get(notice.json, "port")),
                           &news->warning);
    } else if (jail_channel_says(&notice, "blocked") || jail_channel_says(&notice, "held")) {
        snprintf(news->host, sizeof news->host, "%s", message_text(notice.json, "host"));
        news->held = jail_channel_says(&notice, "held");
    }
    news->limit_spent = jail_channel_says(&notice, "limit-spent");
    message_free(&notice);
}

static bool seeks_daemon(const struct attachment *attachment)
{
    return attachment->daemon < 0 && !attachment->removed;
}

int attachment_prepare(const struct attachment *attachment, struct pollfd *fd)
{
    *fd = (struct pollfd){attachment->notices, POLLIN, 0};
    return seeks_daemon(attachment) ? RETRY_MS : -1;
}

struct attachment_news attachment_attend(struct attachment *attachment, bool readable)
{
    struct attachment_news news;

    news.limit_spent = news.held = false;
    news.host[0] = news.warning.text[0] = '\0';
    if (readable)
        read_notice(attachment, &news);
    else if (seeks_daemon(attachment) && clock_steady_ms() >= attachment->retry_ms)
        try_to_resume(attachment, &news);
    return news;
}

json_t *attachment_detach(struct attachment *attachment, int exit_status)
{
    publisher_close(&attachment->publisher);

    json_t *totals = attachment->daemon < 0
                         ? NULL
                         : daemon_call(attachment->daemon,
                                       json_pack("{ss si}", "op", "detach", "status", exit_status),
                                       NULL, 0, NULL);

    attachment->detached = totals != NULL;
    if (totals)
        return totals;

    struct run_counts *saved =
        run_counts_file_read(&attachment->options->flags.state, attachment->sandbox);

    totals = run_counts_totals(saved);
    run_counts_free(saved);
    return totals;
}

void attachment_close(struct attachment *attachment)
{
    if (!attachment->options)
        return;
    publisher_close(&attachment->publisher);
    if (!attachment->detached && folder_exists(attachment))
        sandbox_remove(&attachment->options->flags.state, attachment->sandbox, STATE_VOLATILE,
                       NULL);
    file_close(attachment->folder);
    hang_up(attachment);
    while (attachment->listener_count)
        file_close(attachment->listeners[--attachment->listener_count]);
    json_decref(attachment->request);
}
