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
#include "log/append.h"

/* A daemon may start or stop between any two steps. */
enum { ATTEMPTS = 5 };

enum delivery { DELIVERED, FAILED, TRY_AGAIN };

struct change {
    const struct state *state;
    const char *sandbox, *summary;
    bool spec_only;
};

int change_begin(const struct state *state, struct diag *diag)
{
    return change_lock(state, change_lock_open(state, diag), 0, 0, true, diag);
}

/* Byte 0 stands for the set of sandboxes, and each sandbox has two bytes at a place that its name
 * hashes to. */
int change_begin_in(const struct state *state, const char *sandbox, enum change_scope scope,
                    struct diag *diag)
{
    struct diag trouble;

    if (scope == CHANGE_POLICY && !rule_clock_follow(state, CLOCK_OF_EDITOR, &trouble))
        warning("the clock was set back, and some rules may now last longer: %s", trouble.text);

    int fd = change_lock_open(state, diag);
    uint64_t hash = 0;

    for (const char *at = sandbox; *at; at++)
        hash = (hash * 131 + (uint8_t)*at) % 1000000007;

    off_t place = (off_t)(2 * hash + 1);

    if (scope != CHANGE_EXISTENCE)
        return change_lock(state, fd, place + (scope == CHANGE_POLICY), 1, true, diag);
    /* Byte 0 comes last, so that nobody holds it while waiting for a long edit. */
    return change_lock(state, change_lock(state, fd, place, 2, true, diag), 0, 1, true, diag);
}

static json_t *request_for(const struct change *change)
{
    return json_pack("{ss ss* so sb}", "op", "reload", "sandbox", change->sandbox, "summary",
                     message_string(change->summary), "spec_only", change->spec_only);
}

/* The daemon's lock shows that none is still finishing requests under the old rules. */
static enum delivery log_alone(const struct change *change, struct diag *diag)
{
    int lock = control_claim(change->state, NULL, diag);

    if (lock < 0)
        return errno == EADDRINUSE ? TRY_AGAIN : FAILED;

    char *user = control_user_name(geteuid()), *absence = daemon_absence(change->state);
    struct record record = {.event = EVENT_CHANGE,
                            .sandbox = slice_of(change->sandbox),
                            .user = slice_of(user),
                            .detail = slice_of(change->summary)};
    bool logged = log_append(change->state, &record, diag);

    if (logged)
        notice("%s; the change applies when one starts", absence);
    else
        diag_prefix(diag, "the change was saved, but not logged");
    free(absence);
    free(user);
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
    return publish(&(struct change){state, sandbox, summary, false}, diag);
}

bool change_publish_spec(const struct state *state, const char *sandbox, const char *summary,
                         struct diag *diag)
{
    return publish(&(struct change){state, sandbox, summary, true}, diag);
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
    json_t *request = json_pack("{ss ss ss% so}", "op", "enforce", "sandbox", sandbox, "policy",
                                policy.data, policy.length, "summary", message_string(marked));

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
