#include "proxy/supervisor/children.h"

#include <openssl/decoder.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "certs/ca.h"
#include "certs/signer.h"
#include "common/clock.h"
#include "proxy/admin/admin.h"
#include "proxy/admin/confine.h"
#include "proxy/supervisor/spawn.h"
#include "proxy/supervisor/stamp.h"
#include "proxy/supervisor/supervisor.h"

enum {
    FIRST_DELAY_MS = 50,
    LONGEST_DELAY_MS = 5000,
    STEADY_MS = 10000,   /* a child that has lived this long is replaced at once */
    STOP_GRACE_MS = 5000 /* beyond the shutdown timeout */
};

static void start_signer(struct children *children);
static void stop_if_alone(const struct children *children);

static size_t worker_count(const struct children *children)
{
    return children->supervisor->config->settings.workers;
}

static void restart_later(struct child *child)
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

static void note_confinement(struct child *child, const json_t *report)
{
    json_decref(child->confinement);
    child->confinement = json_incref(json_object_get(report, "confinement"));
}

/* The signer. */

static uint64_t stamp_ca(const struct state *state)
{
    return stamp_file(state->fd, "ca/ca.json") + stamp_file(state->fd, "ca/tls.crt") +
           stamp_file(state->fd, "ca/tls.key");
}

static int run_signer(const struct supervisor *supervisor, int reporting, const int *fds)
{
    const struct state *state = supervisor->state;
    struct ca ca = {0};
    struct diag diag;
    /* The stamp is taken once the CA exists, and before the key is read. */
    bool exists = ca_read(state, &ca, &diag);
    uint64_t stamp = stamp_ca(state);
    struct signer *signer = exists ? signer_open(state, &diag) : NULL;

    ca_free(&ca);
    close(state->fd);
    if (signer && supervisor->config->confined)
        confine(ROLE_SIGNER);

    json_t *report = signer ? json_pack("{so}", "confinement", confine_layers())
                            : message_error("%s", diag.text);

    json_object_set_new(report, "stamp", json_integer((json_int_t)stamp));
    message_send(reporting, report, NULL, 0);
    json_decref(report);
    close(reporting);
    if (!signer)
        return EXIT_FAILURE;
    signer_serve(signer, fds, supervisor->config->settings.workers);
    signer_free(signer);
    return EXIT_SUCCESS;
}

static void on_handed_over(void *context, const json_t *reply, struct job *job)
{
    struct children *children = context;

    if (!json_object_get(reply, "error"))
        return;
    diag_set(&children->signer_fault, "%s", message_text(reply, "error"));
    job_fail(job, children->signer_fault.text);
}

static void on_caught_up(void *context, const json_t *reply, struct job *job)
{
    const struct children *children = context;

    if (reply && *children->signer_fault.text)
        job_fail(job, children->signer_fault.text);
}

/* The jobs end when the proxy process has answered all that was sent before. */
static void release_waiting(struct children *children, const char *fault)
{
    struct candidate *candidate = &children->candidate;
    struct job **waiting = candidate->waiting;
    size_t count = candidate->waiting_count;

    candidate->waiting = NULL;
    candidate->waiting_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (fault)
            job_fail(waiting[i], fault);
        else
            link_send(&children->supervisor->link, waiting[i],
                      &(struct errand){.json = json_pack("{ss}", "op", "start"),
                                       .answered = on_caught_up,
                                       .context = children});
        job_release(waiting[i]);
    }
    free(waiting);
}

static void reject_candidate(struct children *children, const char *fault)
{
    if (!children->candidate.waiting_count && strcmp(children->signer_fault.text, fault) != 0)
        supervisor_fail(children->supervisor, fault);
    diag_set(&children->signer_fault, "%s", fault);
    release_waiting(children, fault);
    if (!children->signer.pid)
        restart_later(&children->signer);
}

/* The old signer ends by itself, when the workers close their sockets to it. */
static void promote_candidate(struct children *children, const struct candidate *candidate)
{
    struct job *job = supervisor_chore(children->supervisor);

    children->signer.pid = candidate->pid;
    children->signer_fault.text[0] = '\0';
    note_confinement(&children->signer, candidate->report);
    link_send(&children->supervisor->link, job,
              &(struct errand){.json = json_pack("{ss}", "op", "signer"),
                               .fds = candidate->worker_ends,
                               .fd_count = worker_count(children),
                               .answered = on_handed_over,
                               .context = children});
    job_release(job);
    if (children_ca_has_changed(children))
        start_signer(children);
    else
        release_waiting(children, NULL);
}

