/* Stands between a sandbox and the token URL of an --oauth secret: puts the refresh token into the
 * request, and takes the tokens out of the answer. Requests take turns, across all of the sandboxes
 * that share the login, since a refresh token that is used twice ends it. */
#include "proxy/stages/stages.h"

#include <stdlib.h>

#include "common/control/message.h"
#include "proxy/sandbox/secret_requests.h"
#include "secrets/oauth.h"

struct token_exchange {
    struct stage stage;
    struct secret_request request;
    struct secrets *secrets;    /* held */
    const struct secret *login; /* as it was when the request came, and later when it left */
    enum { BEFORE_TURN, AWAITING_TURN, HAS_TURN, STORING, STORED } step;
    bool is_refresh;
    struct buffer answer; /* with placeholders */
};

static struct token_exchange *state_of(struct stage *stage)
{
    return CONTAINER_OF(stage, struct token_exchange, stage);
}

static bool used_by(const struct sandbox *sandbox)
{
    return sandbox->secrets && sandbox->secrets->logins;
}

static const struct secret *find_login(const struct exchange *exchange)
{
    const struct destination *to = &exchange->flow.destination;

    return oauth_find_login(exchange->flow.client->sandbox->secrets, &to->host, to->port,
                            http_path(&exchange->request));
}

static enum stage_need need(const struct exchange *exchange)
{
    return find_login(exchange) ? STAGE_REQUIRED : STAGE_UNNEEDED;
}

static void take_login(struct stage *stage)
{
    struct token_exchange *state = state_of(stage);

    secrets_free(state->secrets);
    state->secrets = secrets_hold(stage_sandbox(stage)->secrets);
    state->login = find_login(stage->exchange);
}

/* Takes over `body`. */
static enum stage_result reply_json(struct stage *stage, const struct refusal *why, json_t *body)
{
    struct http_head response = {.status = why ? 400 : 200};
    char *text = must(json_dumps(must(body), JSON_COMPACT));

    http_fields_add(&response.fields, SLICE("Content-Type"), SLICE("application/json"));
    http_fields_add(&response.fields, SLICE("Cache-Control"), SLICE("no-store"));
    stage_reply(stage, why, &response, slice_of(text));
    json_decref(body);
    free(text);
    return STAGE_ANSWERED;
}

/* In the form of RFC 6749, section 5.2, on which a client asks its user to log in. */
static enum stage_result refuse_grant(struct stage *stage, const char *error, const char *problem)
{
    struct refusal why;

    refusal_set(&why, REASON_SECRET_REQUIRED, "the secret %s %s", state_of(stage)->login->name,
                problem);
    return reply_json(stage, &why,
                      json_pack("{ss ss}", "error", error, "error_description", why.message));
}

static enum stage_result on_request(struct stage *stage, struct http_head *request,
                                    struct body_plan *plan)
{
    const struct secret *login = state_of(stage)->login;
    struct slice query = request->target, path = slice_split(&query, '?');

    if (!stage->exchange->tls || !http_method_is(request, SLICE("POST")) ||
        !slice_equals(path, login->login.path) || oauth_query_has_grant(query))
        return stage_refuse_because(stage, REASON_SECRET_REQUIRED,
                                    "the secret %s gets its tokens only by a POST to %.*s, with "
                                    "the grant in the body",
                                    login->name, SLICE_ARGS(login->login.url));
    *plan = (struct body_plan){
        .use = BODY_HOLD, .limit = OAUTH_BODY_MAX, .name = "a request for tokens"};
    return STAGE_NEXT;
}

static void on_answered(struct secret_request *request, const char *error)
{
    struct token_exchange *state = CONTAINER_OF(request, struct token_exchange, request);

    if (error) {
        stage_refuse_because(&state->stage, REASON_SECRET_UNAVAILABLE,
                             "the secret %s cannot take new tokens: %s", state->login->name, error);
    } else if (state->step == STORING) {
        state->step = STORED;
        stage_resume(&state->stage, DOWNLOAD);
    } else {
        state->step = HAS_TURN;
        stage_resume(&state->stage, UPLOAD);
    }
}

/* The server must read the body as it was read here. */
static void declare_type(struct http_fields *fields, bool is_json)
{
    http_fields_remove(fields, SLICE("content-type"));
    http_fields_add(fields, SLICE("Content-Type"),
                    is_json ? SLICE("application/json")
                            : SLICE("application/x-www-form-urlencoded"));
}

static enum stage_result send_grant(struct stage *stage, struct slice body,
                                    const struct oauth_request *request)
{
    struct token_exchange *state = state_of(stage);
    int64_t stored_before_ms = state->login->login.stored_ms;
    struct buffer real = {0};

    take_login(stage);
    declare_type(&stage->exchange->request.fields, request->is_json);
    state->is_refresh = request->grant == GRANT_OWN_REFRESH;
    if (!state->is_refresh)
        return STAGE_NEXT;
    if (state->login->login.refresh_token.length == 0)
        return refuse_grant(stage, "invalid_grant", "holds no refresh token; log in again");
    /* Another request refreshed while this one waited. To do so again could revoke its token. */
    if (state->login->login.stored_ms != stored_before_ms && state->login->login.answer)
        return reply_json(stage, NULL, json_deep_copy(state->login->login.answer));
    oauth_write_refresh(state->login, body, request, &real);
    stage_emit(stage, buffer_slice(&real));
    buffer_free(&real);
    return STAGE_NEXT;
}

