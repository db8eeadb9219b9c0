#include "proxy/core/inspect.h"

#include <stdlib.h>

#include "content/websocket_frames.h"
#include "proxy/core/leaks.h"
#include "secrets/mask.h"
#include "secrets/swap.h"

/* A field's value before and after the swap. The head keeps both texts. */
struct swap {
    struct slice given, sent;
};

struct inspection {
    struct leaks *leaks;     /* NULL unless the sandbox scans */
    struct secrets *secrets; /* held; NULL unless some are bound to the destination */
    uint64_t chosen;
    const struct secret *required; /* the first of those that was set with --require */
    struct swap *swaps;
    size_t swap_count;
    struct masker masker;
    struct frames frames; /* in use once it has a filter */
    struct buffer scratch;
    bool value_in_url;
};

static const struct secret *find_required(const struct secrets *secrets, uint64_t chosen)
{
    for (size_t i = 0; i < secrets->count; i++)
        if (secret_is_chosen(chosen, i) && secrets->list[i].required)
            return &secrets->list[i];
    return NULL;
}

/* A field's name is not repeated back, since it could itself be a credential. */
static bool check_no_foreign(const struct inspection *inspection, const struct http_fields *fields,
                             struct slice target, struct refusal *refusal)
{
    const char *place = swap_is_foreign_query(target) ? "its query" : NULL;

    for (size_t i = 0; !place && i < fields->count; i++)
        if (swap_is_foreign_field(inspection->secrets, inspection->chosen, fields->items[i].name,
                                  fields->items[i].value))
            place = "a header or a cookie";
    return !place || refusal_set(refusal, REASON_SECRET_REQUIRED,
                                 "this host takes only the placeholder in $%s, and the request has "
                                 "other credentials in %s",
                                 inspection->required->name, place);
}

/* False if there was no placeholder. */
static bool swap_fields(struct inspection *inspection, struct http_fields *fields)
{
    for (size_t i = 0; i < fields->count; i++) {
        struct swap swap = {.given = fields->items[i].value};

        buffer_clear(&inspection->scratch);
        if (!swap_value(inspection->secrets, inspection->chosen, swap.given, &inspection->scratch))
            continue;
        swap.sent = fields->items[i].value =
            http_fields_keep(fields, buffer_slice(&inspection->scratch));
        inspection->swaps =
            xreallocarray(inspection->swaps, inspection->swap_count + 1, sizeof swap);
        inspection->swaps[inspection->swap_count++] = swap;
    }
    return inspection->swap_count > 0;
}

static bool inject(struct inspection *inspection, const struct secrets *secrets, uint64_t chosen,
                   bool tls, struct http_head *request, struct refusal *refusal)
{
    const struct secret *required = find_required(secrets, chosen);

    inspection->secrets = secrets_hold(secrets);
    inspection->chosen = chosen;
    inspection->required = required;
    inspection->masker = (struct masker){.secrets = secrets, .chosen = chosen};
    if (required && !tls)
        return refusal_set(refusal, REASON_SECRET_REQUIRED,
                           "this host needs the secret %s, which is sent only over https",
                           required->name);
    if (required && !check_no_foreign(inspection, &request->fields, request->target, refusal))
        return false;
    if (tls && !swap_fields(inspection, &request->fields) && required)
        return refusal_set(refusal, REASON_SECRET_REQUIRED,
                           "a request to this host must carry the placeholder in $%s in a header",
                           required->name);
    /* Also without a placeholder: the origin may show what an earlier request gave it. */
    http_fields_remove(&request->fields, SLICE("accept-encoding"));
    http_fields_add(&request->fields, SLICE("Accept-Encoding"), SLICE("identity"));
    if (request->websocket)
        http_fields_remove(&request->fields, SLICE("sec-websocket-extensions"));
    if (http_is_grpc(request)) {
        http_fields_remove(&request->fields, SLICE("grpc-accept-encoding"));
        http_fields_add(&request->fields, SLICE("grpc-accept-encoding"), SLICE("identity"));
    }
    return true;
}

static bool holds_value(const struct sandbox *sandbox, struct slice text)
{
    for (; sandbox; sandbox = sandbox->parent)
        if (sandbox->secrets &&
            secrets_search(sandbox->secrets, UINT64_MAX, &(struct search){.text = text}))
            return true;
    return false;
}

bool inspect_request(struct inspection **out, const struct sandbox *sandbox,
                     const struct destination *destination, bool tls, struct http_head *request,
                     struct refusal *refusal)
{
    uint64_t chosen = secrets_for(sandbox->secrets, &destination->host, destination->port);
    struct leaks *leaks = leaks_new(sandbox, destination);
    bool value_in_url = holds_value(sandbox, request->target);

    *out = NULL;
    if (!chosen && !leaks && !value_in_url)
        return true;

    struct inspection *inspection = *out = xcalloc(1, sizeof *inspection);

    inspection->leaks = leaks;
    inspection->value_in_url = value_in_url;
    if (leaks && !leaks_check_head(leaks, request, refusal))
        return false;
    if (leaks && request->websocket) /* compressed messages could not be scanned */
        http_fields_remove(&request->fields, SLICE("sec-websocket-extensions"));
    return !chosen || inject(inspection, sandbox->secrets, chosen, tls, request, refusal);
}

