/* A backup, which the program egressctl-archive writes and reads. That is a program of its own, so
 * that egressctl does not load libarchive.
 *
 * It is a tar file under gzip, whose checksum covers all of it. BACKUP_MANIFEST comes first, then
 * the files by their paths in the state directory, and last the empty BACKUP_END. */
#pragma once

#include <jansson.h>

#include "common/store/state.h"

#define ARCHIVE_PROGRAM "egressctl-archive"
/* {"version", "release", "created", "log"}; the last tells whether the log is in it. */
#define BACKUP_MANIFEST "backup.json"
#define BACKUP_END "backup.end"

enum { BACKUP_VERSION = 1 };

/* Whether a backup takes, and a restore replaces, this entry of the state directory itself. */
bool backup_covers(const char *name, bool with_log);

/* These two are in egressctl-archive alone, and return the manifest or NULL. */

/* Writes a backup to `fd`, which stays open. */
json_t *backup_pack(const struct state *state, bool with_log, int fd, struct diag *diag);
/* Reads one from `fd` into `folder` of the state directory. On failure some of it may be there. */
json_t *backup_unpack(const struct state *state, const char *folder, int fd, struct diag *diag);
