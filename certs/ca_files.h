/* The CA as the state directory keeps it.
 *
 *     ca/ca.json       the format's version and every certificate; nothing secret
 *     ca/key-ID.pem    the key, named after its certificate
 *
 * A change writes its key first and then replaces ca.json, so the two change in one step.
 * If ca/tls.crt exists, as in a mounted Kubernetes Secret, it and ca/tls.key are the CA instead,
 * and nothing is written. */
#pragma once

#include "certs/ca_in_memory.h"
#include "common/store/state.h"

#define CA_MOUNTED_CERTIFICATE "ca/tls.crt"

enum { CA_MAX_FILE_BYTES = 1 << 20, CA_MAX_RETIRED = 4 };

/* The public part, as PEM. A zeroed one is empty. */
struct ca {
    struct buffer certificate;
    struct buffer issuers; /* of an imported intermediate */
    struct buffer bridges; /* see authority_bridge() */
    struct buffer retired; /* the CAs that were rotated out and are not yet dropped */
    size_t rotations;      /* how many of those there are */
    bool imported, mounted;
};

/* Creates the CA on first use. Otherwise it parses no certificate of ours and reads no key.
 * Free `ca` even on failure. */
bool ca_read(const struct state *state, struct ca *ca, struct diag *diag);
void ca_free(struct ca *ca);

/* Appends the certificates that clients are to trust. */
void ca_anchors(const struct ca *ca, struct buffer *out);

/* The same as ca_read(), parsed, with the key, and fit to sign. Free it even on failure. */
bool ca_load(const struct state *state, struct authority *authority, struct diag *diag);

/* Replaces whatever CA there is, retired ones included. If there was one, `*kept` is the folder of
 * the state directory that now has its cert.pem and key.pem; the caller frees it. */
bool ca_import(const struct state *state, const struct authority *authority, char **kept,
               struct diag *diag);

/* Replaces the CA with a new root, and keeps the old among the anchors. `*bridged` tells whether
 * clients that know only the old one go on working. */
bool ca_rotate(const struct state *state, bool *bridged, struct diag *diag);

/* Forgets the retired CAs. */
bool ca_drop_retired(const struct state *state, struct diag *diag);
