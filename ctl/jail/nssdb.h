/* An NSS database that trusts the CA and holds nothing else. Chromium reads no other store. */
#pragma once

#include "common/store/state.h"

enum { NSSDB_FILE_COUNT = 2 };

extern const char *const nssdb_file_names[NSSDB_FILE_COUNT];

/* A zeroed one is empty. */
struct nssdb {
    struct buffer files[NSSDB_FILE_COUNT];
};

/* `certificate` is PEM. Making the database takes longer than all the rest of a run's start, so the
 * state directory keeps it. Where NSS is not installed nothing needs it, and it stays empty. */
bool nssdb_load(const struct state *state, struct slice certificate, struct nssdb *database,
                struct diag *diag);
void nssdb_free(struct nssdb *database);

static inline bool nssdb_is_empty(const struct nssdb *database)
{
    return buffer_length(&database->files[0]) == 0;
}
