#include "common/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/units.h"

enum { READ_SIZE = 16384 };

/* How much is left to read of a regular file; 0 for any other. */
static uint64_t size_left(int fd)
{
    struct stat status;
    off_t at = lseek(fd, 0, SEEK_CUR);

    return at >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > at
               ? (uint64_t)(status.st_size - at)
               : 0;
}

bool file_read_fd(int fd, const char *name, size_t limit, struct buffer *out, struct diag *diag)
{
    char shown[SIZE_TEXT_SIZE];

    for (size_t total = 0; total <= limit;) {
        /* Most files end within one read, and so need no look at their size. */
        uint64_t left = total == READ_SIZE ? size_left(fd) : 0;

        if (left > limit - total)
            break;

        size_t size = left ? (size_t)left : READ_SIZE;

        if (size > limit - total)
            size = limit - total + 1;

        /* With room for the read that finds the end. */
        ssize_t got = read(fd, buffer_reserve(out, size + (left ? READ_SIZE : 0)), size);

        if (got == 0)
            return true;
        if (got < 0 && errno != EINTR)
            return diag_errno(diag, "cannot read %s", name);
        if (got > 0) {
            buffer_commit(out, (size_t)got);
            total += (size_t)got;
        }
    }
    errno = EFBIG;
    return diag_set(diag, "%s is larger than the limit of %s", name, size_format(limit, shown));
}

bool file_read(int directory, const char *path, size_t limit, struct buffer *out, struct diag *diag)
{
    int fd = openat(directory, path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return diag_errno(diag, "cannot read %s", path);

    bool done = file_read_fd(fd, path, limit, out, diag);

    close(fd);
    return done;
}

const char *file_input_name(const char *path)
{
    return strcmp(path, "-") == 0 ? "standard input" : path;
}

bool file_read_input(const char *path, size_t limit, struct buffer *out, struct diag *diag)
{
    if (strcmp(path, "-") == 0)
        return file_read_fd(STDIN_FILENO, file_input_name(path), limit, out, diag);
    return file_read(AT_FDCWD, path, limit, out, diag);
}

bool file_write_fd(int fd, struct slice bytes)
{
    while (bytes.length) {
        ssize_t written = write(fd, bytes.data, bytes.length);

        if (written < 0 && errno != EINTR)
            return false;
        if (written > 0)
            bytes = slice_skip(bytes, (size_t)written);
    }
    return true;
}

void file_close(int fd)
{
    int saved = errno;

    if (fd >= 0)
        close(fd);
    errno = saved;
}

/* Takes over `path`, and returns it only if it exists. */
static char *if_present(char *path)
{
    if (access(path, R_OK) == 0)
        return path;
    free(path);
    return NULL;
}

/* In the first of two folders, which start from the running program's, that has it; or NULL. */
static char *find_nearby(const char *built, const char *installed, const char *name)
{
    char *program = realpath("/proc/self/exe", NULL), *found = NULL;
    char *slash = program ? strrchr(program, '/') : NULL;

    if (slash) {
        *slash = '\0';
        found = if_present(xasprintf("%s/%s%s", program, built, name));
        if (!found)
            found = if_present(xasprintf("%s/%s%s", program, installed, name));
    }
    free(program);
    return found;
}

char *file_find_data(const char *name)
{
    char *found = find_nearby("egressd-data/", "../share/" PACKAGE "/", name);

    return found ? found : if_present(xasprintf("%s/%s", PKGDATADIR, name));
}

char *file_find_program(const char *name)
{
    char *found = find_nearby("", "../libexec/" PACKAGE "/", name);

    return found ? found : xasprintf("%s/%s", PKGLIBEXECDIR, name);
}