static enum stage_result on_request_body(struct stage *stage, struct slice body, bool last)
{
    struct token_exchange *state = state_of(stage);
    const struct secret *login = state->login;
    struct oauth_request request;
    struct diag diag;

    if (!last)
        return STAGE_MORE;
    if (!oauth_read_request(login, body, &request, &diag))
        return stage_refuse_because(stage, REASON_UNREADABLE_REQUEST,
                                    "a request for tokens cannot be read: %s", diag.text);
    if (request.grant == GRANT_EXCHANGE)
        return refuse_grant(stage, "unsupported_grant_type",
                            "cannot be exchanged for another credential");
    if (request.grant == GRANT_OTHER_REFRESH &&
        (login->required || (login->own_only && !login->lifts_own_only)))
        return refuse_grant(stage, "invalid_grant",
                            "is refreshed only with its own placeholder; log in again, or admit "
                            "other tokens with --other-credentials");
    if (state->step == HAS_TURN)
        return send_grant(stage, body, &request);
    if (state->step == BEFORE_TURN) {
        state->step = AWAITING_TURN;
        state->request.done = on_answered;
        secret_request_open(stage->exchange->flow.worker->secret_requests, &state->request,
                            stage_sandbox(stage), login->name);
    }
    return STAGE_WAIT;
}

static enum stage_result on_response(struct stage *stage, struct http_head *response,
                                     struct body_plan *plan)
{
    if (response->status / 100 == 2)
        *plan = (struct body_plan){
            .use = BODY_HOLD, .limit = OAUTH_BODY_MAX, .name = "the answer of a token URL"};
    else
        secret_request_close(&state_of(stage)->request);
    return STAGE_NEXT;
}

/* Or a sandbox could log in as a stranger, and send data to that account from every run. */
static enum stage_result refuse_other_account(struct stage *stage)
{
    const struct secret *login = state_of(stage)->login;
    const struct sandbox *sandbox = stage_sandbox(stage);
    struct refusal why;

    refusal_set(&why, REASON_SECRET_REQUIRED,
                "the secret %s is logged in to another account; to change accounts, remove it and "
                "set it again",
                login->name);
    FIX_SET(&why.fix, (login->borrowed ? sandbox->parent : sandbox)->name, "secret", "rm",
            login->name);
    return stage_refuse(stage, &why);
}

static enum stage_result take_tokens(struct stage *stage, struct slice body)
{
    struct token_exchange *state = state_of(stage);
    struct slice account = state->login->login.account;
    struct diag diag;
    json_t *tokens;

    if (!oauth_read_answer(state->login, body, state->is_refresh, &state->answer, &tokens, &diag))
        return stage_refuse_because(stage, REASON_BAD_RESPONSE,
                                    "the answer of the token URL of %s cannot be read: %s",
                                    state->login->name, diag.text);
    if (!tokens)
        return STAGE_NEXT;
    if (account.length && !slice_equals(account, slice_of(message_text(tokens, "account")))) {
        json_decref(tokens);
        return refuse_other_account(stage);
    }
    state->step = STORING;
    secret_request_store(&state->request, tokens);
    return STAGE_WAIT;
}

static enum stage_result on_response_body(struct stage *stage, struct slice body, bool last)
{
    struct token_exchange *state = state_of(stage);

    if (!last)
        return STAGE_MORE;
    if (state->step == HAS_TURN)
        return take_tokens(stage, body);
    if (state->step != STORED)
        return STAGE_WAIT;
    stage_emit(stage, buffer_slice(&state->answer));
    return STAGE_NEXT;
}

static void review(struct stage *stage)
{
    const struct secret *before = state_of(stage)->login, *now = find_login(stage->exchange);

    if (!now || !slice_equals(now->login.refresh_placeholder, before->login.refresh_placeholder))
        stage_refuse_because(stage, REASON_REVOKED, "the secret %s has been removed", before->name);
}

static void close_exchange(struct stage *stage)
{
    struct token_exchange *state = state_of(stage);

    secret_request_close(&state->request);
    secrets_free(state->secrets);
    buffer_free(&state->answer);
}

const struct stage_ops login_stage = {
    .name = "the keeping of a login",
    .size = sizeof(struct token_exchange),
    .used_by = used_by,
    .need = need,
    .open = take_login,
    .request = {.head = on_request, .data = on_request_body},
    .response = {.head = on_response, .data = on_response_body},
    .review = review,
    .close = close_exchange,
};
