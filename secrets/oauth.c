#include "secrets/oauth.h"

#include "common/clock.h"
#include "common/text.h"
#include "content/json_check.h"
#include "content/json_text.h"
#include "rules/path_glob.h"
#include "secrets/jwt.h"

/* Nothing is sent on in its place, so an ID token needs no placeholder of its own. */
#define ID_TOKEN_SIGNATURE "EGRESSUNSIGNED00"

enum { ACCESS, REFRESH, ID, TOKENS, ERROR = TOKENS, MEMBERS };
enum { SHORTEST_COPY = 8 }; /* anything shorter may stand elsewhere by chance */

static const char *const answer_keys[MEMBERS] = {"access_token", "refresh_token", "id_token",
                                                 "error"};
static const char *const request_keys[] = {"grant_type", "refresh_token"};

static struct slice without_end_slashes(struct slice path)
{
    while (path.length && path.data[path.length - 1] == '/')
        path.length--;
    return path;
}

static bool may_be_token_path(const struct secret *login, struct slice path)
{
    struct readings readings = {0};
    bool may = !readings_of_path(&readings, path);

    for (size_t i = 0; !may && i < readings.count; i++)
        may = slice_equals_nocase(without_end_slashes(readings_at(&readings, i)),
                                  without_end_slashes(login->login.path));
    readings_free(&readings);
    return may;
}

const struct secret *oauth_find_login(const struct secrets *secrets, const struct host *host,
                                      uint16_t port, struct slice path)
{
    for (uint64_t logins = secrets ? secrets->logins : 0; logins; logins &= logins - 1) {
        const struct secret *login = &secrets->list[__builtin_ctzll(logins)];

        if (pattern_match(login->login.host, host, port) == MATCH_YES &&
            may_be_token_path(login, path))
            return login;
    }
    return NULL;
}

static bool is_json(struct slice body)
{
    return slice_starts_with(slice_trim(body), SLICE("{"));
}

/* As json_text_pick(). */
static const char *pick_form(struct slice form, const char *const *keys, size_t count,
                             struct slice *values)
{
    struct buffer name = {0};
    const char *repeated = NULL;

    while (form.length && !repeated) {
        struct slice value = slice_split(&form, '&');

        buffer_clear(&name);
        text_from_form(&name, slice_split(&value, '='));
        for (size_t i = 0; i < count; i++) {
            if (!slice_equals_nocase(buffer_slice(&name), slice_of(keys[i])))
                continue;
            if (values[i].data)
                repeated = keys[i];
            values[i] = value;
        }
    }
    buffer_free(&name);
    return repeated;
}

bool oauth_query_has_grant(struct slice query)
{
    struct slice values[COUNT_OF(request_keys)] = {0};

    pick_form(query, request_keys, COUNT_OF(request_keys), values);
    return values[0].data || values[1].data;
}

/* Sets `values`, which are zeroed, to places in `body`. A JSON value has its quotes. */
static bool pick(struct slice body, const char *const *keys, size_t count, struct slice *values,
                 struct diag *diag)
{
    if (is_json(body) && !json_check(body, 0, NULL))
        return diag_set(diag, "it is not valid JSON, or has a key twice");

    const char *repeated =
        (is_json(body) ? json_text_pick : pick_form)(slice_trim(body), keys, count, values);

    return !repeated || diag_set(diag, "it has %s twice", repeated);
}

static void decode(struct slice body, struct slice value, struct buffer *out)
{
    if (!is_json(body))
        text_from_form(out, value);
    else if (json_text_type(value) == JSON_TOKEN_STRING)
        json_text_decode(value, out);
}

/* Appends `*rest`, an end of `body`, as far as `old`, and then `text` in place of that. */
static void splice(struct slice body, struct slice *rest, struct slice old, struct slice text,
                   struct buffer *out)
{
    size_t before = (size_t)(old.data - rest->data);

    buffer_append(out, slice_take(*rest, before));
    (is_json(body) ? text_json : text_percent)(out, text);
    *rest = slice_skip(*rest, before + old.length);
}

bool oauth_read_request(const struct secret *login, struct slice body,
                        struct oauth_request *request, struct diag *diag)
{
    struct slice values[COUNT_OF(request_keys)] = {0};
    struct buffer grant = {0}, token = {0};

    if (!pick(body, request_keys, COUNT_OF(request_keys), values, diag))
        return false;
    *request = (struct oauth_request){GRANT_LOGIN, is_json(body), values[1]};
    decode(body, values[0], &grant);
    decode(body, values[1], &token);
    if (strstr(buffer_text(&grant), "token-exchange"))
        request->grant = GRANT_EXCHANGE;
    else if (slice_equals(buffer_slice(&grant), SLICE("refresh_token")))
        request->grant = slice_equals(buffer_slice(&token), login->login.refresh_placeholder)
                             ? GRANT_OWN_REFRESH
                             : GRANT_OTHER_REFRESH;
    else if (buffer_length(&token))
        request->grant = GRANT_OTHER_REFRESH;
    buffer_free(&grant);
    buffer_free(&token);
    return true;
}

void oauth_write_refresh(const struct secret *login, struct slice body,
                         const struct oauth_request *request, struct buffer *out)
{
    struct slice rest = body;

    splice(body, &rest, request->refresh_token, login->login.refresh_token, out);
    buffer_append(out, rest);
}

/* Some services nest a second set of tokens, for which there are no placeholders. */
static bool has_inner_token(struct slice body)
{
    struct json_reader reader;
    struct json_token token;
    bool found = false;

    json_reader_start(&reader, body, 0);
    while (!found && json_reader_next(&reader, &token))
        for (size_t i = 0; token.type == JSON_TOKEN_KEY && token.depth > 1 && i < TOKENS; i++)
            found |= json_text_equals(json_token_text(body, &token), slice_of(answer_keys[i]));
    json_reader_finish(&reader, NULL);
    return found;
}

