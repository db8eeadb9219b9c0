/* The proxy process, and what holds for both children. */
#include "proxy/supervisor/children_private.h"

#include <openssl/decoder.h>
#include <openssl/evp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "proxy/supervisor/helper.h"
#include "proxy/supervisor/spawn.h"
#include "proxy/worker/main_thread.h"

enum {
    FIRST_DELAY_MS = 50,
    LONGEST_DELAY_MS = 5000,
    STEADY_MS = 10000,   /* a child that has lived this long is replaced at once */
    STOP_GRACE_MS = 5000 /* beyond the shutdown timeout */
};

void child_restart_later(struct child *child)
{
    if (child->family->supervisor->phase == PHASE_STOPPING)
        return;
    if (clock_steady_ms() - child->started_ms > STEADY_MS)
        child->delay_ms = 0;
    timer_set(&child->restart, child->delay_ms);
    child->delay_ms = child->delay_ms ? child->delay_ms * 2 : FIRST_DELAY_MS;
    if (child->delay_ms > LONGEST_DELAY_MS)
        child->delay_ms = LONGEST_DELAY_MS;
}

void child_note_confinement(struct child *child, const json_t *report)
{
    json_decref(child->confinement);
    child->confinement = json_incref(json_object_get(report, "confinement"));
}

static void on_greeted(void *context, const json_t *reply, struct completion *completion)
{
    struct children *children = context;

    (void)completion;
    if (json_object_get(reply, "error"))
        supervisor_fail(children->supervisor, message_text(reply, "error"));
    else
        child_note_confinement(&children->proxy, reply);
}

void children_set_up_proxy(struct children *children, struct completion *completion)
{
    int near[WORKERS_MAX], far[WORKERS_MAX];
    /* Without these, the workers drop their captures and say so. */
    size_t count =
        spawn_socket_pairs(near, far, worker_count(children)) ? worker_count(children) : 0;

    for (size_t i = 0; i < count; i++)
        logger_attach_captures(children->supervisor->logger, near[i]);
    proxy_link_send(&children->supervisor->link, completion,
                    &(struct proxy_request){.json = json_pack("{ss}", "op", "start"),
                                            .fds = far,
                                            .fd_count = count,
                                            .answered = on_greeted,
                                            .context = children});
    spawn_close_all(far, count);
    secret_service_connect(children->supervisor->secret_service, completion);
}

static bool start_proxy(struct children *children, struct diag *diag)
{
    struct supervisor *supervisor = children->supervisor;
    const struct config *config = supervisor->config;
    size_t count = worker_count(children);
    int log_queue_ends[WORKERS_MAX], kept[WORKERS_MAX + 2];

    children->proxy.started_ms = clock_steady_ms();
    if (!spawn_socket_pairs(log_queue_ends, kept, count))
        return diag_errno(diag, "cannot start the proxy process");
    kept[count] = supervisor->link.far_end;
    /* The next daemon must wait until this process, too, has let go of the ports and counters. */
    kept[count + 1] = supervisor->lock;

    pid_t pid = spawn_child("egressd-proxy", kept, count + 2);

    if (pid == 0)
        exit(main_thread_run(&config->settings, config->confined, kept[count], kept));
    spawn_close_all(kept, count);
    if (pid < 0) {
        spawn_close_all(log_queue_ends, count);
        return diag_errno(diag, "cannot start the proxy process");
    }
    for (size_t i = 0; i < count; i++)
        logger_attach(supervisor->logger, log_queue_ends[i], NULL);
    close(supervisor->link.far_end);
    supervisor->link.far_end = -1;
    children->proxy.pid = pid;
    return true;
}

static bool reopen_link(struct supervisor *supervisor, struct diag *diag)
{
    if (supervisor->link.channel)
        return true;
    if (!proxy_link_open(&supervisor->link, supervisor->loop, diag))
        return false;
    supervisor_configure_proxy(supervisor);
    return true;
}

static void on_proxy_due(struct timer *timer)
{
    struct children *children = CONTAINER_OF(timer, struct children, proxy.restart);
    struct diag diag;

    children->proxy.restarts++;
    if (reopen_link(children->supervisor, &diag) && start_proxy(children, &diag))
        return;
    supervisor_fail(children->supervisor, diag.text);
    child_restart_later(&children->proxy);
}

static void on_link_broken(struct proxy_link *link)
{
    const struct supervisor *supervisor = CONTAINER_OF(link, struct supervisor, link);

    if (supervisor->children.proxy.pid && supervisor->phase != PHASE_STOPPING)
        kill(supervisor->children.proxy.pid, SIGKILL);
}

