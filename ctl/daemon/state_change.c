#include "ctl/daemon/state_change.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/control/message.h"
#include "common/control/socket.h"
#include "common/store/change_lock.h"
#include "common/store/rule_clock.h"
#include "ctl/cli/output.h"
#include "ctl/daemon/client.h"
#include "ctl/daemon/offline_log.h"

/* A daemon may start or stop between any two steps. */
enum { ATTEMPTS = 5 };

enum delivery { DELIVERED, FAILED, TRY_AGAIN };

static const char *note;

void change_set_note(const char *text)
{
    note = text;
}

int change_begin(const struct state *state, struct diag *diag)
{
    return change_lock(state, change_lock_open(state, diag), 0, 0, true, diag);
}

int change_begin_in(const struct state *state, const char *sandbox, enum change_scope scope,
                    struct diag *diag)
{
    struct diag trouble;

    if (scope == CHANGE_POLICY && !rule_clock_follow(state, CLOCK_OF_EDITOR, &trouble))
        warning("the clock was set back, and some rules may now last longer: %s", trouble.text);

    int fd = change_lock_open(state, diag);
    off_t place = change_lock_place(sandbox);

    if (scope != CHANGE_EXISTENCE)
        return change_lock(state, fd, place + (scope == CHANGE_POLICY), 1, true, diag);
    /* Byte 0 comes last, so that nobody holds it while waiting for a long edit. */
    return change_lock(state, change_lock(state, fd, place, 2, true, diag), 0, 1, true, diag);
}

static json_t *request_for(const struct change *change)
{
    return json_pack("{ss ss* so so sb sb ss%}", "op", "reload", "sandbox", change->sandbox,
                     "summary", message_string(change->summary), "note",
                     message_string(note ? note : ""), "spec_only", change->spec_only,
                     "edits_policy", change->edits_policy, "found",
                     change->found.length ? change->found.data : "", change->found.length);
}

/* The daemon's lock shows that none is still finishing requests under the old rules. */
static enum delivery log_alone(const struct change *change, struct diag *diag)
{
    int lock = control_claim(change->state, NULL, diag);

    if (lock < 0)
        return errno == EADDRINUSE ? TRY_AGAIN : FAILED;

    char *absence = daemon_absence(change->state);
    bool logged = change_log_offline(change, note, diag);

    if (logged)
        notice("%s; the change applies when one starts", absence);
    else
        diag_prefix(diag, "the change was saved, but not logged");
    free(absence);
    close(lock);
    return logged ? DELIVERED : FAILED;
}

static bool publish(const struct change *change, struct diag *diag)
{
    enum delivery delivery = TRY_AGAIN;

    for (int attempt = 0; attempt < ATTEMPTS && delivery == TRY_AGAIN; attempt++) {
        json_t *reply = daemon_ask(change->state, request_for(change), diag);

        delivery = reply ? DELIVERED : errno == ENOENT ? log_alone(change, diag) : FAILED;
        json_decref(reply);
    }
    return delivery == DELIVERED;
}

bool change_publish(const struct state *state, const char *sandbox, const char *summary,
                    struct diag *diag)
{
    return publish(&(struct change){.state = state, .sandbox = sandbox, .summary = summary}, diag);
}

bool change_publish_policy(const struct state *state, const char *sandbox, const char *summary,
                           struct slice found, struct diag *diag)
{
    return publish(&(struct change){.state = state,
                                    .sandbox = sandbox,
                                    .summary = summary,
                                    .edits_policy = true,
                                    .found = found},
                   diag);
}

bool change_publish_spec(const struct state *state, const char *sandbox, const char *summary,
                         struct diag *diag)
{
    return publish(
        &(struct change){.state = state, .sandbox = sandbox, .summary = summary, .spec_only = true},
        diag);
}

static bool tell_daemon(const struct state *state, json_t *request)
{
    json_t *reply = daemon_ask(state, request, NULL);
    bool done = reply != NULL;

    json_decref(reply);
    return done;
}

bool change_pause(const struct state *state, const char *sandbox, bool paused, const char *summary)
{
    return tell_daemon(state, json_pack("{ss ss sb ss}", "op", "pause", "sandbox", sandbox,
                                        "paused", paused, "summary", summary));
}

bool change_enforce(const struct state *state, const char *sandbox, struct slice policy,
                    const char *summary)
{
    char *marked = xasprintf("%s (not stored)", summary);
    json_t *request =
        json_pack("{ss sb so ss ss% so}", "op", "enforce", "edits_policy", true, "note",
                  message_string(note ? note : ""), "sandbox", sandbox, "policy", policy.data,
                  policy.length, "summary", message_string(marked));

    free(marked);
    return tell_daemon(state, request);
}

void change_explain_unsaved(struct diag *diag)
{
    struct diag cause = *diag;

    diag_set(diag,
             "the change is in force, but only until the daemon stops, because it could not be "
             "stored: %s. Mend that, and run the command again",
             cause.text);
}

json_t *change_unsaved(const struct state *state, const char *sandbox)
{
    return daemon_ask(state, json_pack("{ss ss}", "op", "unsaved", "sandbox", sandbox), NULL);
}