static void on_candidate_report(void *children, struct message *message)
{
    struct candidate *candidate = &((struct children *)children)->candidate;

    json_decref(candidate->report);
    candidate->report = json_incref(message->json);
}

static void on_candidate_done(void *owner)
{
    struct children *children = owner;
    struct candidate done = children->candidate;

    children->candidate =
        (struct candidate){.waiting = done.waiting, .waiting_count = done.waiting_count};
    channel_free(done.channel);
    if (done.report)
        children->ca_stamp = (uint64_t)json_integer_value(json_object_get(done.report, "stamp"));
    if (json_object_get(done.report, "error"))
        reject_candidate(children, message_text(done.report, "error"));
    else if (!done.report || !done.pid || children->supervisor->phase == PHASE_STOPPING)
        reject_candidate(children, "the signer ended as it started");
    else
        promote_candidate(children, &done);
    spawn_close_all(done.worker_ends, worker_count(children));
    json_decref(done.report);
    stop_if_alone(children);
}

static void start_signer(struct children *children)
{
    static const struct channel_handler handler = {on_candidate_report, on_candidate_done};
    struct supervisor *supervisor = children->supervisor;
    struct candidate *candidate = &children->candidate;
    size_t count = worker_count(children);
    int kept[WORKERS_MAX + 2], pair[2];
    struct diag diag;

    if (candidate->channel)
        return;
    timer_stop(&children->signer.restart);
    children->signer.started_ms = clock_steady_ms();
    if (!spawn_socket_pairs(candidate->worker_ends, kept, count))
        goto failed;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0) {
        spawn_close_all(candidate->worker_ends, count);
        spawn_close_all(kept, count);
        goto failed;
    }
    kept[count] = pair[1];
    kept[count + 1] = supervisor->state->fd;

    pid_t pid = spawn_child("egressd-signer", kept, count + 2);

    if (pid == 0)
        exit(run_signer(supervisor, pair[1], kept));
    /* If the fork failed, the channel closes without a report. */
    candidate->pid = pid > 0 ? pid : 0;
    spawn_close_all(kept, count + 1);
    candidate->channel = channel_new(supervisor->loop, pair[0], &handler, children);
    return;
failed:
    diag_errno(&diag, "cannot start the signer");
    reject_candidate(children, diag.text);
}

static void await_signer(struct children *children, struct job *job)
{
    struct candidate *candidate = &children->candidate;

    candidate->waiting =
        xreallocarray(candidate->waiting, candidate->waiting_count + 1, sizeof(struct job *));
    candidate->waiting[candidate->waiting_count++] = job_hold(job);
    start_signer(children);
}

bool children_ca_has_changed(const struct children *children)
{
    return stamp_ca(children->supervisor->state) != children->ca_stamp;
}

void children_follow_ca(struct children *children, struct job *job)
{
    if (children_ca_has_changed(children) || *children->signer_fault.text)
        await_signer(children, job);
}

static void on_signer_due(struct timer *timer)
{
    struct children *children = CONTAINER_OF(timer, struct children, signer.restart);

    children->signer.restarts++;
    start_signer(children);
}

/* The proxy process. */

static void on_greeted(void *context, const json_t *reply, struct job *job)
{
    struct children *children = context;

    (void)job;
    if (json_object_get(reply, "error"))
        supervisor_fail(children->supervisor, message_text(reply, "error"));
    else
        note_confinement(&children->proxy, reply);
}

void children_greet_proxy(struct children *children, struct job *job)
{
    link_send(&children->supervisor->link, job,
              &(struct errand){.json = json_pack("{ss}", "op", "start"),
                               .answered = on_greeted,
                               .context = children});
}

