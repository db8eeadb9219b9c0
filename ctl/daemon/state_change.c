#include "ctl/daemon/state_change.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/control/message.h"
#include "common/control/socket.h"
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
    return state_lock(state, "change.lock", true, diag);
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