static void take_back(struct inspection *inspection, struct http_fields *fields)
{
    for (size_t i = 0; i < fields->count; i++)
        for (size_t j = 0; j < inspection->swap_count; j++)
            if (fields->items[i].value.data == inspection->swaps[j].sent.data)
                fields->items[i].value = inspection->swaps[j].given;
    secrets_free(inspection->secrets);
    inspection->secrets = NULL;
    inspection->required = NULL;
    inspection->swap_count = 0;
}

bool inspect_renew(struct inspection **inspection, const struct sandbox *sandbox,
                   const struct destination *destination, bool tls, struct http_head *request,
                   struct refusal *refusal)
{
    uint64_t chosen = secrets_for(sandbox->secrets, &destination->host, destination->port);

    if (*inspection)
        take_back(*inspection, &request->fields);
    else if (chosen)
        *inspection = xcalloc(1, sizeof **inspection);
    return !chosen || inject(*inspection, sandbox->secrets, chosen, tls, request, refusal);
}

static void mask_in_head(struct inspection *inspection, struct http_fields *owner,
                         struct slice *text)
{
    buffer_clear(&inspection->scratch);
    if (mask_text(inspection->secrets, inspection->chosen, *text, &inspection->scratch))
        *text = http_fields_keep(owner, buffer_slice(&inspection->scratch));
}

static void mask_fields(struct inspection *inspection, struct http_fields *fields)
{
    for (size_t i = 0; i < fields->count; i++) {
        mask_in_head(inspection, fields, &fields->items[i].name);
        mask_in_head(inspection, fields, &fields->items[i].value);
    }
}

static bool mask_payload(void *masker, struct slice payload, bool last, struct slice *out)
{
    *out = masker_feed(masker, payload, last);
    return true;
}

bool inspect_response(struct inspection *inspection, struct http_head *response,
                      struct refusal *refusal)
{
    (void)refusal;
    if (response->status == 101 && inspection->leaks)
        leaks_expect_frames(inspection->leaks);
    if (!inspection->secrets)
        return true;
    if (response->status == 101)
        inspection->frames =
            (struct frames){.filter = mask_payload, .context = &inspection->masker};
    /* A client would send the cookie back, and be refused for it. */
    if (inspection->required)
        http_fields_remove(&response->fields, SLICE("set-cookie"));
    mask_in_head(inspection, &response->fields, &response->phrase);
    mask_fields(inspection, &response->fields);
    return true;
}

static bool pass_data(struct inspection *inspection, enum direction direction, struct slice *bytes,
                      bool last, struct refusal *refusal)
{
    if (direction == UPLOAD)
        return !inspection->leaks || leaks_check_data(inspection->leaks, bytes, last, refusal);
    if (inspection->frames.filter)
        return frames_feed(&inspection->frames, *bytes, last, bytes) ||
               refusal_set(refusal, REASON_BAD_RESPONSE,
                           "the origin sent too many frames without finishing a message");
    if (inspection->secrets)
        *bytes = masker_feed(&inspection->masker, *bytes, last);
    return true;
}

bool inspect_data(struct inspection *inspection, enum direction direction, struct slice *bytes,
                  struct refusal *refusal)
{
    return pass_data(inspection, direction, bytes, false, refusal);
}

bool inspect_end(struct inspection *inspection, enum direction direction,
                 struct http_fields *trailers, struct slice *rest, struct refusal *refusal)
{
    *rest = SLICE("");
    if (!pass_data(inspection, direction, rest, true, refusal))
        return false;
    if (!trailers || trailers->count == 0)
        return true;
    if (direction == DOWNLOAD) {
        if (inspection->secrets)
            mask_fields(inspection, trailers);
        return true;
    }
    return (!inspection->leaks || leaks_check_fields(inspection->leaks, trailers, refusal)) &&
           (!inspection->required || check_no_foreign(inspection, trailers, SLICE(""), refusal));
}

/* The secrets stay those that the request was sent with: they are what may come back. */
void inspect_review(struct inspection *inspection, const struct sandbox *sandbox)
{
    if (inspection && inspection->leaks)
        leaks_review(inspection->leaks, sandbox);
}

struct slice inspect_finding(const struct inspection *inspection)
{
    return slice_of(inspection && inspection->leaks ? leaks_finding(inspection->leaks) : "");
}

bool inspect_hides_path(const struct inspection *inspection)
{
    return inspection && (inspection->value_in_url ||
                          (inspection->leaks && leaks_found_in_url(inspection->leaks)));
}

void inspect_free(struct inspection *inspection)
{
    if (!inspection)
        return;
    leaks_free(inspection->leaks);
    frames_free(&inspection->frames);
    masker_free(&inspection->masker);
    buffer_free(&inspection->scratch);
    secrets_free(inspection->secrets);
    free(inspection->swaps);
    free(inspection);
}

bool inspect_allows_tunnel(const struct sandbox *sandbox, const struct destination *destination,
                           struct refusal *refusal)
{
    uint64_t chosen = secrets_for(sandbox->secrets, &destination->host, destination->port);

    if (!chosen)
        return true;

    const char *name = sandbox->secrets->list[__builtin_ctzll(chosen)].name;

    refusal_set(refusal, REASON_PROTOCOL_NOT_ALLOWED,
                "%s cannot be tunnelled undecrypted, because the secret %s is bound to it",
                destination->host.text, name);
    FIX_SET(&refusal->fix, sandbox->name, "secret", "rm", name);
    return false;
}
