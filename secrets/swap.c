#include "secrets/swap.h"

#include "common/text.h"
#include "secrets/aws.h"
#include "secrets/jwt.h"

enum {
    LONGEST_SCHEME = 16,    /* "Bearer", "token", "Api-Key" */
    LONGEST_FILLER = 16,    /* the password beside a key that is the user: "x-oauth-basic" */
    LONGEST_USER_NAME = 31, /* anything longer, but for an e-mail address, may be a token */
    SWAPS_MAX = 8,          /* in one field, which bounds its growth */
};

static const struct slice credential_words[] = {
    SLICE("auth"),           SLICE("token"),        SLICE("secret"),
    SLICE("passw"),          SLICE("cookie"),       SLICE("credential"),
    SLICE("apikey"),         SLICE("accesskey"),    SLICE("subscriptionkey"),
    SLICE("applicationkey"), SLICE("functionskey"), SLICE("licensekey"),
};

static const char *const credential_parameters[] = {
    "key",           "apikey",         "token",           "accesstoken",     "authtoken",
    "apitoken",      "privatetoken",   "oauthtoken",      "jobtoken",        "auth",
    "authorization", "password",       "clientsecret",    "subscriptionkey", "sig",
    "signature",     "xamzcredential", "xgoogcredential", "awsaccesskeyid",
};

static const char *find(struct slice text, struct slice part)
{
    return text.length < part.length ? NULL
                                     : memmem(text.data, text.length, part.data, part.length);
}

bool swap_decode_basic(struct slice value, struct buffer *out)
{
    struct slice scheme = SLICE("Basic ");

    return slice_equals_nocase(slice_take(value, scheme.length), scheme) &&
           text_from_base64(out, slice_trim(slice_skip(value, scheme.length)));
}

/* The placeholder that comes first in `text`, or NULL. That of a login may have the header and
 * claims of a JWT before it, which `*place` then includes. */
static const struct secret *find_first(const struct secrets *secrets, uint64_t chosen,
                                       struct slice text, struct slice *place)
{
    const struct secret *first = NULL;

    chosen &= ~secrets->aws;
    for (size_t i = 0; i < secrets->count; i++) {
        const char *at =
            secret_is_chosen(chosen, i) ? find(text, secrets->list[i].placeholder) : NULL;

        if (at && (!first || at < place->data)) {
            first = &secrets->list[i];
            *place = (struct slice){at, first->placeholder.length};
        }
    }
    if (first && first->kind == SECRET_LOGIN) {
        size_t claims = jwt_unsigned_tail(slice_take(text, (size_t)(place->data - text.data)));

        *place = (struct slice){place->data - claims, place->length + claims};
    }
    return first;
}

static uint64_t swap_text(const struct secrets *secrets, uint64_t chosen, struct slice text,
                          struct buffer *out)
{
    const struct secret *secret;
    uint64_t swapped = 0;
    struct slice place = {0};

    for (int i = 0; i < SWAPS_MAX && (secret = find_first(secrets, chosen, text, &place)); i++) {
        size_t offset = (size_t)(place.data - text.data);

        buffer_append(out, slice_take(text, offset));
        buffer_append(out, secret->value);
        text = slice_skip(text, offset + place.length);
        swapped |= UINT64_C(1) << (secret - secrets->list);
    }
    if (swapped)
        buffer_append(out, text);
    return swapped;
}

uint64_t swap_value(const struct secrets *secrets, uint64_t chosen, struct slice value,
                    struct buffer *out)
{
    struct buffer given = {0}, real = {0};
    uint64_t swapped = swap_text(secrets, chosen, value, out);

    if (!swapped && swap_decode_basic(value, &given) &&
        (swapped = swap_text(secrets, chosen, buffer_slice(&given), &real))) {
        buffer_append(out, SLICE("Basic "));
        text_base64(out, buffer_slice(&real));
    }
    buffer_free(&given);
    buffer_free(&real);
    return swapped;
}

static bool is_placeholder(const struct secrets *secrets, uint64_t chosen, struct slice text)
{
    struct slice place = {0};

    return find_first(secrets, chosen, text, &place) && place.length == text.length;
}

/* Chooses those whose --in-query is `name`. */
static uint64_t find_by_parameter(const struct secrets *secrets, uint64_t chosen, struct slice name)
{
    uint64_t found = 0;

    for (; chosen && name.length; chosen &= chosen - 1)
        if (slice_equals(secrets->list[__builtin_ctzll(chosen)].parameter, name))
            found |= chosen & -chosen;
    return found;
}

/* The secret whose placeholder is the whole of a parameter that it is for, or NULL. */
static const struct secret *find_in_parameter(const struct secrets *secrets, uint64_t chosen,
                                              struct slice parameter)
{
    const struct secret *secret = NULL;
    struct buffer text = {0};
    struct slice place = {0};

