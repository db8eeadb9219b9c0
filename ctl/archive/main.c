/* egressctl-archive, which egressctl runs:
 *
 *     pack STATE FILE log|no-log     FILE exists, and is empty
 *     unpack STATE FILE FOLDER
 *
 * It prints the backup's manifest, or else the fault's code, and its text on standard error. */
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/store/file.h"
#include "ctl/archive/backup_format.h"

enum { VERB = 1, STATE, FILE_PATH, DETAIL, ARGUMENTS };

/* So that neither a link in the directory nor an archive can steer what root reads and writes. */
static bool become_owner(const struct state *state, struct diag *diag)
{
    return geteuid() != 0 || state->owner == 0 ||
           (setgroups(0, NULL) == 0 && setgid(state->group) == 0 && setuid(state->owner) == 0) ||
           diag_errno(diag, "cannot become the owner of %s", state->path);
}

static json_t *work(const struct state *state, char **arguments, struct diag *diag)
{
    bool packs = strcmp(arguments[VERB], "pack") == 0;
    int fd = open(arguments[FILE_PATH], (packs ? O_WRONLY | O_NOFOLLOW : O_RDONLY) | O_CLOEXEC);
    json_t *manifest = NULL;

    if (fd < 0)
        diag_errno(diag, "cannot open it");
    else if (become_owner(state, diag))
        manifest = packs ? backup_pack(state, strcmp(arguments[DETAIL], "log") == 0, fd, diag)
                         : backup_unpack(state, arguments[DETAIL], fd, diag);
    file_close(fd);
    return manifest;
}

int main(int argc, char **argv)
{
    struct diag diag = {.text = "this program is for `egressctl backup` and `egressctl restore`"};
    struct state state;
    json_t *manifest = NULL;

    signal(SIGXFSZ, SIG_IGN);
    if (argc == ARGUMENTS && state_open(&state, argv[STATE], &diag)) {
        manifest = work(&state, argv, &diag);
        state_close(&state);
    }

    bool done = manifest && json_dumpf(manifest, stdout, 0) == 0;

    if (!manifest) {
        fputs(error_code_name(diag.code), stdout);
        fprintf(stderr, "%s\n", diag.text);
    }
    json_decref(manifest);
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
