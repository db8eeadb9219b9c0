/* `egressctl backup` and `egressctl restore`. ctl/archive/backup_format.h has the format. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/control/message.h"
#include "common/control/socket.h"
#include "common/store/file.h"
#include "ctl/archive/backup_format.h"
#include "ctl/cli/output.h"
#include "ctl/daemon/state_change.h"
#include "ctl/operations/commands.h"
#include "ctl/system/subprocess.h"
#include "log/files.h"
#include "log/offline_append.h"

/* Where a backup is unpacked, until all of it has been read. */
#define STAGING ".restore"

/* Returns the manifest, or NULL. */
static json_t *run_archiver(const char *verb, const struct state *state, const char *file,
                            const char *detail, struct diag *diag)
{
    char *path = file_find_program(ARCHIVE_PROGRAM);
    const char *argv[] = {ARCHIVE_PROGRAM, verb, state->path, file, detail, NULL};
    struct buffer output = {0}, errors = {0};
    int status = program_run(
        &(struct program){.path = path, .argv = argv, .output = &output, .errors = &errors}, diag);
    json_t *manifest = status == 0 ? json_loads(buffer_text(&output), 0, NULL) : NULL;
    struct slice fault = slice_trim(buffer_slice(&errors));

    if (status >= 0 && !manifest && fault.length)
        diag_refuse(diag, error_code_from_name(buffer_text(&output)), "%.*s", SLICE_ARGS(fault));
    else if (status >= 0 && !manifest)
        diag_set(diag, "%s ended with status %d", path, status);
    buffer_free(&output);
    buffer_free(&errors);
    free(path);
    return manifest;
}

/* An earlier backup of that name stays until the new one is whole, and on the disk. */
static json_t *write_backup(const struct state *state, const char *file, bool with_log,
                            struct diag *diag)
{
    struct stat status;

    if (strcmp(file, "-") == 0 || (lstat(file, &status) == 0 && !S_ISREG(status.st_mode))) {
        diag_set(diag, "it is not an ordinary file");
        return NULL;
    }

    char *draft = xasprintf("%s.XXXXXX", file);
    int fd = mkostemp(draft, O_CLOEXEC);
    json_t *manifest = NULL;

    if (fd < 0)
        diag_errno(diag, "cannot create it");
    else
        manifest = run_archiver("pack", state, draft, with_log ? "log" : "no-log", diag);
    if (manifest && (fsync(fd) != 0 || rename(draft, file) != 0)) {
        diag_errno(diag, "cannot write it");
        json_decref(manifest);
        manifest = NULL;
    }
    if (fd >= 0 && !manifest)
        unlink(draft);
    file_close(fd);
    free(draft);
    return manifest;
}

int operations_command_backup(struct invocation *invocation)
{
    const struct state *state = &invocation->state;
    const char *file = invocation->operands[0];
    bool with_log = !flag_given(invocation, "no-log");
    struct log_note note;
    struct diag diag;

    if (state_exists(state, RESTORE_MARK))
        return fail(EXIT_REFUSED, "a restore was interrupted; run `egressctl restore` again first");

    json_t *manifest = write_backup(state, file, with_log, &diag);

    if (!manifest) {
        diag_prefix(&diag, "no backup was made to %s", file);
        return fail_with(EXIT_REFUSED, &diag);
    }
    if (log_note_read(state, &note, NULL) && with_log && note.file)
        warning("the log goes to %s, and is not in the backup",
                note.stream ? "a stream" : note.file);
    free(note.file);
    json_object_set_new(manifest, "file", message_string(file));
    if (invocation->json)
        print_json(json_incref(manifest));
    else
        printf("Wrote %s. It holds the CA's key and the secrets, so keep it private, and out of "
               "any run's workspace.\n",
               file);
    json_decref(manifest);
    return EXIT_DONE;
}

static bool move_entries(const struct state *state, const char *from, const char *to, bool with_log,
                         struct diag *diag)
{
    struct dirent **entries = NULL;
    int count = scandirat(state->fd, *from ? from : ".", &entries, NULL, NULL);
    bool ok = count >= 0 || diag_errno(diag, "cannot list %s/%s", state->path, from);

