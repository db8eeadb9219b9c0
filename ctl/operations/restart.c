/* `egressctl restart`. proxy/supervisor/handover.h tells what the daemons do. */
#include <errno.h>
#include <stdlib.h>

#include "common/control/message.h"
#include "common/control/socket.h"
#include "common/store/file.h"
#include "ctl/cli/output.h"
#include "ctl/daemon/client.h"
#include "ctl/operations/commands.h"

/* Not by daemon_ask(), which might ask twice. */
static bool restart(const struct state *state, struct diag *diag)
{
    int connection = control_connect(state, diag);

    if (connection < 0 && errno == ENOENT) {
        char *absence = daemon_absence(state);

        diag_refuse(diag, ERROR_NO_DAEMON, "%s; start one with: egressd", absence);
        free(absence);
    }
    if (connection < 0)
        return false;

    json_t *reply = daemon_call(connection, json_pack("{ss}", "op", "restart"), NULL, 0, diag);
    bool done = reply != NULL;

    if (!done && strstr(diag->text, "knows no request"))
        diag_set(diag,
                 "the running daemon is too old to hand over; stop and start egressd, this once");
    json_decref(reply);
    file_close(connection);
    return done;
}

int operations_command_restart(struct invocation *invocation)
{
    struct diag diag;
    json_t *status = restart(&invocation->state, &diag)
                         ? daemon_ask(&invocation->state, json_pack("{ss}", "op", "status"), &diag)
                         : NULL;

    if (!status)
        return fail_with(EXIT_REFUSED, &diag);
    if (invocation->json)
        print_json(json_pack("{ss sO sO sO}", "result", "restarted", "version",
                             json_object_get(status, "version"), "pid",
                             json_object_get(status, "pid"), "draining",
                             json_object_get(status, "draining")));
    else
        printf("Restarted: egressd %s serves, and the old daemon finishes its open flows.\n",
               message_text(status, "version"));
    json_decref(status);
    return EXIT_DONE;
}
