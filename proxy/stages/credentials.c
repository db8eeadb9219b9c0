/* Puts keys in the place of their placeholders, and keeps a stranger's credentials from the hosts
 * that the keys are for. */
#include "proxy/stages/stages.h"

#include <stdlib.h>

#include "proxy/sandbox/sandbox_secrets.h"
#include "secrets/oauth.h"
#include "secrets/swap.h"

/* A field's value before and after the swap. The head keeps both texts. */
struct swap {
    struct slice given, sent;
};

struct credentials_swap {
    struct stage stage;
    struct secrets *secrets; /* held; those that were swapped in */
    uint64_t carried;
    struct swap *swaps;
    size_t swap_count;
    struct slice given_target; /* if a key is in the query */
};

/* The secret that is strictest about other credentials at a destination. */
struct restriction {
    const struct secret *secret; /* NULL if none is */
    const struct sandbox *owner;
};

static struct credentials_swap *swap_of(struct stage *stage)
{
    return CONTAINER_OF(stage, struct credentials_swap, stage);
}

static struct restriction find_restriction(const struct exchange *exchange)
{
    const struct destination *to = &exchange->flow.destination;
    struct restriction found = {0};
    bool lifted = false;

    for (const struct sandbox *owner = exchange->flow.client->sandbox; owner;
         owner = owner->parent) {
        uint64_t chosen = secrets_sent_to(owner->secrets, &to->host, to->port);

        for (; chosen; chosen &= chosen - 1) {
            const struct secret *secret = &owner->secrets->list[__builtin_ctzll(chosen)];

            if (secret->required)
                return (struct restriction){secret, owner};
            if (secret->own_only && !found.secret)
                found = (struct restriction){secret, owner};
            lifted |= secret->lifts_own_only;
        }
    }
    return lifted ? (struct restriction){0} : found;
}

/* No placeholder is anybody's credential, whichever host it is for. */
static bool is_foreign(const struct sandbox *sandbox, const struct http_field *field)
{
    for (; sandbox; sandbox = sandbox->parent)
        if (sandbox->secrets &&
            !swap_is_foreign_field(sandbox->secrets, UINT64_MAX, field->name, field->value))
            return false;
    return true;
}

static bool has_foreign_query(const struct exchange *exchange, struct slice target)
{
    const struct sandbox *sandbox = exchange->flow.client->sandbox;
    const struct destination *to = &exchange->flow.destination;

    for (const struct sandbox *owner = sandbox; owner; owner = owner->parent) {
        uint64_t chosen = secrets_sent_to(owner->secrets, &to->host, to->port);

        if (chosen && swap_is_foreign_query(sandbox->secrets, owner->secrets, chosen, target))
            return true;
    }
    return false;
}

/* A field's name is not repeated back, since it could itself be a credential. */
static const char *find_foreign(const struct exchange *exchange, struct slice target,
                                const struct http_fields *fields)
{
    if (has_foreign_query(exchange, target))
        return "its query";
    for (size_t i = 0; i < fields->count; i++)
        if (is_foreign(exchange->flow.client->sandbox, &fields->items[i]))
            return "a header or a cookie";
    return NULL;
}

static enum stage_result check_fields(struct stage *stage, struct http_fields *fields)
{
    struct restriction restriction = find_restriction(stage->exchange);
    const struct secret *secret = restriction.secret;
    struct slice given = swap_of(stage)->given_target;
    struct slice target = given.length ? given : stage->exchange->request.target;
    const char *place = secret ? find_foreign(stage->exchange, target, fields) : NULL;
    struct refusal refusal;

    if (!place)
        return STAGE_NEXT;
    refusal_set(&refusal, REASON_SECRET_REQUIRED,
                "this host takes only the placeholder in $%s, and the request has other "
                "credentials in %s%s",
                secret->name, place,
                secret->required ? ""
                                 : "; --other-credentials, on `secret set` or `run`, admits them");
    if (!secret->required && !secret->of_run)
        FIX_SET(&refusal.fix,
                (secret->borrowed ? restriction.owner->parent : restriction.owner)->name, "secret",
                "set", secret->name, "--other-credentials");
    return stage_refuse(stage, &refusal);
}

