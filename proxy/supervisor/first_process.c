#include "proxy/supervisor/first_process.h"

#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "proxy/supervisor/system_service.h"

enum { NEWS_MAX = 256 };

/* What a terminal sends, it has sent to the whole group. */
static void pass_signals(int signals, int relay)
{
    struct signalfd_siginfo signal;

    while (read(signals, &signal, sizeof(signal)) == sizeof(signal))
        if (relay >= 0 && signal.ssi_signo != SIGCHLD && signal.ssi_code != SI_KERNEL)
            send(relay, &(uint8_t){(uint8_t)signal.ssi_signo}, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* False once there is no daemon at the other end. */
static bool pass_news(int relay, bool *succeeded)
{
    char news[NEWS_MAX + 1] = "";
    ssize_t size = recv(relay, news, NEWS_MAX, MSG_DONTWAIT);

    if (strcmp(news, SERVICE_SUCCESS) == 0)
        *succeeded = true;
    else if (size > 0)
        service_notify(news);
    return size != 0; /* an error, as for a signal that was never read, comes only once */
}

/* Returns `proxy`, or 0 if it has ended. */
static pid_t reap(pid_t proxy)
{
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid != proxy)
            continue;
        if (status != 0)
            fprintf(stderr, "egressd: the old proxy process %d failed, or was killed\n", pid);
        proxy = 0;
    }
    return proxy;
}

bool first_process_wait(int signals, int relay, pid_t proxy, int64_t patience_ms)
{
    int64_t deadline_ms = clock_steady_ms() + patience_ms;
    bool succeeded = relay < 0;

    while ((proxy = reap(proxy)) || relay >= 0) {
        struct pollfd fds[] = {{.fd = signals, .events = POLLIN}, {.fd = relay, .events = POLLIN}};
        int64_t left_ms = proxy ? deadline_ms - clock_steady_ms() : 0;

        if (proxy && left_ms <= 0)
            kill(proxy, SIGKILL);
        poll(fds, 2, left_ms <= 0 ? -1 : left_ms < INT_MAX ? (int)left_ms : INT_MAX);
        pass_signals(signals, relay);
        if (fds[1].revents && !pass_news(relay, &succeeded)) {
            close(relay);
            break;
        }
    }
    return succeeded;
}
