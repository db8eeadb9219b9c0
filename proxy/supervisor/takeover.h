/* The new daemon's side of `egressctl restart`. proxy/supervisor/handover.h gives the messages. */
#pragma once

#include "proxy/supervisor/async_completion.h"
#include "proxy/supervisor/handover.h"

/* Says hello, and receives all that the running daemon has. NULL on failure. */
struct takeover *takeover_new(int predecessor, struct diag *diag);
/* Closes what has not been taken. Harmless on NULL. */
void takeover_free(struct takeover *takeover);

/* The descriptor becomes the caller's. -1 if there is none, or `takeover` is NULL. */
int takeover_fd(struct takeover *takeover, enum handover_fd which);

/* Before any port is opened: the listeners, and the metrics port if the settings still name it. */
void takeover_sockets(struct supervisor *supervisor);
/* Before the first reload: the old proxy processes, and the sandboxes. */
void takeover_sandboxes(struct supervisor *supervisor, struct completion *vital,
                        struct completion *others);
/* Once this daemon could serve. If it returns true, the other has let go and this one serves. */
bool takeover_commit(struct supervisor *supervisor, struct diag *diag);
