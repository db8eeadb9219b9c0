#include "proxy/supervisor/ca_health.h"

#include "certs/ca_files.h"
#include "certs/trust_bundle.h"
#include "common/clock.h"
#include "proxy/supervisor/file_stamp.h"

#define BUNDLE_PATH "trust/ca-bundle.crt"

/* A file that cannot be read is the signer's to report. */
static int64_t find_end_of_trust(const struct state *state)
{
    STACK_OF(X509) *anchors = must(sk_X509_new_null());
    struct authority authority = {0};
    struct buffer bundle = {0};
    struct ca ca = {0};
    int64_t until = INT64_MAX;

    if (state_read(state, BUNDLE_PATH, 2 * (size_t)BUNDLE_MAX_BYTES, &bundle, NULL) &&
        certificates_parse(buffer_slice(&bundle), anchors, NULL) && ca_read(state, &ca, NULL)) {
        buffer_append(&ca.certificate, buffer_slice(&ca.issuers));
        if (authority_parse_chain(&authority, buffer_slice(&ca.certificate), NULL))
            until = authority_trusted_until(&authority, anchors);
    }
    certificates_free(anchors);
    authority_free(&authority);
    buffer_free(&bundle);
    ca_free(&ca);
    return until;
}

bool ca_health_update(struct ca_health *health, const struct state *state)
{
    uint64_t mounted = file_stamp(state->fd, CA_MOUNTED_CERTIFICATE);
    uint64_t stamp = mounted ? mounted + file_stamp(state->fd, BUNDLE_PATH) : 0;
    const char *before = health->fault;

    if (stamp && stamp != health->stamp)
        health->trusted_until = find_end_of_trust(state);
    health->stamp = stamp;
    health->fault = stamp && clock_wall_ms() / 1000 >= health->trusted_until
                        ? "the mounted CA was replaced or has expired, so clients no longer trust "
                          "it; make the pod anew, or run `egressctl ca export` again and restart "
                          "the clients"
                        : NULL;
    return health->fault && !before;
}
