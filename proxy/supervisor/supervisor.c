#include "proxy/supervisor/supervisor.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "api/models/price.h"
#include "common/clock.h"
#include "common/control/socket.h"
#include "common/store/file.h"
#include "common/text.h"
#include "proxy/confine/confine.h"
#include "proxy/supervisor/first_process.h"
#include "proxy/supervisor/helper.h"
#include "proxy/supervisor/status.h"
#include "proxy/supervisor/system_service.h"
#include "proxy/supervisor/takeover.h"
#include "secrets/leak_patterns.h"

/* Beyond its time to drain, before an old proxy process is killed. */
enum { DRAIN_GRACE_MS = 5000 };

void supervisor_record(struct supervisor *supervisor, const char *kind, const char *detail)
{
    logger_write(supervisor->logger, &(struct record){.event = EVENT_DAEMON,
                                                      .kind = slice_of(kind),
                                                      .detail = slice_of(detail)});
}

void supervisor_report(struct supervisor *supervisor, const char *kind, const char *format, ...)
{

    struct diag diag;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(diag.text, sizeof(diag.text), format, arguments);
    va_end(arguments);

    char *shown = text_printable_copy(slice_of(diag.text));

    fprintf(stderr, "egressd: %s\n", shown);
    free(shown);
    supervisor_record(supervisor, kind, diag.text);
}

static void on_background_task_done(void *supervisor, struct completion *completion)
{
    if (completion->faults && !completion->interrupted)
        supervisor_report(supervisor, "error", "%s", completion->fault.text);
}

struct completion *supervisor_background_task(struct supervisor *supervisor)
{
    return completion_new(on_background_task_done, supervisor);
}

void supervisor_stop(struct supervisor *supervisor)
{
    if (supervisor->phase == PHASE_STOPPING)
        return;
    handover_cancel(supervisor, "it was told to stop");
    supervisor->phase = PHASE_STOPPING;
    state_watch_stop(&supervisor->state_watch);
    service_notify("STOPPING=1");
    logger_set_serving(supervisor->logger, false);
    control_clients_stop_listening(&supervisor->clients);
    host_watch_close(&supervisor->watch);
    children_stop(&supervisor->children);
}

void supervisor_fail(struct supervisor *supervisor, const char *fault)
{
    if (supervisor->phase == PHASE_SERVING)
        supervisor_report(supervisor, "error", "%s", fault);
    if (supervisor->phase != PHASE_STARTING)
        return;
    supervisor->failed = true;
    diag_set(supervisor->failure, "%s", fault);
    supervisor_stop(supervisor);
}

void supervisor_accept(struct supervisor *supervisor, bool accepts, struct completion *completion)
{
    proxy_link_send(
        &supervisor->link, completion,
        &(struct proxy_request){.json = json_pack("{ss sb}", "op", "accept", "on", accepts)});
}

static void send_leak_patterns(struct supervisor *supervisor, struct completion *completion)
{
    proxy_link_send(&supervisor->link, completion,
                    &(struct proxy_request){.json = json_pack("{ss}", "op", "leak_patterns"),
                                            .bytes = buffer_slice(&supervisor->leak_patterns)});
}

static void reload_leak_patterns(struct supervisor *supervisor, struct completion *completion)
{
    struct buffer text = {0};
    struct diag diag;

    if (!leak_patterns_read(supervisor->state, &text, &diag)) {
        completion_fail(completion, diag.text);
    } else if (!slice_equals(buffer_slice(&text), buffer_slice(&supervisor->leak_patterns))) {
        buffer_clear(&supervisor->leak_patterns);
        buffer_append(&supervisor->leak_patterns, buffer_slice(&text));
        send_leak_patterns(supervisor, completion);
    }
    buffer_free(&text);
}

/* With a fault in a file, the proxy keeps the prices that it has. */
static void send_prices(struct supervisor *supervisor, struct completion *completion)
{
    struct diag diag;
    struct buffer text = {0};

    if (prices_pack(supervisor->state, &text, &diag))
        proxy_link_send(&supervisor->link, completion,
                        &(struct proxy_request){.json = json_pack("{ss}", "op", "prices"),
                                                .bytes = buffer_slice(&text)});
    else
        completion_fail(completion, diag.text);
    buffer_free(&text);
}

void supervisor_reload(struct supervisor *supervisor, struct completion *completion)
{
    struct diag diag;

    registry_reload(&supervisor->registry, DEFAULT_SANDBOX, false, completion);
    registry_reload_others(&supervisor->registry, completion);
    reload_leak_patterns(supervisor, completion);
    send_prices(supervisor, completion);
    host_watch_check(&supervisor->watch, completion);
    children_follow_ca(&supervisor->children, completion);
    if (!logger_reload_alerts(supervisor->logger, &diag) ||
        !logger_share(supervisor->logger, &diag))
        completion_fail(completion, diag.text);
    proxy_link_order(&supervisor->link, completion, "publish");
}

