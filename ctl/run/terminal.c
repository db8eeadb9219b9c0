/* An interactive command gets every key as it is typed, and the inner terminal does the echoing,
 * editing and signalling. One that shares the terminal, as in `run ... | less`, must leave it as it
 * is: so the inner one is set to EXTPROC, which leaves that work to the caller's, and only the
 * modes that the command asks for, say to read a password, are copied out. */
#include "ctl/run/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/store/file.h"

enum { KEYBOARD, SCREEN, MASTER };
enum { CHUNK_SIZE = 4096, REST_MS = 50 };
/* More than the kernel holds for a terminal, yet an end if the command goes on printing. */
enum { FLUSH_CHUNKS_MAX = 256 };

/* A description of its own where that is possible, so that no other process finds it non-blocking.
 */
static int reopen(int fd)
{
    int own = tcgetsid(fd) == getsid(0) ? open("/dev/tty", O_RDWR | O_NONBLOCK | O_CLOEXEC) : -1;

    return own >= 0 ? own : fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

void terminal_open(struct terminal *t)
{
    int screen = isatty(STDOUT_FILENO)   ? STDOUT_FILENO
                 : isatty(STDERR_FILENO) ? STDERR_FILENO
                                         : STDIN_FILENO;
    int keyboard = isatty(STDIN_FILENO) ? STDIN_FILENO : screen;

    *t = (struct terminal){.keyboard = -1, .screen = -1, .master = -1, .slave = -1};
    t->filter.under_tmux = getenv("TMUX") != NULL;
    if (tcgetattr(keyboard, &t->original) != 0)
        return;
    t->applied = t->original;
    t->interactive = keyboard == STDIN_FILENO && screen == STDOUT_FILENO;
    t->screen = reopen(screen);
    /* With its input from elsewhere, a command can still ask questions on /dev/tty. */
    if (keyboard == STDIN_FILENO || tcgetsid(keyboard) == getsid(0))
        t->keyboard = reopen(keyboard);
}

bool terminal_is_present(const struct terminal *t)
{
    return t->screen >= 0;
}

void terminal_resize(const struct terminal *t)
{
    struct winsize size;

    if (ioctl(t->screen, TIOCGWINSZ, &size) == 0)
        ioctl(t->master, TIOCSWINSZ, &size);
}

bool terminal_make_inner(struct terminal *t, uid_t owner, struct diag *diag)
{
    struct termios modes = t->original;
    int on = 1;

    if (!t->interactive)
        modes.c_lflag |= EXTPROC;
    t->master = open("/dev/pts/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (t->master >= 0 && unlockpt(t->master) == 0)
        t->slave = ioctl(t->master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    /* In packet mode a change of modes under EXTPROC wakes the reader of the master. */
    if (t->slave < 0 || (fchown(t->slave, owner, (gid_t)-1) != 0 && errno != EROFS) ||
        tcsetattr(t->slave, TCSANOW, &modes) != 0 || ioctl(t->master, TIOCPKT, &on) != 0 ||
        ioctl(t->slave, TIOCSCTTY, 0) != 0)
        return diag_errno(diag, "cannot make a terminal in the jail");
    terminal_resize(t);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (isatty(fd) && dup2(t->slave, fd) < 0)
            return diag_errno(diag, "cannot pass on the terminal");
    return true;
}

void terminal_connect(struct terminal *t, int master, int slave)
{
    t->master = master;
    t->slave = slave;
    terminal_resize(t);
}

static bool in_background(const struct terminal *t)
{
    pid_t foreground = tcgetpgrp(t->keyboard);

    return foreground > 0 && foreground != getpgrp();
}

static bool same_modes(const struct termios *a, const struct termios *b)
{
    return a->c_iflag == b->c_iflag && a->c_oflag == b->c_oflag && a->c_lflag == b->c_lflag &&
           memcmp(a->c_cc, b->c_cc, sizeof a->c_cc) == 0;
}

static void follow_inner_modes(struct terminal *t)
{
    struct termios wanted;

    if (tcgetattr(t->master, &wanted) != 0)
        return;
    if (!(wanted.c_lflag & EXTPROC))
        cfmakeraw(&wanted);
    wanted.c_lflag &= ~(tcflag_t)EXTPROC;
    if (same_modes(&wanted, &t->applied))
        return;
    if (!t->changed)
        tcgetattr(t->keyboard, &t->original);
    t->applied = t->original; /* the speed and framing of a serial line are not the command's */
    t->applied.c_iflag = wanted.c_iflag;
    t->applied.c_oflag = wanted.c_oflag;
    t->applied.c_lflag = wanted.c_lflag;
    memcpy(t->applied.c_cc, wanted.c_cc, sizeof wanted.c_cc);
    tcsetattr(t->keyboard, TCSANOW, &t->applied);
    t->changed = true;
}

int terminal_prepare(struct terminal *t, struct pollfd fds[TERMINAL_POLL_COUNT])
{
    bool typed = buffer_length(&t->typed), printed = buffer_length(&t->printed);

    /* No signal tells a job that it has been brought to the foreground. */
    if (t->keyboard >= 0 && in_background(t))
        t->resting = true;
    else if (t->keyboard >= 0)
        follow_inner_modes(t);
    fds[KEYBOARD] = (struct pollfd){t->keyboard, typed || t->resting ? 0 : POLLIN, 0};
    fds[SCREEN] = (struct pollfd){t->screen, printed ? POLLOUT : 0, 0};
    fds[MASTER] =
        (struct pollfd){t->master, (short)((typed ? POLLOUT : 0) | (printed ? 0 : POLLIN)), 0};
    return t->resting ? REST_MS : -1;
}

static bool input_is_for_command(const struct terminal *t)
{
    struct pollfd unread = {t->slave, POLLIN, 0};
    struct termios modes;

    if (in_background(t) || tcgetattr(t->keyboard, &modes) != 0)
        return false;
    if (!(modes.c_lflag & ICANON))
        return t->changed || t->interactive; /* else a pager has taken the keyboard */
    /* EXTPROC keeps no boundaries between lines, so they are passed one at a time. */
    return poll(&unread, 1, 0) == 0;
}

static void read_keyboard(struct terminal *t)
{
    ssize_t size;

    t->resting = !input_is_for_command(t);
    if (t->resting)
        return;
    size = read(t->keyboard, buffer_reserve(&t->typed, CHUNK_SIZE), CHUNK_SIZE);
    if (size > 0)
        buffer_commit(&t->typed, (size_t)size);
    else if (size == 0 && (t->applied.c_lflag & ICANON))
        buffer_append_byte(&t->typed, (char)t->applied.c_cc[VEOF]);
    else if (size < 0 && errno != EAGAIN)
        t->resting = true;
}

static void show(struct terminal *t, char byte)
{
    if (t->clipboard)
        buffer_append_byte(&t->printed, byte);
    else
        clipboard_filter_feed(&t->filter, (struct slice){&byte, 1}, &t->printed);
}

static bool read_master(struct terminal *t)
{
    char packet[1 + CHUNK_SIZE]; /* a status byte, then any data */
    ssize_t size = read(t->master, packet, sizeof packet);
    bool adds_returns = (t->applied.c_oflag & OPOST) && (t->applied.c_oflag & ONLCR);
    size_t start = buffer_length(&t->printed);

    for (ssize_t i = 1; i < size; i++)
        if (!(adds_returns && packet[i] == '\r' && i + 1 < size && packet[i + 1] == '\n'))
            show(t, packet[i]);
    terminal_alert_follow(&t->alert, &t->printed, start);
    if (size > 1) {
        t->mid_line = packet[size - 1] != '\n';
        buffer_append(&t->recent, (struct slice){packet + 1, (size_t)size - 1});
    }
    if (buffer_length(&t->recent) > CHUNK_SIZE)
        buffer_consume(&t->recent, buffer_length(&t->recent) - CHUNK_SIZE);
    return size > 0;
}

/* What cannot be written at all is dropped. */
static void write_some(int fd, struct buffer *pending)
{
    struct slice bytes = buffer_slice(pending);
    ssize_t size = bytes.length ? write(fd, bytes.data, bytes.length) : 0;

    if (size >= 0)
        buffer_consume(pending, (size_t)size);
    else if (errno != EAGAIN && errno != EINTR)
        buffer_clear(pending);
}

bool terminal_relay(struct terminal *t, const struct pollfd fds[TERMINAL_POLL_COUNT])
{
    if ((fds[KEYBOARD].revents | fds[SCREEN].revents | fds[MASTER].revents) & (POLLHUP | POLLERR)) {
        terminal_close(t);
        return false;
    }
    t->resting = false;
    if (fds[KEYBOARD].revents & POLLIN)
        read_keyboard(t);
    /* The modes first: a prompt for a password must not show while echo is still on. */
    if ((fds[MASTER].revents & POLLIN) && read_master(t) && t->keyboard >= 0 && !in_background(t))
        follow_inner_modes(t);
    write_some(t->master, &t->typed);
    write_some(t->screen, &t->printed);
    return true;
}

static void flush_output(struct terminal *t)
{
    struct pollfd screen = {t->screen, POLLOUT, 0};
    int chunks = 0;

    while (chunks < FLUSH_CHUNKS_MAX && read_master(t))
        chunks++;
    terminal_alert_end(&t->alert, &t->printed);
    while (buffer_length(&t->printed) && poll(&screen, 1, -1) > 0)
        write_some(t->screen, &t->printed);
}

static void restore_modes(struct terminal *t)
{
    if (t->changed && !in_background(t))
        tcsetattr(t->keyboard, TCSANOW, &t->original);
    t->applied = t->original;
    t->changed = false;
}

void terminal_release(struct terminal *t)
{
    if (t->master < 0)
        return;
    flush_output(t);
    restore_modes(t);
}

void terminal_close(struct terminal *t)
{
    int *fds[] = {&t->keyboard, &t->screen, &t->master, &t->slave};

    restore_modes(t);
    for (size_t i = 0; i < COUNT_OF(fds); i++) {
        file_close(*fds[i]);
        *fds[i] = -1;
    }
    t->resting = false;
    buffer_free(&t->typed);
    buffer_free(&t->printed);
}