    while (count-- > 0) {
        const char *name = entries[count]->d_name;
        char *source = xasprintf("%s%s", from, name), *target = xasprintf("%s%s", to, name);

        ok = ok && (!backup_covers(name, with_log) || state_move(state, source, target, diag));
        free(source);
        free(target);
        free(entries[count]);
    }
    free((void *)entries);
    return ok;
}

/* Half of one state and half of another might allow what neither does, so no daemon starts while
 * the mark is there. */
static bool swap(const struct state *state, const char *kept, bool with_log, struct diag *diag)
{
    char *target = xasprintf("%s/", kept);
    bool swapped = state_write(state, RESTORE_MARK, slice_of(kept), STATE_DURABLE, diag) &&
                   move_entries(state, "", target, with_log, diag) &&
                   move_entries(state, STAGING "/", "", with_log, diag) &&
                   state_remove(state, RESTORE_MARK, diag);

    free(target);
    return swapped || diag_prefix(diag, "the restore stopped halfway, with the old files in %s/%s",
                                  state->path, kept);
}

/* Only the directory's owner follows the log to a file outside it. */
static bool log_restore(const struct state *state, const json_t *manifest, const char *kept,
                        struct diag *diag)
{
    char *user = control_user_name(geteuid());
    char *detail =
        xasprintf("the state%s restored from a backup of %s; what that replaced is in %s",
                  json_is_true(json_object_get(manifest, "log")) ? " and the log were" : " was",
                  message_text(manifest, "created"), kept);
    struct record record = {.event = EVENT_DAEMON,
                            .kind = SLICE("restored"),
                            .user = slice_of(user),
                            .detail = slice_of(detail)};
    bool stepped_down = geteuid() == 0 && setegid(state->group) == 0 && seteuid(state->owner) == 0;
    bool logged = log_append(state, &record, diag);

    if (stepped_down && (seteuid(getuid()) != 0 || setegid(getgid()) != 0))
        abort();
    free(detail);
    free(user);
    return logged || diag_prefix(diag, "the state was restored, but that was not logged");
}

/* Returns the manifest, with the folder that has what was replaced under "kept"; or NULL. */
static json_t *restore(const struct state *state, const char *file, struct diag *diag)
{
    json_t *manifest = state_remove(state, STAGING, diag)
                           ? run_archiver("unpack", state, file, STAGING, diag)
                           : NULL;
    char *kept = manifest ? state_make_removed_folder(state, "restore", diag) : NULL;
    bool ok = kept ? swap(state, kept, json_is_true(json_object_get(manifest, "log")), diag) &&
                         log_restore(state, manifest, kept, diag)
                   : diag_prefix(diag, "nothing was restored from %s", file);

    state_remove(state, STAGING, NULL);
    if (kept && ok) {
        char *path = xasprintf("%s/%s", state->path, kept);

        json_object_set_new(manifest, "kept", message_string(path));
        free(path);
    } else {
        json_decref(manifest);
    }
    free(kept);
    return ok ? manifest : NULL;
}

int operations_command_restore(struct invocation *invocation)
{
    const struct state *state = &invocation->state;
    struct diag diag;
    int changes = change_begin(state, &diag);
    int daemon = changes < 0 ? -1 : control_claim(state, NULL, &diag);

    if (daemon < 0 && errno == EADDRINUSE)
        diag_refuse(&diag, ERROR_IN_USE,
                    "a daemon is running on %s; stop it, restore, and start it again", state->path);

    json_t *result = daemon < 0 ? NULL : restore(state, invocation->operands[0], &diag);

    file_close(daemon);
    file_close(changes);
    if (!result)
        return fail_with(EXIT_REFUSED, &diag);
    if (invocation->json)
        print_json(json_incref(result));
    else
        printf("Restored. What it replaced is in %s.\n", message_text(result, "kept"));
    json_decref(result);
    return EXIT_DONE;
}