    text_from_form(&text, slice_split(&parameter, '='));
    chosen = find_by_parameter(secrets, chosen, buffer_slice(&text));
    buffer_clear(&text);
    if (chosen) {
        text_from_form(&text, parameter);
        secret = find_first(secrets, chosen, buffer_slice(&text), &place);
    }
    if (place.length != buffer_length(&text))
        secret = NULL;
    buffer_free(&text);
    return secret;
}

uint64_t swap_query(const struct secrets *secrets, uint64_t chosen, struct slice target,
                    struct buffer *out)
{
    struct slice query = target;
    uint64_t swapped = 0;

    chosen &= secrets->in_query;
    slice_split(&query, '?');
    for (int swaps = 0; chosen && query.length && swaps < SWAPS_MAX;) {
        struct slice value = slice_split(&query, '&');
        const struct secret *secret = find_in_parameter(secrets, chosen, value);

        if (!secret)
            continue;
        slice_split(&value, '=');

        size_t offset = (size_t)(value.data - target.data);

        buffer_append(out, slice_take(target, offset));
        text_percent(out, secret->value);
        target = slice_skip(target, offset + value.length);
        swapped |= UINT64_C(1) << (secret - secrets->list);
        swaps++;
    }
    if (swapped)
        buffer_append(out, target);
    return swapped;
}

const struct secret *swap_find_signer(const struct secrets *secrets, uint64_t chosen,
                                      struct slice value)
{
    struct aws_authorization given;

    chosen &= secrets->aws;
    if (!chosen || !aws_parse_authorization(value, &given))
        return NULL;
    for (; chosen; chosen &= chosen - 1)
        if (slice_equals(secrets->list[__builtin_ctzll(chosen)].placeholder, given.key_id))
            return &secrets->list[__builtin_ctzll(chosen)];
    return NULL;
}

/* Services take a key as the user or as the password, so the other half must not be one. */
static bool is_own_basic(const struct secrets *secrets, uint64_t chosen, struct slice password)
{
    struct slice user = slice_split(&password, ':');

    if (is_placeholder(secrets, chosen, user))
        return password.length <= LONGEST_FILLER || is_placeholder(secrets, chosen, password);
    return is_placeholder(secrets, chosen, password) &&
           (user.length <= LONGEST_USER_NAME || find(user, SLICE("@")));
}

/* A placeholder, alone or after a scheme or the name of a cookie. */
static bool is_own_token(const struct secrets *secrets, uint64_t chosen, struct slice value)
{
    struct slice place = {0};

    return find_first(secrets, chosen, value, &place) &&
           place.data - value.data <= LONGEST_SCHEME &&
           place.data + place.length == value.data + value.length;
}

/* In lower case and without "-" and "_", which servers treat alike. */
static void append_folded(struct buffer *out, struct slice name)
{
    char *start = buffer_reserve(out, name.length), *end = start;

    for (size_t i = 0; i < name.length; i++)
        if (name.data[i] != '-' && name.data[i] != '_')
            *end++ = ascii_lower(name.data[i]);
    buffer_commit(out, (size_t)(end - start));
}

static bool has_credential_word(struct slice folded)
{
    for (size_t i = 0; i < COUNT_OF(credential_words); i++)
        for (size_t at = 0; at + credential_words[i].length <= folded.length; at++)
            if (folded.data[at] == credential_words[i].data[0] &&
                slice_starts_with(slice_skip(folded, at), credential_words[i]))
                return true;
    return false;
}

bool swap_is_foreign_field(const struct secrets *secrets, uint64_t chosen, struct slice name,
                           struct slice value)
{
    struct buffer text = {0};
    bool foreign;

    append_folded(&text, name);
    foreign = has_credential_word(buffer_slice(&text));
    buffer_clear(&text);
    if (foreign && swap_decode_basic(value, &text))
        foreign = !is_own_basic(secrets, chosen, buffer_slice(&text));
    else if (foreign)
        foreign = value.length > 0 && !is_own_token(secrets, chosen, value) &&
                  !swap_find_signer(secrets, chosen, value);
    buffer_free(&text);
    return foreign;
}

bool swap_is_foreign_query(const struct secrets *own, const struct secrets *secrets,
                           uint64_t chosen, struct slice target)
{
    struct buffer decoded = {0}, name = {0};
    bool foreign = false;

    slice_split(&target, '?');
    while (target.length && !foreign) {
        struct slice parameter = slice_split(&target, '&');

        if (own && find_in_parameter(own, own->in_query, parameter))
            continue;
        buffer_clear(&decoded);
        buffer_clear(&name);
        text_from_percent(&decoded, slice_split(&parameter, '='));
        foreign = find_by_parameter(secrets, chosen, buffer_slice(&decoded));
        append_folded(&name, buffer_slice(&decoded));
        for (size_t i = 0; i < COUNT_OF(credential_parameters); i++)
            foreign |= slice_equals(buffer_slice(&name), slice_of(credential_parameters[i]));
    }
    buffer_free(&decoded);
    buffer_free(&name);
    return foreign;
}