static void swap_in(struct credentials_swap *state, const struct secrets *secrets)
{
    struct exchange *exchange = state->stage.exchange;
    const struct destination *to = &exchange->flow.destination;
    struct http_fields *fields = &exchange->request.fields;
    uint64_t chosen = exchange->tls ? secrets_sent_to(secrets, &to->host, to->port) : 0;
    struct buffer value = {0};

    state->secrets = secrets_hold(secrets);
    for (size_t i = 0; chosen && i < fields->count; i++) {
        struct swap swap = {.given = fields->items[i].value};

        buffer_clear(&value);
        state->carried |= swap_value(secrets, chosen, swap.given, &value);
        if (buffer_length(&value) == 0)
            continue;
        swap.sent = fields->items[i].value = http_fields_keep(fields, buffer_slice(&value));
        fields->items[i].sensitive = true;
        state->swaps = xreallocarray(state->swaps, state->swap_count + 1, sizeof(swap));
        state->swaps[state->swap_count++] = swap;
    }
    buffer_clear(&value);
    if (chosen) {
        const struct secret *signer =
            sandbox_secrets_signer(stage_sandbox(&state->stage), to, &exchange->request);

        state->carried |= swap_query(secrets, chosen, exchange->request.target, &value);
        state->carried |= signer ? UINT64_C(1) << (signer - secrets->list) : 0;
    }
    if (buffer_length(&value)) {
        state->given_target = exchange->request.target;
        exchange->request.target = http_fields_keep(fields, buffer_slice(&value));
        exchange->request.sensitive_url = true;
    }
    buffer_free(&value);
}

/* Puts the placeholders back in `fields`, which is the request's list or a copy of it. */
static void swap_out(const struct credentials_swap *state, struct http_fields *fields)
{
    for (size_t i = 0; i < fields->count; i++)
        for (size_t j = 0; j < state->swap_count; j++)
            if (slice_equals(fields->items[i].value, state->swaps[j].sent))
                fields->items[i].value = state->swaps[j].given;
}

static enum stage_result check_values(struct credentials_swap *state)
{
    for (uint64_t carried = state->carried; carried; carried &= carried - 1) {
        const struct secret *secret = &state->secrets->list[__builtin_ctzll(carried)];

        if (secret_is_usable(secret))
            continue;
        if (secret->kind == SECRET_LOGIN)
            return stage_refuse_because(&state->stage, REASON_SECRET_REQUIRED,
                                        "the secret %s holds no login yet; log in from the sandbox",
                                        secret->name);
        return stage_refuse_because(
            &state->stage, REASON_SECRET_UNAVAILABLE,
            "the secret %s has just expired or been set again; repeat the request", secret->name);
    }
    return STAGE_NEXT;
}

static bool asks_for_tokens(const struct exchange *exchange)
{
    const struct destination *to = &exchange->flow.destination;

    return oauth_find_login(exchange->flow.client->sandbox->secrets, &to->host, to->port,
                            http_path(&exchange->request));
}

static enum stage_result put_keys_in(struct stage *stage)
{
    struct exchange *exchange = stage->exchange;
    const struct secret *secret = find_restriction(exchange).secret;
    bool required = secret && secret->required;

    if (required && !exchange->tls)
        return stage_refuse_because(stage, REASON_SECRET_REQUIRED,
                                    "this host needs the secret %s, which is sent only over https",
                                    secret->name);
    if (check_fields(stage, &exchange->request.fields) != STAGE_NEXT)
        return STAGE_ANSWERED;
    swap_in(swap_of(stage), stage_sandbox(stage)->secrets);
    if (required && !swap_of(stage)->carried && !asks_for_tokens(exchange))
        return stage_refuse_because(stage, REASON_SECRET_REQUIRED,
                                    "a request to this host must carry the placeholder in $%s in a "
                                    "header; a run has it with --secret %s",
                                    secret->name, secret->name);
    return check_values(swap_of(stage));
}