static void append_placeholder(const struct secret *login, size_t which, struct slice token,
                               struct buffer *out)
{
    size_t signature = which == REFRESH ? 0 : jwt_signature(token).length;

    if (signature)
        buffer_append(out, slice_take(token, token.length - signature));
    buffer_append(out, which == ACCESS    ? login->placeholder
                       : which == REFRESH ? login->login.refresh_placeholder
                                          : SLICE(ID_TOKEN_SIGNATURE));
}

static void overwrite_copies(struct buffer *text, struct slice token)
{
    char *at = text->data + text->start, *end = text->data + text->end;

    while (token.length >= SHORTEST_COPY &&
           (at = memmem(at, (size_t)(end - at), token.data, token.length)))
        memset(at, '*', token.length);
}

static void write_answer(const struct secret *login, struct slice body, const struct slice *places,
                         const struct buffer *tokens, struct buffer *out)
{
    struct buffer placeholder = {0};
    struct slice rest = body;

    for (;;) {
        size_t next = TOKENS;

        for (size_t i = 0; i < TOKENS; i++)
            if (buffer_length(&tokens[i]) && places[i].data >= rest.data &&
                (next == TOKENS || places[i].data < places[next].data))
                next = i;
        if (next == TOKENS)
            break;
        buffer_clear(&placeholder);
        append_placeholder(login, next, buffer_slice(&tokens[next]), &placeholder);
        splice(body, &rest, places[next], buffer_slice(&placeholder), out);
    }
    buffer_append(out, rest);
    for (size_t i = 0; i < TOKENS; i++) {
        size_t quote = is_json(body);

        if (buffer_length(&tokens[i]) == 0)
            continue;
        overwrite_copies(out, buffer_slice(&tokens[i]));
        overwrite_copies(out, slice_skip(slice_take(places[i], places[i].length - quote), quote));
    }
    buffer_free(&placeholder);
}

/* Leaves out what is empty, or is not text. */
static void set_text(json_t *object, const char *key, struct slice text)
{
    if (text.length && !memchr(text.data, '\0', text.length))
        json_object_set_new(object, key, json_stringn(text.data, text.length));
}

/* OpenID Connect names the account in a token, and Anthropic beside it. */
static void name_account(json_t *current, const struct buffer *tokens, const json_t *answer)
{
    const json_t *uuid = json_object_get(json_object_get(answer, "account"), "uuid");
    struct buffer account = {0};

    jwt_subject(buffer_slice(&tokens[ID]), &account);
    if (buffer_length(&account) == 0)
        jwt_subject(buffer_slice(&tokens[ACCESS]), &account);
    if (buffer_length(&account) == 0)
        buffer_append(&account, slice_of(json_string_value(uuid)));
    set_text(current, "account", buffer_slice(&account));
    buffer_free(&account);
}

/* What the answer to a refresh leaves out stays as it was (RFC 6749, section 6). */
static json_t *describe(const struct secret *login, const struct buffer *tokens, struct slice given,
                        bool is_refresh)
{
    json_t *current = must(json_pack("{sI}", "stored", (json_int_t)clock_wall_ms()));
    json_t *answer = json_loadb(given.data, given.length, 0, NULL);

    name_account(current, tokens, answer);
    if (is_refresh) {
        json_t *earlier = json_deep_copy(login->login.answer);

        set_text(current, "refresh_token", login->login.refresh_token);
        set_text(current, "account", login->login.account);
        json_object_update_missing(answer, earlier);
        json_decref(earlier);
    }
    set_text(current, "previous", login->value);
    set_text(current, "value", buffer_slice(&tokens[ACCESS]));
    set_text(current, "refresh_token", buffer_slice(&tokens[REFRESH]));
    json_object_set_new(current, "answer", answer);
    return current;
}

static bool check_tokens(const struct buffer *tokens, struct diag *diag)
{
    for (size_t i = 0; i < ID; i++) {
        struct slice token = buffer_slice(&tokens[i]);

        if (i != ACCESS && token.length == 0)
            continue;
        if (!secret_check_value(token, diag))
            return diag_prefix(diag, "%s", answer_keys[i]);
        for (size_t j = 0; j < token.length; j++)
            if ((uint8_t)token.data[j] > '~')
                return diag_set(diag, "its %s is not ASCII", answer_keys[i]);
    }
    return true;
}

bool oauth_read_answer(const struct secret *login, struct slice body, bool is_refresh,
                       struct buffer *out, json_t **tokens, struct diag *diag)
{
    struct slice places[MEMBERS] = {0};
    struct buffer found[TOKENS] = {0};

    *tokens = NULL;
    if (!pick(body, answer_keys, MEMBERS, places, diag))
        return false;
    if (is_json(body) && has_inner_token(body))
        return diag_set(diag, "it has tokens inside another object");
    if (!places[ACCESS].length && !places[REFRESH].length && !places[ID].length) {
        buffer_append(out, body);
        return places[ERROR].length || diag_set(diag, "it has neither access_token nor error");
    }
    for (size_t i = 0; i < TOKENS; i++)
        decode(body, places[i], &found[i]);

    bool ok = check_tokens(found, diag);

    if (ok) {
        write_answer(login, body, places, found, out);
        *tokens = describe(login, found, buffer_slice(out), is_refresh);
    }
    for (size_t i = 0; i < TOKENS; i++)
        buffer_free(&found[i]);
    return ok;
}
