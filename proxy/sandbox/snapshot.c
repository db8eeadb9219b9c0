#include "proxy/sandbox/snapshot.h"

#include <openssl/crypto.h>
#include <stdlib.h>

static const char *const kind_names[LISTENER_KINDS] = {
    "proxy", "transparent", "dns-udp", "dns-tcp", "packets", "published", "programs"};

const char *listener_kind_name(enum listener_kind kind)
{
    return kind_names[kind];
}

enum listener_kind listener_kind_from_name(const char *name)
{
    enum listener_kind kind = 0;

    while (kind < LISTENER_KINDS && !slice_equals(slice_of(name), slice_of(kind_names[kind])))
        kind++;
    return kind;
}

static int compare_sandbox(const void *key, const void *element)
{
    uint64_t id = *(const uint64_t *)key, other = (*(const struct sandbox *const *)element)->id;

    return (id > other) - (id < other);
}

static int compare_listener(const void *key, const void *element)
{
    uint64_t id = *(const uint64_t *)key, other = ((const struct listener *)element)->id;

    return (id > other) - (id < other);
}

const struct sandbox *snapshot_sandbox(const struct snapshot *snapshot, uint64_t id)
{
    const struct sandbox *const *found =
        snapshot->sandbox_count ? bsearch(&id, snapshot->sandboxes, snapshot->sandbox_count,
                                          sizeof(struct sandbox *), compare_sandbox)
                                : NULL;

    return found ? *found : NULL;
}

const struct listener *snapshot_listener(const struct snapshot *snapshot, uint64_t id)
{
    return snapshot->listener_count ? bsearch(&id, snapshot->listeners, snapshot->listener_count,
                                              sizeof(*snapshot->listeners), compare_listener)
                                    : NULL;
}

static bool admits_source(const struct sandbox *sandbox, const struct address *client)
{
    for (size_t i = 0; i < sandbox->source_count; i++)
        if (cidr_contains(&sandbox->sources[i], client))
            return true;
    return sandbox->source_count == 0;
}

static bool has_token(const struct sandbox *sandbox, struct slice token)
{
    return token.length == sandbox->token.length &&
           CRYPTO_memcmp(token.data, sandbox->token.data, token.length) == 0;
}

/* sandbox_check_sharing() has made sure that at most one sandbox fits by its token, and at most
 * one without. */
const struct sandbox *listener_identify(const struct listener *listener,
                                        const struct address *client,
                                        const struct credentials *credentials, enum reason *reason)
{
    struct credentials given = credentials ? *credentials : (struct credentials){0};
    const struct sandbox *by_token = NULL, *by_place = NULL, *named = NULL;
    bool port_has_tokens = false, token_would_do = false;

    for (size_t i = 0; i < listener->sandbox_count; i++) {
        const struct sandbox *sandbox = listener->sandboxes[i];
        bool needs_token = listener->kind == LISTENER_PROXY && sandbox->token.length;

        port_has_tokens |= needs_token;
        if (given.user.length && slice_equals(given.user, slice_of(sandbox->name)))
            named = sandbox;
        if (!admits_source(sandbox, client))
            continue;
        token_would_do |= needs_token;
        if (!needs_token)
            by_place = sandbox;
        else if (has_token(sandbox, given.token))
            by_token = sandbox;
    }
    if (by_token && (!named || named == by_token))
        return by_token;
    /* Whoever presents credentials where they count means a sandbox that asks for them. */
    if (by_place && !(port_has_tokens && (given.user.length || given.token.length)))
        return by_place;
    *reason = token_would_do ? REASON_TOKEN_REQUIRED : REASON_UNKNOWN_CLIENT;
    return NULL;
}