static void on_hangup_done(void *owner, struct completion *completion)
{
    struct supervisor *supervisor = owner;

    if (completion->faults)
        supervisor_report(supervisor, "error", "reload: %s", completion->fault.text);
    else
        supervisor_report(supervisor, "reload", "reloaded");
    if (supervisor->phase == PHASE_SERVING)
        service_notify("READY=1");
}

static void hang_up(struct supervisor *supervisor)
{
    struct diag diag;

    supervisor->reload_wanted = supervisor->phase == PHASE_STARTING;
    if (supervisor->phase != PHASE_SERVING)
        return;

    struct completion *completion = completion_new(on_hangup_done, supervisor);

    service_notify_reloading();
    if (!logger_reopen(supervisor->logger, &diag))
        completion_fail(completion, diag.text);
    supervisor_reload(supervisor, completion);
    completion_release(completion);
}

static void obey(struct supervisor *supervisor, unsigned signal)
{
    if (signal == SIGCHLD)
        children_reap(&supervisor->children);
    else if (signal == SIGHUP)
        hang_up(supervisor);
    else if (signal == SIGINT && supervisor->phase == PHASE_STOPPING)
        children_kill(&supervisor->children);
    else
        supervisor_stop(supervisor);
}

/* Whoever kills the first process means to end egressd. */
static void on_relayed(evutil_socket_t fd, short what, void *argument)
{
    struct supervisor *supervisor = argument;
    uint8_t signal = SIGTERM;
    ssize_t size = recv(fd, &signal, 1, MSG_DONTWAIT);

    (void)what;
    if (size == 0)
        event_del(&supervisor->relay_event);
    if (size >= 0)
        obey(supervisor, signal);
}

static void on_signal(evutil_socket_t fd, short what, void *argument)
{
    struct supervisor *supervisor = argument;
    struct signalfd_siginfo signal;

    (void)what;
    while (read(fd, &signal, sizeof(signal)) == sizeof(signal))
        obey(supervisor, signal.ssi_signo);
}

/* The children inherit the mask, so a signal to the whole group still ends things in order. */
static bool catch_signals(struct supervisor *supervisor, struct diag *diag)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM, SIGCHLD};
    sigset_t caught;

    sigemptyset(&caught);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaddset(&caught, numbers[i]);
    sigprocmask(SIG_BLOCK, &caught, NULL);
    signal(SIGCHLD, SIG_DFL);
    supervisor->signals = signalfd(-1, &caught, SFD_NONBLOCK | SFD_CLOEXEC);
    if (supervisor->signals < 0)
        return diag_errno(diag, "cannot catch signals");
    event_assign(&supervisor->signal_event, loop_base(supervisor->loop), supervisor->signals,
                 EV_READ | EV_PERSIST, on_signal, supervisor);
    event_add(&supervisor->signal_event, NULL);
    return true;
}

static void say_ready(const struct supervisor *supervisor)
{
    static const char *const labels[PORT_KINDS] = {"proxy", "transparent", "DNS"};
    const struct config *config = supervisor->config;
    struct buffer line = {0};
    char text[ENDPOINT_TEXT_SIZE];

    for (size_t kind = 0; kind < PORT_KINDS; kind++)
        for (size_t i = 0; i < config->ports[kind].count; i++)
            buffer_printf(&line, ", %s on %s", labels[kind],
                          endpoint_format(&config->ports[kind].at[i], text));
    if (config->metrics.port)
        buffer_printf(&line, ", metrics on %s", endpoint_format(&config->metrics, text));
    fprintf(stderr, "egressd: ready%s, state in %s\n", buffer_text(&line), supervisor->state->path);
    buffer_free(&line);
}

static bool take_over(struct supervisor *supervisor, struct diag *diag)
{
    if (!takeover_commit(supervisor, diag))
        return false;
    supervisor->relay = takeover_fd(supervisor->takeover, HANDOVER_RELAY);
    service_use_relay(supervisor->relay);
    if (supervisor->relay >= 0) {
        event_assign(&supervisor->relay_event, loop_base(supervisor->loop), supervisor->relay,
                     EV_READ | EV_PERSIST, on_relayed, supervisor);
        event_add(&supervisor->relay_event, NULL);
    }
    takeover_free(supervisor->takeover);
    supervisor->takeover = NULL;
    close(supervisor->config->predecessor);
    supervisor->config->predecessor = -1;
    return true;
}