static bool start_proxy(struct children *children, struct diag *diag)
{
    struct supervisor *supervisor = children->supervisor;
    const struct config *config = supervisor->config;
    size_t count = worker_count(children);
    int audit_ends[WORKERS_MAX], kept[WORKERS_MAX + 2];

    children->proxy.started_ms = clock_steady_ms();
    if (!spawn_socket_pairs(audit_ends, kept, count))
        return diag_errno(diag, "cannot start the proxy process");
    kept[count] = supervisor->link.far_end;
    /* The next daemon must wait until this process, too, has let go of the ports and counters. */
    kept[count + 1] = supervisor->lock;

    pid_t pid = spawn_child("egressd-proxy", kept, count + 2);

    if (pid == 0)
        exit(admin_run(&config->settings, config->confined, kept[count], kept));
    spawn_close_all(kept, count);
    if (pid < 0) {
        spawn_close_all(audit_ends, count);
        return diag_errno(diag, "cannot start the proxy process");
    }
    for (size_t i = 0; i < count; i++)
        logger_attach(supervisor->logger, audit_ends[i]);
    close(supervisor->link.far_end);
    supervisor->link.far_end = -1;
    children->proxy.pid = pid;
    return true;
}

static bool reopen_link(struct supervisor *supervisor, struct diag *diag)
{
    if (supervisor->link.channel)
        return true;
    if (!link_open(&supervisor->link, supervisor->loop, diag))
        return false;
    supervisor_brief_proxy(supervisor);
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
    restart_later(&children->proxy);
}

static void on_link_broken(struct link *link)
{
    const struct supervisor *supervisor = CONTAINER_OF(link, struct supervisor, link);

    if (supervisor->children.proxy.pid && supervisor->phase != PHASE_STOPPING)
        kill(supervisor->children.proxy.pid, SIGKILL);
}

/* Both. */

static void report_end(struct supervisor *supervisor, const char *name, int status)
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
                          supervisor->phase == PHASE_SERVING ? "; starting another" : "");
}

static void bury_proxy(struct children *children, int status)
{
    struct supervisor *supervisor = children->supervisor;

    children->proxy.pid = 0;
    channel_poll(supervisor->link.channel);
    if (status != 0 || supervisor->phase != PHASE_STOPPING)
        report_end(supervisor, "proxy process", status);
    logger_set_serving(supervisor->logger, false);
    link_close(&supervisor->link);
    if (supervisor->phase != PHASE_STOPPING)
        reopen_link(supervisor, NULL);
    restart_later(&children->proxy);
}

/* A signer also ends, with status 0, when the proxy process has. */
static void bury_signer(struct children *children, int status)
{
    children->signer.pid = 0;
    if (status != 0)
        report_end(children->supervisor, "signer", status);
    restart_later(&children->signer);
}

/* Other children are signers that were replaced, or the orphans of a container. */
static void stop_if_alone(const struct children *children)
{
    if (children->supervisor->phase == PHASE_STOPPING && !children->proxy.pid &&
        !children->signer.pid && !children->candidate.pid)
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
    }
    stop_if_alone(children);
}

void children_kill(struct children *children)
{
    const pid_t pids[] = {children->proxy.pid, children->signer.pid, children->candidate.pid};

    for (size_t i = 0; i < COUNT_OF(pids); i++)
        if (pids[i])
            kill(pids[i], SIGKILL);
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
    timer_init(&children->signer.restart, supervisor->loop, on_signer_due);
    timer_init(&children->deadline, supervisor->loop, on_deadline);
}

/* OpenSSL builds its table for a kind of algorithm at the first fetch. Both children need these. */
static void fetch_before_forking(void)
{
    EVP_CIPHER_free(EVP_CIPHER_fetch(NULL, "AES-256-CTR", NULL));
    EVP_KEYMGMT_free(EVP_KEYMGMT_fetch(NULL, "EC", NULL));
    OSSL_DECODER_free(OSSL_DECODER_fetch(NULL, "EC", NULL));
}

void children_start(struct children *children, struct job *job)
{
    struct diag diag;

    fetch_before_forking();
    if (start_proxy(children, &diag))
        await_signer(children, job);
    else
        supervisor_fail(children->supervisor, diag.text);
}

void children_stop(struct children *children)
{
    struct supervisor *supervisor = children->supervisor;
    struct job *job = supervisor_chore(supervisor);

    timer_stop(&children->proxy.restart);
    timer_stop(&children->signer.restart);
    timer_set(&children->deadline,
              supervisor->config->settings.timeouts.shutdown_ms + STOP_GRACE_MS);
    if (children->proxy.pid)
        link_order(&supervisor->link, job, "stop");
    else
        link_close(&supervisor->link);
    job_release(job);
    stop_if_alone(children);
}

void children_close(struct children *children)
{
    if (children->candidate.channel)
        on_candidate_done(children);
    timer_stop(&children->deadline);
    json_decref(children->proxy.confinement);
    json_decref(children->signer.confinement);
}
