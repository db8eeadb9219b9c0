/* What `egressctl run`, outside, and the jail's first process, inside, say to each other. */
#pragma once

#include "common/control/message.h"

/* From inside:
 *   failed     The jail could not be built, because of "error".
 *   network    Carries the "listeners", by kind, and says whether traffic is "redirected".
 *   ready      All is in place. It carries the two ends of the terminal, if there is one.
 *   stopped    The command has been suspended.
 *   timed-out  The command's time is over.
 *   ended      No other process is left, and this one will exit with this "status".
 * From outside:
 *   start      The daemon serves the listeners: set these further "variables", and run the command.
 *   end        Act as if the command's time were over.
 *   signal     Send the signal of this "number" to the command, or to its whole "group". */

/* Drops the reference. */
bool jail_channel_send(int channel, json_t *json, const int *fds, size_t fd_count);

/* Waits for a message, which the caller frees. False if the other side has gone. */
bool jail_channel_receive(int channel, struct message *message);

bool jail_channel_says(const struct message *message, const char *op);