static void admit_clients(struct supervisor *supervisor)
{
    control_clients_accept(&supervisor->clients, true);
    if (supervisor->config->first_client >= 0)
        control_clients_admit(&supervisor->clients, supervisor->config->first_client, true);
}

static void on_started(void *owner, struct completion *completion)
{
    struct supervisor *supervisor = owner;

    if (supervisor->phase != PHASE_STARTING)
        return;

    bool restarts = supervisor->takeover != NULL;

    if (completion->faults || (restarts && !take_over(supervisor, &completion->fault))) {
        supervisor_fail(supervisor, completion->fault.text);
        return;
    }
    supervisor->phase = PHASE_SERVING;
    logger_set_serving(supervisor->logger, true);
    supervisor->clients.owns_path = true;
    if (!restarts)
        admit_clients(supervisor);
    state_watch_start(&supervisor->state_watch);
    if (supervisor->config->metrics.address.family)
        status_keep_census(supervisor);
    /* An on-demand daemon's output is a file, in which only faults are of use. */
    if (supervisor->config->first_client < 0)
        say_ready(supervisor);
    service_notify("READY=1");
    if (supervisor->reload_wanted)
        hang_up(supervisor);
}

static void on_briefed(void *owner, struct completion *completion)
{
    struct supervisor *supervisor = owner;

    on_background_task_done(supervisor, completion);
    if (completion->interrupted || supervisor->phase != PHASE_SERVING)
        return;
    logger_set_serving(supervisor->logger, true);
    supervisor_report(supervisor, "recovery", "a new proxy process serves");
}

void supervisor_configure_proxy(struct supervisor *supervisor)
{
    struct completion *completion = completion_new(on_briefed, supervisor);

    children_set_up_proxy(&supervisor->children, completion);
    old_proxies_share_limits(&supervisor->old_proxies, completion);
    host_watch_replay(&supervisor->watch, completion);
    send_leak_patterns(supervisor, completion);
    send_prices(supervisor, completion);
    registry_replay(&supervisor->registry, completion);
    proxy_link_order(&supervisor->link, completion, "publish");
    completion_release(completion);
}

static bool open_log(struct supervisor *supervisor, struct diag *diag)
{
    struct config *config = supervisor->config;
    struct listening *metrics = &supervisor->metrics;

    supervisor->logger =
        logger_open(supervisor->loop, supervisor->state, &config->log, &config->settings,
                    takeover_fd(supervisor->takeover, HANDOVER_LOG_LOCK), diag);
    if (!supervisor->logger)
        return false;
    supervisor->registry.logger = supervisor->logger;
    logger_use_policy_file(supervisor->logger, config->policy_file);
    if (!config->metrics.address.family)
        return true;
    if (metrics->fd < 0) {
        metrics->address = config->metrics;
        metrics->any_port = !config->metrics.port;
        metrics->fd = sockets_bind(&metrics->address, LISTENER_PROXY, diag);
    }
    if (metrics->fd < 0)
        return diag_prefix(diag, "--metrics");
    config->metrics = metrics->address;
    if (!supervisor->takeover)
        logger_serve_metrics(supervisor->logger, metrics->fd);
    return true;
}

/* All that needs privilege comes first. The children then start side by side, and find their
 * requests waiting. A fault of `default` ends the start; another sandbox's is only its own. */
static void start(struct supervisor *supervisor, const struct service_user *user)
{
    struct completion *vital = completion_new(on_started, supervisor),
                      *others = supervisor_background_task(supervisor);
    struct diag diag;

    supervisor_record(supervisor, "start", "egressd " PACKAGE_VERSION);
    children_set_up_proxy(&supervisor->children, vital);
    if (supervisor->takeover)
        takeover_sandboxes(supervisor, vital, others);
    host_watch_open(&supervisor->watch, supervisor, vital);
    clock_watch_look(&supervisor->clock, supervisor);
    registry_reload(&supervisor->registry, DEFAULT_SANDBOX, false, vital);
    registry_reload_others(&supervisor->registry, others);
    if (!service_become(user, &diag) ||
        (supervisor->config->confined && !confine(ROLE_SUPERVISOR, &diag)))
        completion_fail(vital, diag.text);
    if (vital->faults)
        supervisor_fail(supervisor, vital->fault.text);
    else
        children_start(&supervisor->children, vital);
    reload_leak_patterns(supervisor, vital);
    send_prices(supervisor, others);
    proxy_link_order(&supervisor->link, vital, "publish");
    completion_release(others);
    completion_release(vital);
}

