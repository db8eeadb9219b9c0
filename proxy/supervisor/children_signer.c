/* The signer, which is replaced whenever the CA changes. */
#include "proxy/supervisor/children_private.h"

#include <stdlib.h>
#include <unistd.h>

#include "certs/ca_files.h"
#include "certs/signer.h"
#include "common/clock.h"
#include "proxy/confine/confine.h"
#include "proxy/supervisor/file_stamp.h"
#include "proxy/supervisor/spawn.h"
#include "proxy/supervisor/system_service.h"

static void start_signer(struct children *children);

static uint64_t stamp_ca(const struct state *state)
{
    return file_stamp(state->fd, "ca/ca.json") + file_stamp(state->fd, "ca/tls.crt") +
           file_stamp(state->fd, "ca/tls.key");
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
    if (signer && supervisor->config->confined && !confine(ROLE_SIGNER, &diag)) {
        signer_free(signer);
        signer = NULL;
    }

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

static void on_handed_over(void *context, const json_t *reply, struct completion *completion)
{
    struct children *children = context;

    diag_set(&children->signer_refusal, "%s", message_text(reply, "error"));
    if (!*children->signer_refusal.text)
        return;
    children->signer_fault = children->signer_refusal;
    completion_fail(completion, children->signer_fault.text);
}

/* A refused signer's replacement may have cleared `signer_fault` by now. */
static void on_caught_up(void *context, const json_t *reply, struct completion *completion)
{
    const struct children *children = context;

    if (reply && *children->signer_refusal.text)
        completion_fail(completion, children->signer_refusal.text);
}

/* The jobs end when the proxy process has answered all that was sent before. */
static void release_waiting(struct children *children, const char *fault)
{
    struct candidate *candidate = &children->candidate;
    struct completion **waiting = candidate->waiting;
    size_t count = candidate->waiting_count;

    candidate->waiting = NULL;
    candidate->waiting_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (fault)
            completion_fail(waiting[i], fault);
        else
            proxy_link_send(&children->supervisor->link, waiting[i],
                            &(struct proxy_request){.json = json_pack("{ss}", "op", "start"),
                                                    .answered = on_caught_up,
                                                    .context = children});
        completion_release(waiting[i]);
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
        child_restart_later(&children->signer);
}

/* The old signer ends by itself, when the workers close their sockets to it. */
static void promote_candidate(struct children *children, const struct candidate *candidate)
{
    struct completion *completion = supervisor_background_task(children->supervisor);
    struct diag diag;

    if (!service_publish_ca(children->supervisor->state, &diag))
        supervisor_report(children->supervisor, "error", "%s", diag.text);
    children->signer.pid = candidate->pid;
    children->signer_fault.text[0] = '\0';
    child_note_confinement(&children->signer, candidate->report);
    proxy_link_send(&children->supervisor->link, completion,
                    &(struct proxy_request){.json = json_pack("{ss}", "op", "signer"),
                                            .fds = candidate->worker_ends,
                                            .fd_count = worker_count(children),
                                            .answered = on_handed_over,
                                            .context = children});
    completion_release(completion);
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
    message_channel_free(done.channel);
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
    children_stop_if_alone(children);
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
    candidate->channel = message_channel_new(supervisor->loop, pair[0], &handler, children);
    return;
failed:
    diag_errno(&diag, "cannot start the signer");
    reject_candidate(children, diag.text);
}

void children_await_signer(struct children *children, struct completion *completion)
{
    struct candidate *candidate = &children->candidate;

    candidate->waiting = xreallocarray(candidate->waiting, candidate->waiting_count + 1,
                                       sizeof(struct completion *));
    candidate->waiting[candidate->waiting_count++] = completion_hold(completion);
    start_signer(children);
}

bool children_ca_has_changed(const struct children *children)
{
    return stamp_ca(children->supervisor->state) != children->ca_stamp;
}

void children_follow_ca(struct children *children, struct completion *completion)
{
    if (children_ca_has_changed(children) || *children->signer_fault.text)
        children_await_signer(children, completion);
}

void children_on_signer_due(struct timer *timer)
{
    struct children *children = CONTAINER_OF(timer, struct children, signer.restart);

    children->signer.restarts++;
    start_signer(children);
}

void children_abandon_candidate(struct children *children)
{
    if (children->candidate.channel)
        on_candidate_done(children);
}