static void report_end(struct supervisor *supervisor, const char *name, int status,
                       const char *outcome)
{
    struct diag diag;

    if (WIFSIGNALED(status))
        diag_set(&diag, "the %s was ended by signal %d (%s)", name, WTERMSIG(status),
                 strsignal(WTERMSIG(status)));
    else
        diag_set(&diag, "the %s exited with status %d", name, WEXITSTATUS(status));
    if (supervisor->phase == PHASE_STARTING)
        supervisor_fail(supervisor, diag.text);
    else if (!supervisor->failed)
        supervisor_report(supervisor, "crash", "%s%s", diag.text,
                          supervisor->phase == PHASE_SERVING ? outcome : "");
}

static void bury_proxy(struct children *children, int status)
{
    struct supervisor *supervisor = children->supervisor;

    children->proxy.pid = 0;
    message_channel_poll(supervisor->link.channel);
    if (status != 0 || supervisor->phase != PHASE_STOPPING)
        report_end(supervisor, "proxy process", status, "; starting another");
    logger_set_serving(supervisor->logger, false);
    proxy_link_close(&supervisor->link);
    if (supervisor->phase != PHASE_STOPPING)
        reopen_link(supervisor, NULL);
    child_restart_later(&children->proxy);
}

/* A signer also ends, with status 0, when the proxy process has. */
static void bury_signer(struct children *children, int status)
{
    children->signer.pid = 0;
    if (status != 0)
        report_end(children->supervisor, "signer", status, "; starting another");
    child_restart_later(&children->signer);
}

/* Other children are signers that were replaced, or the orphans of a container. */
void children_stop_if_alone(const struct children *children)
{
    if (children->supervisor->phase == PHASE_STOPPING && !children->proxy.pid &&
        !children->signer.pid && !children->candidate.pid &&
        !children->supervisor->old_proxies.count)
        loop_stop(children->supervisor->loop);
}

void children_reap(struct children *children)
{
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == children->proxy.pid)
            bury_proxy(children, status);
        else if (pid == children->signer.pid)
            bury_signer(children, status);
        else if (pid == children->candidate.pid)
            children->candidate.pid = 0;
        else if (helper_launcher_ended(pid))
            report_end(children->supervisor, "launcher", status,
                       "; no webhook is sent and no secret's command is run until egressd is "
                       "stopped and started");
    }
    children_stop_if_alone(children);
}

void children_kill(struct children *children)
{
    const pid_t pids[] = {children->proxy.pid, children->signer.pid, children->candidate.pid};

    for (size_t i = 0; i < COUNT_OF(pids); i++)
        if (pids[i])
            kill(pids[i], SIGKILL);
    old_proxies_kill(&children->supervisor->old_proxies);
}

static void on_deadline(struct timer *timer)
{
    children_kill(CONTAINER_OF(timer, struct children, deadline));
}

void children_init(struct children *children, struct supervisor *supervisor)
{
    *children = (struct children){
        .supervisor = supervisor, .proxy.family = children, .signer.family = children};
    supervisor->link.broken = on_link_broken;
    timer_init(&children->proxy.restart, supervisor->loop, on_proxy_due);
    timer_init(&children->signer.restart, supervisor->loop, children_on_signer_due);
    timer_init(&children->deadline, supervisor->loop, on_deadline);
}

/* OpenSSL builds its table for a kind of algorithm at the first fetch. Both children need these. */
static void fetch_before_forking(void)
{
    EVP_CIPHER_free(EVP_CIPHER_fetch(NULL, "AES-256-CTR", NULL));
    EVP_KEYMGMT_free(EVP_KEYMGMT_fetch(NULL, "EC", NULL));
    OSSL_DECODER_free(OSSL_DECODER_fetch(NULL, "EC", NULL));
}

void children_start(struct children *children, struct completion *completion)
{
    struct diag diag;

    fetch_before_forking();
    if (start_proxy(children, &diag))
        children_await_signer(children, completion);
    else
        supervisor_fail(children->supervisor, diag.text);
}

void children_stop(struct children *children)
{
    struct supervisor *supervisor = children->supervisor;
    struct completion *completion = supervisor_background_task(supervisor);

    timer_stop(&children->proxy.restart);
    timer_stop(&children->signer.restart);
    old_proxies_stop(&supervisor->old_proxies);
    timer_set(&children->deadline,
              supervisor->config->settings.timeouts.shutdown_ms + STOP_GRACE_MS);
    if (children->proxy.pid)
        proxy_link_order(&supervisor->link, completion, "stop");
    else
        proxy_link_close(&supervisor->link);
    completion_release(completion);
    children_stop_if_alone(children);
}

void children_close(struct children *children)
{
    children_abandon_candidate(children);
    timer_stop(&children->signer.restart);
    timer_stop(&children->deadline);
    json_decref(children->proxy.confinement);
    json_decref(children->signer.confinement);
    children->proxy.confinement = children->signer.confinement = NULL;
}