/* Nothing calls back into the supervisor afterwards. It may be called twice. */
static void let_go(struct supervisor *supervisor)
{
    old_proxies_close(&supervisor->old_proxies);
    proxy_link_close(&supervisor->link);
    secret_service_free(supervisor->secret_service);
    supervisor->secret_service = NULL;
    timer_stop(&supervisor->census);
    children_close(&supervisor->children);
    control_clients_close(&supervisor->clients);
    workspace_watches_close(&supervisor->workspace_watches);
    registry_close(&supervisor->registry);
    if (supervisor->signals >= 0)
        event_del(&supervisor->signal_event);
    if (supervisor->relay >= 0)
        event_del(&supervisor->relay_event);
}

void supervisor_retire(struct supervisor *supervisor, int relay, int64_t drain_ms)
{
    supervisor->phase = PHASE_STOPPING;
    supervisor->handed_over = true;
    supervisor->clients.owns_path = false;
    supervisor->successor_relay = relay;
    supervisor->drain_ms = drain_ms;
    /* The daemons to come then stay below this process, though their launchers end. */
    if (relay >= 0)
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0);
    host_watch_close(&supervisor->watch);
    let_go(supervisor);
    state_watch_close(&supervisor->state_watch);
    file_close(supervisor->relay);
    supervisor->relay = -1;
    service_use_relay(-1);
    loop_stop(supervisor->loop);
}

static void finish(struct supervisor *supervisor)
{
    let_go(supervisor);
    if (supervisor->phase == PHASE_STOPPING)
        supervisor_record(supervisor, "stop",
                          supervisor->failed ? supervisor->failure->text : NULL);
    logger_close(supervisor->logger);
    helper_stop_launcher();
    takeover_free(supervisor->takeover);
    buffer_free(&supervisor->leak_patterns);
    close(supervisor->lock);
    state_watch_close(&supervisor->state_watch);
    loop_free(supervisor->loop);
    if (supervisor->handed_over)
        supervisor->failed = !first_process_wait(supervisor->signals, supervisor->successor_relay,
                                                 supervisor->children.proxy.pid,
                                                 supervisor->drain_ms + DRAIN_GRACE_MS) &&
                             !diag_set(supervisor->failure, "the daemon that took over has failed");
    file_close(supervisor->signals);
}

/* Takes the state directory for itself, or from the daemon before. */
static bool claim(struct supervisor *supervisor, struct diag *diag)
{
    int predecessor = supervisor->config->predecessor, control = -1;

    if (predecessor < 0) {
        supervisor->lock = control_claim(supervisor->state, &control, diag);
    } else {
        supervisor->takeover = takeover_new(predecessor, diag);
        supervisor->lock = takeover_fd(supervisor->takeover, HANDOVER_LOCK);
        control = takeover_fd(supervisor->takeover, HANDOVER_CONTROL);
    }
    if (supervisor->lock < 0)
        return false;
    control_clients_init(&supervisor->clients, supervisor, control);
    supervisor->clients.owns_path = !supervisor->takeover;
    children_init(&supervisor->children, supervisor);
    state_watch_open(&supervisor->state_watch, supervisor,
                     takeover_fd(supervisor->takeover, HANDOVER_PROBES));
    if (supervisor->takeover)
        takeover_sockets(supervisor);
    return true;
}

bool supervisor_run(struct state *state, struct config *config, struct diag *diag)
{
    struct supervisor supervisor = {
        .state = state,
        .config = config,
        .registry = {.state = state, .config = config, .link = &supervisor.link},
        .old_proxies = {.supervisor = &supervisor, .limits = -1},
        .metrics.fd = -1,
        .started_ms = clock_wall_ms(),
        .relay = -1,
        .signals = -1,
        .failure = diag};
    struct service_user user;

    if (!service_find_user(config->user, state, &user, diag))
        return false;
    if (config->log.shared)
        service_join_group(&user, config->log.group);
    supervisor.loop = must(loop_new());
    /* The launcher keeps a copy of the memory, and the daemon before may send secrets. */
    if (!helper_start_launcher(supervisor.loop, &user, config, diag) || !claim(&supervisor, diag)) {
        bool lost_race =
            errno == EADDRINUSE && config->first_client >= 0; /* its run uses the other */

        helper_stop_launcher();
        loop_free(supervisor.loop);
        return lost_race;
    }
    supervisor.secret_service = secret_service_new(&supervisor);
    supervisor.failed =
        !catch_signals(&supervisor, diag) || !service_hand_over(&user, state, diag) ||
        !registry_open(&supervisor.registry, diag) || !open_log(&supervisor, diag) ||
        !proxy_link_open(&supervisor.link, supervisor.loop, diag);
    if (!supervisor.failed) {
        start(&supervisor, &user);
        loop_run(supervisor.loop);
    }
    finish(&supervisor);
    return !supervisor.failed;
}
