#include "proxy/supervisor/spawn.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/store/file.h"

static bool is_kept(int fd, const int *kept, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (kept[i] == fd)
            return true;
    return false;
}

static void close_others(const int *kept, size_t count)
{
    int highest = STDERR_FILENO;

    for (size_t i = 0; i < count; i++)
        highest = kept[i] > highest ? kept[i] : highest;
    for (int fd = STDERR_FILENO + 1; fd < highest; fd++)
        if (!is_kept(fd, kept, count))
            close(fd);
    closefrom(highest + 1);
}

pid_t spawn_child(const char *name, const int *kept, size_t count)
{
    pid_t parent = getpid(), child = fork();

    if (child != 0)
        return child;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) != 0 || getppid() != parent)
        _exit(EXIT_FAILURE);
    prctl(PR_SET_NAME, name, 0, 0, 0);
    close_others(kept, count);
    /* Standard output may be the audit log. */
    close(STDIN_FILENO);
    if (open("/dev/null", O_RDWR) != STDIN_FILENO || dup2(STDIN_FILENO, STDOUT_FILENO) < 0)
        _exit(EXIT_FAILURE);
    return 0;
}

bool spawn_socket_pairs(int *near, int *far, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        int pair[2];

        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0) {
            spawn_close_all(near, i);
            spawn_close_all(far, i);
            return false;
        }
        near[i] = pair[0];
        far[i] = pair[1];
    }
    return true;
}

void spawn_close_all(const int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++)
        file_close(fds[i]);
}
