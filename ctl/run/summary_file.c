#include "ctl/run/summary_file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/store/file.h"

/* Such as /dev/stdout, /dev/fd/3 or a named pipe. */
static bool is_stream(const char *path)
{
    struct stat status;

    return lstat(path, &status) == 0 && !S_ISREG(status.st_mode) &&
           (!S_ISLNK(status.st_mode) || slice_starts_with(slice_of(path), SLICE("/dev/")) ||
            slice_starts_with(slice_of(path), SLICE("/proc/")));
}

/* Whatever has the name is replaced. A file that is a mount point is overwritten instead. */
static bool replace(const struct summary_file *file, struct slice contents, struct diag *diag)
{
    struct open_how how = {.flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
                           .resolve = RESOLVE_NO_SYMLINKS};
    int folder = (int)syscall(SYS_openat2, AT_FDCWD, file->folder, &how, sizeof how), fd = -1;

    if (folder >= 0) {
        unlinkat(folder, file->name, 0);
        fd = openat(folder, file->name,
                    O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666);
    }

    bool ok = fd >= 0 && file_write_fd(fd, contents);

    if (ok && !contents.length)
        unlinkat(folder, file->name, 0);
    file_close(fd);
    file_close(folder);
    return ok || diag_errno(diag, "cannot write %s/%s", file->folder, file->name);
}

bool summary_file_open(struct summary_file *file, const char *path, struct diag *diag)
{
    bool is_stdout = strcmp(path, "-") == 0;

    if (is_stdout || is_stream(path)) {
        file->stream =
            is_stdout ? fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), "w") : fopen(path, "ae");
        return file->stream || diag_errno(diag, "cannot open %s", path);
    }

    const char *slash = strrchr(path, '/');
    char *folder = slash ? xasprintf("%.*s/", (int)(slash - path), path) : xstrdup(".");

    file->name = xstrdup(slash ? slash + 1 : path);
    file->folder = realpath(folder, NULL);
    if (!file->folder)
        diag_errno(diag, "cannot write %s", path);
    free(folder);
    return file->folder && replace(file, SLICE(""), diag);
}

bool summary_file_write(const struct summary_file *file, const struct run_summary *summary,
                        struct diag *diag)
{
    struct buffer text = {0};
    bool ok;

    if (!file->stream && !file->folder)
        return true;
    run_summary_format(summary, &text);
    ok = file->stream ? file_write_fd(fileno(file->stream), buffer_slice(&text)) ||
                            diag_errno(diag, "cannot write it")
                      : replace(file, buffer_slice(&text), diag);
    buffer_free(&text);
    return ok;
}

void summary_file_close(struct summary_file *file)
{
    if (file->stream)
        (void)fclose(file->stream);
    free(file->folder);
    free(file->name);
}
