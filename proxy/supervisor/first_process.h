/* What is left of a daemon once it has handed over. It waits for its own proxy process.
 *
 * The very first daemon then stays, since a shell, a service manager or a container takes its end
 * for the end of egressd. It holds nothing but a socket to whichever daemon serves. Signals go that
 * way, a byte each, and the news of service_notify() comes back. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Returns when `proxy` has ended, and kills it after `patience_ms`. With a `relay`, which it takes
 * over, it returns when the last daemon has ended, and tells whether that was a success. `signals`
 * is the supervisor's signalfd. */
bool first_process_wait(int signals, int relay, pid_t proxy, int64_t patience_ms);
