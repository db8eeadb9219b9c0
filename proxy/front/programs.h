/* Has the jail of a run name the program behind each new connection, before anything is read from
 * it. common/control/program_query.h has the messages. */
#pragma once

#include "proxy/core/worker.h"

/* Takes over `fd`, which `listener` has accepted, and returns true, if that is a run's and its jail
 * can be asked now. */
bool programs_ask(const struct worker *worker, const struct listener *listener, int fd,
                  const struct endpoint *peer);

/* Starts the client of one answer, if one waits. False once the jail has ended. */
bool programs_take_answer(struct worker *worker, const struct listener *listener);
