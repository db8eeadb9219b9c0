#include "ctl/system/subprocess.h"

#include <errno.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/store/file.h"

enum { STREAM_COUNT = 3, OUTPUT_MAX = 64 * 1024 * 1024 };

/* Files in memory and not pipes, so that neither side can wait for the other. */
static bool open_streams(int streams[STREAM_COUNT], struct slice input)
{
    for (int i = 0; i < STREAM_COUNT; i++)
        if ((streams[i] = memfd_create("stream", MFD_CLOEXEC)) < 0)
            return false;
    return file_write_fd(streams[STDIN_FILENO], input) &&
           lseek(streams[STDIN_FILENO], 0, SEEK_SET) == 0;
}

static bool spawn_and_wait(const struct program *program, const int streams[STREAM_COUNT],
                           int *status)
{
    posix_spawn_file_actions_t actions;
    pid_t child;

    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < STREAM_COUNT; i++)
        posix_spawn_file_actions_adddup2(&actions, streams[i], i);
    if (program->directory)
        posix_spawn_file_actions_addchdir_np(&actions, program->directory);

    int error = posix_spawnp(&child, program->path, &actions, NULL, (char *const *)program->argv,
                             program->variables ? (char *const *)program->variables : environ);

    posix_spawn_file_actions_destroy(&actions);
    errno = error;
    return error == 0 && TEMP_FAILURE_RETRY(waitpid(child, status, 0)) == child;
}

static bool collect(int fd, const char *name, struct buffer *out, struct diag *diag)
{
    lseek(fd, 0, SEEK_SET);
    return !out || file_read_fd(fd, name, OUTPUT_MAX, out, diag);
}

int program_run(const struct program *program, struct diag *diag)
{
    int streams[STREAM_COUNT] = {-1, -1, -1}, status = 0, result = -1;

    if (!open_streams(streams, program->input) || !spawn_and_wait(program, streams, &status))
        diag_errno(diag, "cannot run %s", program->path);
    else if (collect(streams[STDOUT_FILENO], program->argv[0], program->output, diag) &&
             collect(streams[STDERR_FILENO], program->argv[0], program->errors, diag))
        result = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);

    for (int i = 0; i < STREAM_COUNT; i++)
        file_close(streams[i]);
    return result;
}
