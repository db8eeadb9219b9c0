/* The files that make clients trust the CA. None of them holds a key. */
#pragma once

#include "common/store/state.h"

/* Where `egressctl env` keeps them, within the state directory. */
#define TRUST_FOLDER "trust"

enum trust_file {
    TRUST_CERTIFICATE, /* the CA alone */
    TRUST_BUNDLE,      /* the system's roots and the CA */
    TRUST_JAVA_STORE,  /* the bundle as PKCS#12 */
    TRUST_WGETRC,
    TRUST_APT_CONFIG,
    TRUST_FILE_COUNT,
};

/* Where and how clients will find the files. */
struct trust_place {
    const char *folder; /* an absolute path, as they see it */
    bool inherits; /* they run on this machine: keep the caller's wget, apt and Java settings */
    bool
        apt_keeps_user; /* apt's own unprivileged user could not read the folder, or cannot exist */
};

struct trust_files {
    struct buffer contents[TRUST_FILE_COUNT];
};

/* Whether the folder's path can stand in every client's settings. */
bool trust_place_check(const struct trust_place *place, struct diag *diag);

/* Its name within the folder. */
const char *trust_file_name(enum trust_file file);

/* Fills a zeroed `files`, which is to be freed even on failure. Creates the CA on first use. The
 * bundle and the Java store come from the state directory, and are built again only if the CA or
 * the system's roots have changed. Without `place`, the settings files stay empty. */
bool trust_files_load(const struct state *state, const struct trust_place *place,
                      struct trust_files *files, struct diag *diag);
void trust_files_free(struct trust_files *files);

/* Writes them into an open directory, readable by everyone, each in one step. */
bool trust_files_write(const struct trust_files *files, int directory, struct diag *diag);

/* Brings TRUST_FOLDER up to date for clients that read it in place. */
bool trust_files_publish(const struct state *state, const struct trust_place *place,
                         struct diag *diag);

/* After a change of the CA: updates TRUST_FOLDER, if there is one, with the roots that it had. */
bool trust_files_follow_ca(const struct state *state, struct diag *diag);
