/* Finds out where a daemon could listen, by trying. */
#pragma once

#include "common/store/sandbox.h"

/* False if no interface has the address, and for IPv6 where that is turned off. */
bool port_can_be_at(const struct address *address);

/* A port that no sandbox has and nothing listens on, by TCP or UDP, at any address. It lies below
 * those that the kernel hands out, so that it is still free after a reboot. Returns 0 on failure.
 * The caller holds the lock of change_begin(), or one of CHANGE_EXISTENCE. */
uint16_t port_pick(const struct state *state, struct diag *diag);

/* A firewall that outlives its sandbox still leads to that sandbox's ports, and would give its
 * subject the rules of whichever got them next. port_pick() passes over ports that are held. */
bool ports_hold(const struct state *state, const struct sandbox_spec *spec, struct diag *diag);
void ports_let_go(const struct state *state, const char *sandbox);
