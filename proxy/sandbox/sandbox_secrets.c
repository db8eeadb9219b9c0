#include "proxy/sandbox/sandbox_secrets.h"

#include "common/text.h"
#include "secrets/mask.h"
#include "secrets/swap.h"

bool sandbox_has_secrets(const struct sandbox *sandbox)
{
    while (sandbox && !(sandbox->secrets && sandbox->secrets->count))
        sandbox = sandbox->parent;
    return sandbox;
}

bool sandbox_has_secret_for(const struct sandbox *sandbox, const struct destination *destination)
{
    while (sandbox && !secrets_for(sandbox->secrets, &destination->host, destination->port))
        sandbox = sandbox->parent;
    return sandbox;
}

const struct secret *sandbox_secrets_signer(const struct sandbox *sandbox,
                                            const struct destination *destination,
                                            const struct http_head *request)
{
    const struct secrets *secrets = sandbox->secrets;

    if (!secrets || !secrets->aws)
        return NULL;
    return swap_find_signer(secrets,
                            secrets_sent_to(secrets, &destination->host, destination->port),
                            http_fields_get(&request->fields, SLICE("authorization")));
}

uint64_t sandbox_secrets_carried(const struct sandbox *sandbox,
                                 const struct destination *destination,
                                 const struct http_head *request)
{
    const struct secrets *secrets = sandbox->secrets;
    uint64_t chosen = secrets_sent_to(secrets, &destination->host, destination->port);
    struct buffer unused = {0};

    if (!chosen)
        return 0;

    const struct secret *signer = sandbox_secrets_signer(sandbox, destination, request);
    uint64_t carried = swap_query(secrets, chosen, request->target, &unused);

    for (size_t i = 0; i < request->fields.count; i++)
        carried |= swap_value(secrets, chosen, request->fields.items[i].value, &unused);
    buffer_free(&unused);
    return signer ? carried | UINT64_C(1) << (signer - secrets->list) : carried;
}

bool sandbox_mask(const struct sandbox *sandbox, struct slice *text, struct buffer *storage)
{
    bool found = false;

    for (; sandbox; sandbox = sandbox->parent) {
        struct buffer masked = {0};

        if (sandbox->secrets && mask_text(sandbox->secrets, UINT64_MAX, *text, &masked)) {
            buffer_free(storage);
            *storage = masked;
            *text = buffer_slice(storage);
            found = true;
        }
    }
    return found;
}

bool sandbox_mask_url(const struct sandbox *sandbox, struct slice *url, struct buffer *storage)
{
    bool found = sandbox_mask(sandbox, url, storage);
    struct buffer decoded = {0};

    if (url->length && memchr(url->data, '%', url->length) && sandbox_has_secrets(sandbox)) {
        text_from_percent(&decoded, *url);

        struct slice plain = buffer_slice(&decoded);

        if (sandbox_mask(sandbox, &plain, storage)) {
            *url = plain;
            found = true;
        }
    }
    buffer_free(&decoded);
    return found;
}

void sandbox_mask_record(const struct sandbox *sandbox, struct record *record,
                         struct http_fields *storage)
{
    struct slice *texts[] = {&record->host,    &record->method,  &record->path,
                             &record->detail,  &record->actions, &record->usage.model,
                             &record->program, &record->cwd};
    struct buffer masked = {0};

    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (sandbox_mask_url(sandbox, texts[i], &masked))
            *texts[i] = http_fields_keep(storage, *texts[i]);
    /* With asterisks in it, it would be another command. */
    if (sandbox_mask_url(sandbox, &record->fix, &masked))
        record->fix = SLICE("");
    buffer_free(&masked);
}
