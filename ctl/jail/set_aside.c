#include "ctl/jail/set_aside.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/alloc.h"

/* So that the suffix always fits in NAME_MAX. */
enum { KEPT_LENGTH = 200 };

bool set_aside_entry(int folder, const char *name, char **new_name)
{
    char *free_name = xasprintf("%.*s" SET_ASIDE_SUFFIX, KEPT_LENGTH, name);
    struct stat status;
    bool ok;

    /* Not every file system has RENAME_NOREPLACE. */
    for (unsigned n = 2; fstatat(folder, free_name, &status, AT_SYMLINK_NOFOLLOW) == 0; n++) {
        free(free_name);
        free_name = xasprintf("%.*s" SET_ASIDE_SUFFIX "-%u", KEPT_LENGTH, name, n);
    }
    ok = renameat(folder, name, folder, free_name) == 0;
    if (ok && new_name)
        *new_name = free_name;
    else
        free(free_name);
    return ok;
}
