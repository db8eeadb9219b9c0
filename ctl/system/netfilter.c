#include "ctl/system/netfilter.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "ctl/system/subprocess.h"

#define SYSTEM_PATH "/usr/local/sbin:/usr/sbin:/sbin:/usr/bin:/bin"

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

bool netfilter_run(const struct netfilter_call *call, struct diag *diag)
{
    const char *tool = call->argv[0];
    char *path = netfilter_find(tool);

    if (!path) {
        errno = ENOENT;
        return diag_set(diag, "%s is not installed", tool);
    }

    const char *variables[] = {"PATH=" SYSTEM_PATH, "LC_ALL=C",
                               call->private_network ? "XTABLES_LOCKFILE=/proc/self/fd/0" : NULL,
                               NULL};
    struct buffer errors = {0};
    struct program program = {.path = path,
                              .argv = call->argv,
                              .variables = variables,
                              .input = call->input,
                              .output = call->output,
                              .errors = &errors};
    int status = program_run(&program, diag);
    struct slice words = slice_trim(buffer_slice(&errors));

    if (status > 0)
        diag_set(diag, "%s failed%s%.*s", tool, words.length ? ": " : "", SLICE_ARGS(words));
    if (status != 0 && call->output)
        buffer_free(call->output);
    buffer_free(&errors);
    free(path);
    errno = status == 0 ? 0 : EIO;
    return status == 0;
}
