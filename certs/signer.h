/* The signer process: the only one that holds the CA key. All it does is mint a leaf for a name. */
#pragma once

#include "common/store/state.h"

struct signer;

/* Loads the CA, creating it on first use. No file is opened after this. */
struct signer *signer_open(const struct state *state, struct diag *diag);

/* Answers on these SOCK_SEQPACKET sockets, one for each worker, until all are closed. The other
 * end of each goes to leaf_cache_connect(). */
void signer_serve(struct signer *signer, const int *fds, size_t count);

void signer_free(struct signer *signer);
