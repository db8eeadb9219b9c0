/* The system's trusted roots, for a process that will not be able to open files.
 * Their bytes are read at once, which is cheap; a root is parsed when a chain first needs it. */
#pragma once

#include <openssl/x509_vfy.h>

/* Has `store` look in `folders`, a list with colons as in SSL_CERT_DIR. */
void trusted_roots_add_folders(X509_STORE *store, const char *folders);

/* The same for one file of PEM certificates, as in SSL_CERT_FILE. Once for each store. */
void trusted_roots_add_bundle(X509_STORE *store, const char *path);
