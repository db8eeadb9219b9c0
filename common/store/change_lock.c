#include "common/store/change_lock.h"

#include <errno.h>
#include <fcntl.h>

#include "common/store/file.h"

#define LOCK_FILE "change.lock"

int change_lock_open(const struct state *state, struct diag *diag)
{
    return state_open_file(state, LOCK_FILE, O_RDWR | O_CREAT, diag);
}

int change_lock(const struct state *state, int fd, off_t start, off_t length, bool wait,
                struct diag *diag)
{
    struct flock range = {.l_type = F_WRLCK, .l_start = start, .l_len = length};

    while (fd >= 0 && fcntl(fd, wait ? F_OFD_SETLKW : F_OFD_SETLK, &range) != 0) {
        if (errno != EINTR) {
            diag_errno(diag, "cannot lock %s/" LOCK_FILE, state->path);
            file_close(fd);
            return -1;
        }
    }
    return fd;
}

off_t change_lock_place(const char *sandbox)
{
    uint64_t hash = 0;

    for (const char *at = sandbox; *at; at++)
        hash = (hash * 131 + (uint8_t)*at) % 1000000007;
    return (off_t)(2 * hash + 1);
}
