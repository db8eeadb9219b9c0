#include "proxy/stages/package_head.h"

#include "common/text.h"
#include "secrets/swap.h"

static bool is_placeholder(const struct secrets *secrets, uint64_t chosen, struct slice text)
{
    for (; chosen; chosen &= chosen - 1)
        if (slice_equals(text, secrets->list[__builtin_ctzll(chosen)].placeholder))
            return true;
    return false;
}

/* Beside a token, registries want one of a few fixed words. Any other name could be data. */
static bool is_own_basic(const struct secrets *secrets, uint64_t chosen, struct slice password)
{
    static const char *const fillers[] = {"", "__token__", "token", "aws", "oauth2accesstoken"};
    struct slice user = slice_split(&password, ':');
    bool has_own_user = is_placeholder(secrets, chosen, user);
    bool has_own_password = is_placeholder(secrets, chosen, password);

    for (size_t i = 0; i < COUNT_OF(fillers); i++)
        if (has_own_password && slice_equals(user, slice_of(fillers[i])))
            return true;
    return has_own_user && (has_own_password || !password.length);
}

static void spell_authorization(const struct secrets *secrets, uint64_t chosen, struct slice value,
                                struct buffer *out)
{
    static const char *const schemes[] = {"", "Bearer ", "Basic ", "token "};
    struct buffer decoded = {0};

    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        struct slice scheme = slice_of(schemes[i]), token = slice_skip(value, scheme.length);

        if (slice_equals_nocase(slice_take(value, scheme.length), scheme) &&
            is_placeholder(secrets, chosen, token)) {
            buffer_printf(out, "%s%.*s", schemes[i], SLICE_ARGS(token));
            return;
        }
    }
    if (swap_decode_basic(value, &decoded) &&
        is_own_basic(secrets, chosen, buffer_slice(&decoded))) {
        buffer_append(out, SLICE("Basic "));
        text_base64(out, buffer_slice(&decoded));
    }
    buffer_free(&decoded);
}

bool package_head_write(const struct exchange *exchange, const struct package_head *wanted,
                        struct http_head *head)
{
    const struct secrets *secrets = exchange->flow.client->sandbox->secrets;
    const struct destination *to = wanted->to;
    struct slice given = http_fields_get(&exchange->request.fields, SLICE("authorization"));
    struct http_fields *fields = &head->fields;
    struct buffer authorization = {0};
    char authority[AUTHORITY_TEXT_SIZE];

    if (given.length && wanted->tls)
        spell_authorization(secrets, secrets_for(secrets, &to->host, to->port), given,
                            &authorization);
    authority_format(&to->host, to->port == (wanted->tls ? 443 : 80) ? 0 : to->port, authority);

    bool kept = !given.length || buffer_length(&authorization);

    fields->count = 0;
    head->accepts_trailers = false;
    head->target = http_fields_keep(fields, wanted->path);
    http_head_set_authority(head, slice_of(authority));
    http_fields_add(fields, SLICE("User-Agent"), SLICE("egressd"));
    http_fields_add(fields, SLICE("Accept"), slice_of(wanted->accept));
    http_fields_add(fields, SLICE("Accept-Encoding"), slice_of(wanted->gzip ? "gzip" : "identity"));
    if (buffer_length(&authorization))
        http_fields_set(fields, SLICE("Authorization"), buffer_slice(&authorization));
    buffer_free(&authorization);
    return kept;
}