static enum stage_need need(const struct exchange *exchange)
{
    if (!sandbox_has_secret_for(exchange->flow.client->sandbox, &exchange->flow.destination))
        return STAGE_UNNEEDED;

    const struct secret *secret = find_restriction(exchange).secret;

    return secret && (secret->required ||
                      find_foreign(exchange, exchange->request.target, &exchange->request.fields))
               ? STAGE_REQUIRED
               : STAGE_OPTIONAL;
}

static enum stage_result on_request(struct stage *stage, struct http_head *request,
                                    struct body_plan *plan)
{
    (void)request, (void)plan;
    return put_keys_in(stage);
}

/* A client would send the cookie back, and be refused for it. */
static enum stage_result on_response(struct stage *stage, struct http_head *response,
                                     struct body_plan *plan)
{
    (void)plan;
    if (find_restriction(stage->exchange).secret)
        http_fields_remove(&response->fields, SLICE("set-cookie"));
    return STAGE_NEXT;
}

/* A new value leaves a flow alone. One whose secret is gone from its host has lost its permission.
 */
static void check_still_granted(struct credentials_swap *state)
{
    const struct destination *to = &state->stage.exchange->flow.destination;
    const struct secrets *now = stage_sandbox(&state->stage)->secrets;
    uint64_t chosen = secrets_sent_to(now, &to->host, to->port);

    for (uint64_t carried = state->carried; carried; carried &= carried - 1) {
        const char *name = state->secrets->list[__builtin_ctzll(carried)].name;
        uint64_t same = chosen;

        while (same && strcmp(now->list[__builtin_ctzll(same)].name, name) != 0)
            same &= same - 1;
        if (!same)
            stage_refuse_because(&state->stage, REASON_REVOKED, "the secret %s is no longer for %s",
                                 name, to->host.text);
    }
}

static void review(struct stage *stage)
{
    struct credentials_swap *state = swap_of(stage);
    struct exchange *exchange = stage->exchange;
    struct http_fields given = {0};

    /* A later stage may have signed it as it stands, so nothing of it can be swapped again. */
    bool is_signed = state->carried && state->carried & state->secrets->aws;

    if (exchange->was_sent || is_signed)
        check_still_granted(state);
    if (exchange->phase >= PHASE_SENT || is_signed) {
        http_fields_copy(&given, &exchange->request.fields);
        swap_out(state, &given);
        if (is_signed) {
            http_fields_remove(&given, SLICE("authorization"));
            http_fields_remove(&given, SLICE("x-amz-security-token"));
        }
        check_fields(stage, &given);
        http_fields_free(&given);
        return;
    }
    swap_out(state, &exchange->request.fields);
    if (state->given_target.length)
        exchange->request.target = state->given_target;
    state->given_target = SLICE("");
    secrets_free(state->secrets);
    state->secrets = NULL;
    state->carried = state->swap_count = 0;
    put_keys_in(stage);
}

static void log_as_given(struct stage *stage, struct record *record)
{
    if (swap_of(stage)->given_target.length && stage->exchange->flow.worker->settings->log_queries)
        record->path = swap_of(stage)->given_target;
}

static void close_swap(struct stage *stage)
{
    secrets_free(swap_of(stage)->secrets);
    free(swap_of(stage)->swaps);
}

const struct stage_ops credentials_stage = {
    .name = "the check of credentials",
    .size = sizeof(struct credentials_swap),
    .used_by = sandbox_has_secrets,
    .need = need,
    .request = {.head = on_request, .trailers = check_fields},
    .response = {.head = on_response},
    .review = review,
    .log = log_as_given,
    .close = close_swap,
};
