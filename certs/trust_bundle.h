/* The trust bundle: the system's roots and the CA, as PEM and as a Java store. Roots are copied as
 * they are, since having OpenSSL parse them all takes 50 ms. */
#pragma once

#include "common/buffer.h"
#include "common/diag.h"

enum { BUNDLE_MAX_BYTES = 8 << 20 };

/* The paths at which distributions keep their roots; ends with NULL. */
extern const char *const bundle_system_paths[];

/* The file to take roots from: `preferred`, which may be NULL, else the system's. A bundle of ours
 * stands for the file that it was made from. The caller frees the path; NULL if there is none. */
char *bundle_find_roots(const char *preferred);

/* Appends the certificates of the file `roots`, which may be NULL, and then `ours`. If that file is
 * itself a bundle of ours, the CAs that were added to it are left out. */
bool bundle_build(const char *roots, struct slice ours, struct buffer *out, struct diag *diag);

/* Appends a PKCS#12 trust store with the bundle's certificates. It needs no password. */
void bundle_to_java_store(struct slice bundle, struct buffer *out);
