/* The relay between the caller's terminal and the jail's own. The command never holds the caller's,
 * so it cannot type into it, read from it in the background, or keep it. */
#pragma once

#include <poll.h>
#include <sys/types.h>
#include <termios.h>

#include "common/buffer.h"
#include "common/diag.h"
#include "ctl/run/clipboard_filter.h"
#include "ctl/run/terminal_alert.h"

enum { TERMINAL_POLL_COUNT = 3 };

/* Descriptors are -1 where there is none, or it has ended. */
struct terminal {
    int keyboard, screen; /* the caller's */
    int master, slave;    /* the jail's */
    struct termios original, applied;
    struct clipboard_filter filter;
    struct terminal_alert alert;
    bool clipboard;   /* the command may use it, so nothing is filtered */
    bool interactive; /* both standard input and standard output are the terminal */
    bool changed;     /* `applied` is in force, and `original` is to be restored */
    bool resting;     /* what is being typed is not the command's, for now */
    bool mid_line;    /* the last that the command printed was not the end of a line */
    struct buffer typed, printed;
    struct buffer recent; /* the last that the command printed, for the caller to read and free */
};

/* Finds the terminal among the standard streams. Without one, the other calls do nothing. */
void terminal_open(struct terminal *terminal);
bool terminal_is_present(const struct terminal *terminal);

/* In the jail, as the leader of a session: makes a terminal like the caller's, and puts it in the
 * place of each standard stream that was one. Sets `master` and `slave`. */
bool terminal_make_inner(struct terminal *terminal, uid_t owner, struct diag *diag);

/* Outside: takes over the two ends of that terminal. */
void terminal_connect(struct terminal *terminal, int master, int slave);

/* Fills in what to wait for, and returns the timeout for poll(). */
int terminal_prepare(struct terminal *terminal, struct pollfd fds[TERMINAL_POLL_COUNT]);
/* Moves what poll() found ready. Returns false, once, if the caller's terminal has gone. */
bool terminal_relay(struct terminal *terminal, const struct pollfd fds[TERMINAL_POLL_COUNT]);

void terminal_resize(const struct terminal *terminal);

/* Shows the output that is left and gives the terminal back, until the next terminal_prepare(). */
void terminal_release(struct terminal *terminal);
void terminal_close(struct terminal *terminal);
