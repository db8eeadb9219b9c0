#include "proxy/supervisor/supervisor.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/control/socket.h"
#include "common/text.h"
#include "proxy/confine/confine.h"
#include "proxy/supervisor/helper.h"
#include "proxy/supervisor/status.h"
#include "proxy/supervisor/system_service.h"
#include "secrets/leak_patterns.h"

static void record(struct supervisor *supervisor, const char *kind, const char *detail)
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
    record(supervisor, kind, diag.text);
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
    supervisor->phase = PHASE_STOPPING;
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

static void send_leak_patterns(struct supervisor *supervisor, struct completion *completion)
{
    proxy_link_send(&supervisor->link, completion,
                    &(struct proxy_request){.json = json_pack("{ss}", "op", "formats"),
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

void supervisor_reload(struct supervisor *supervisor, struct completion *completion)
{
    struct diag diag;

    registry_reload(&supervisor->registry, DEFAULT_SANDBOX, false, completion);
    registry_reload_others(&supervisor->registry, completion);
    reload_leak_patterns(supervisor, completion);
    host_watch_check(&supervisor->watch, completion);
    children_follow_ca(&supervisor->children, completion);
    if (!logger_reload_alerts(supervisor->logger, &diag))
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

static void on_signal(evutil_socket_t fd, short what, void *argument)
{
    struct supervisor *supervisor = argument;
    struct signalfd_siginfo signal;

    (void)what;
    while (read(fd, &signal, sizeof(signal)) == sizeof(signal)) {
        if (signal.ssi_signo == SIGCHLD)
            children_reap(&supervisor->children);
        else if (signal.ssi_signo == SIGHUP)
            hang_up(supervisor);
        else if (signal.ssi_signo == SIGINT && supervisor->phase == PHASE_STOPPING)
            children_kill(&supervisor->children);
        else
            supervisor_stop(supervisor);
    }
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

static void on_started(void *owner, struct completion *completion)
{
    struct supervisor *supervisor = owner;

    if (supervisor->phase != PHASE_STARTING)
        return;
    if (completion->faults) {
        supervisor_fail(supervisor, completion->fault.text);
        return;
    }
    supervisor->phase = PHASE_SERVING;
    logger_set_serving(supervisor->logger, true);
    control_clients_start(&supervisor->clients);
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
    host_watch_replay(&supervisor->watch, completion);
    send_leak_patterns(supervisor, completion);
    registry_replay(&supervisor->registry, completion);
    proxy_link_order(&supervisor->link, completion, "publish");
    completion_release(completion);
}

static bool open_log(struct supervisor *supervisor, struct diag *diag)
{
    struct config *config = supervisor->config;

    supervisor->logger =
        logger_open(supervisor->loop, supervisor->state, &config->log, &config->settings, diag);
    if (!supervisor->logger)
        return false;
    logger_use_policy_file(supervisor->logger, config->policy_file);
    if (!config->metrics.address.family)
        return true;

    int fd = sockets_bind(&config->metrics, LISTENER_PROXY, diag);

    if (fd >= 0)
        logger_serve_metrics(supervisor->logger, fd);
    return fd >= 0 || diag_prefix(diag, "--metrics");
}

/* All that needs privilege comes first. The children then start side by side, and find their
 * requests waiting. A fault of `default` ends the start; another sandbox's is only its own. */
static void start(struct supervisor *supervisor, const struct service_user *user)
{
    struct completion *vital = completion_new(on_started, supervisor),
                      *others = supervisor_background_task(supervisor);
    struct diag diag;

    record(supervisor, "start", "egressd " PACKAGE_VERSION);
    children_set_up_proxy(&supervisor->children, vital);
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
    proxy_link_order(&supervisor->link, vital, "publish");
    completion_release(others);
    completion_release(vital);
}

static void finish(struct supervisor *supervisor)
{
    proxy_link_close(&supervisor->link);
    secret_service_free(supervisor->secret_service);
    timer_stop(&supervisor->census);
    children_close(&supervisor->children);
    control_clients_close(&supervisor->clients);
    registry_close(&supervisor->registry);
    if (supervisor->phase == PHASE_STOPPING)
        record(supervisor, "stop", supervisor->failed ? supervisor->failure->text : NULL);
    if (supervisor->signals >= 0) {
        event_del(&supervisor->signal_event);
        close(supervisor->signals);
    }
    logger_close(supervisor->logger);
    helper_stop_launcher();
    buffer_free(&supervisor->leak_patterns);
    loop_free(supervisor->loop);
    close(supervisor->lock);
}

bool supervisor_run(struct state *state, struct config *config, struct diag *diag)
{
    struct supervisor supervisor = {
        .state = state,
        .config = config,
        .registry = {.state = state, .config = config, .link = &supervisor.link},
        .started_ms = clock_wall_ms(),
        .signals = -1,
        .failure = diag};
    struct service_user user;
    int control;

    if (!service_find_user(config->user, state, &user, diag))
        return false;
    supervisor.lock = control_claim(state, &control, diag);
    if (supervisor.lock < 0)
        return errno == EADDRINUSE && config->first_client >= 0; /* its run uses the other */
    supervisor.loop = must(loop_new());
    control_clients_init(&supervisor.clients, &supervisor, control);
    children_init(&supervisor.children, &supervisor);
    supervisor.secret_service = secret_service_new(&supervisor);
    supervisor.failed =
        !catch_signals(&supervisor, diag) || !service_hand_over(&user, state, diag) ||
        !helper_start_launcher(supervisor.loop, &user, config->confined, diag) ||
        !registry_open(&supervisor.registry, diag) || !open_log(&supervisor, diag) ||
        !proxy_link_open(&supervisor.link, supervisor.loop, diag);
    if (!supervisor.failed) {
        start(&supervisor, &user);
        loop_run(supervisor.loop);
    }
    finish(&supervisor);
    return !supervisor.failed;
}
