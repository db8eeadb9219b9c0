#include "ctl/netfilter.h"

#include <errno.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/file.h"

#define SYSTEM_PATH "/usr/local/sbin:/usr/sbin:/sbin:/usr/bin:/bin"

enum { STREAM_COUNT = 3, OUTPUT_MAX = 64 << 20 };

static char *find_in(struct slice folders, const char *name)
{
    while (folders.length) {
        struct slice folder = slice_split(&folders, ':');
        char *path = xasprintf("%.*s/%s", SLICE_ARGS(folder), name);

        if (folder.length && path[0] == '/' && access(path, X_OK) == 0)
            return path;
        free(path);
    }
    return NULL;
}

char *netfilter_find(const char *name)
{
    char *path = find_in(slice_of(getenv("PATH")), name);

    return path ? path : find_in(SLICE(SYSTEM_PATH), name);
}

/* Files in memory: unlike pipes, they never fill up while nobody reads. */
static bool open_streams(int streams[STREAM_COUNT], struct slice input)
{
    for (int i = 0; i < STREAM_COUNT; i++)
        if ((streams[i] = memfd_create("netfilter", MFD_CLOEXEC)) < 0)
            return false;
    return file_write_fd(streams[STDIN_FILENO], input) &&
           lseek(streams[STDIN_FILENO], 0, SEEK_SET) == 0;
}

static bool spawn_and_wait(const char *path, const struct netfilter_call *call,
                           const int streams[STREAM_COUNT], int *status)
{
    const char *variables[] = {"PATH=" SYSTEM_PATH, "LC_ALL=C",
                               call->private_network ? "XTABLES_LOCKFILE=/proc/self/fd/0" : NULL,
                               NULL};
    posix_spawn_file_actions_t actions;
    pid_t child;
    int error;

    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < STREAM_COUNT; i++)
        posix_spawn_file_actions_adddup2(&actions, streams[i], i);
    error = posix_spawn(&child, path, &actions, NULL, (char *const *)call->argv,
                        (char *const *)variables);
    posix_spawn_file_actions_destroy(&actions);
    errno = error;
    return error == 0 && TEMP_FAILURE_RETRY(waitpid(child, status, 0)) == child;
}

static bool read_stream(int fd, const char *tool, struct buffer *out, struct diag *diag)
{
    lseek(fd, 0, SEEK_SET);
    return file_read_fd(fd, tool, OUTPUT_MAX, out, diag);
}

static void explain_failure(int errors, const char *tool, struct diag *diag)
{
    struct buffer said = {0};
    struct slice words;

    read_stream(errors, tool, &said, NULL);
    words = slice_trim(buffer_slice(&said));
    diag_set(diag, "%s failed%s%.*s", tool, words.length ? ": " : "", SLICE_ARGS(words));
    buffer_free(&said);
}

bool netfilter_run(const struct netfilter_call *call, struct diag *diag)
{
    const char *tool = call->argv[0];
    char *path = netfilter_find(tool);
    int streams[STREAM_COUNT] = {-1, -1, -1}, status;
    bool ok = false;

    if (!path) {
        diag_set(diag, "%s is not installed", tool);
        errno = ENOENT;
        return false;
    }
    if (!open_streams(streams, call->input) || !spawn_and_wait(path, call, streams, &status))
        diag_errno(diag, "cannot run %s", path);
    else if (status != 0)
        explain_failure(streams[STDERR_FILENO], tool, diag);
    else
        ok = !call->output || read_stream(streams[STDOUT_FILENO], tool, call->output, diag);
    for (int i = 0; i < STREAM_COUNT && streams[i] >= 0; i++)
        close(streams[i]);
    free(path);
    errno = ok ? 0 : EIO;
    return ok;
}
