#include "secrets/swap.h"

#include "common/text.h"

enum {
    LONGEST_SCHEME = 16,    /* "Bearer", "token", "Api-Key" */
    LONGEST_FILLER = 16,    /* the password beside a key that is the user: "x-oauth-basic" */
    LONGEST_USER_NAME = 31, /* anything longer, but for an e-mail address, may be a token */
    SWAPS_MAX = 8,          /* in one field, which bounds its growth */
};

static const char *const credential_words[] = {
    "auth",   "token",     "secret",          "passw",          "cookie",       "credential",
    "apikey", "accesskey", "subscriptionkey", "applicationkey", "functionskey", "licensekey",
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

/* The placeholder that comes first in `text`, or NULL. */
static const struct secret *find_first(const struct secrets *secrets, uint64_t chosen,
                                       struct slice text, size_t *offset)
{
    const struct secret *first = NULL;

    for (size_t i = 0; i < secrets->count; i++) {
        const char *at =
            secret_is_chosen(chosen, i) ? find(text, secrets->list[i].placeholder) : NULL;

        if (at && (!first || (size_t)(at - text.data) < *offset)) {
            first = &secrets->list[i];
            *offset = (size_t)(at - text.data);
        }
    }
    return first;
}

static uint64_t swap_text(const struct secrets *secrets, uint64_t chosen, struct slice text,
                          struct buffer *out)
{
    const struct secret *secret;
    uint64_t swapped = 0;
    size_t offset = 0;

    for (int i = 0; i < SWAPS_MAX && (secret = find_first(secrets, chosen, text, &offset)); i++) {
        buffer_append(out, slice_take(text, offset));
        buffer_append(out, secret->value);
        text = slice_skip(text, offset + secret->placeholder.length);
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
    for (size_t i = 0; i < secrets->count; i++)
        if (secret_is_chosen(chosen, i) && slice_equals(text, secrets->list[i].placeholder))
            return true;
    return false;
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
    size_t offset = 0;

    return find_first(secrets, chosen, value, &offset) && offset <= LONGEST_SCHEME &&
           is_placeholder(secrets, chosen, slice_skip(value, offset));
}

/* In lower case and without "-" and "_", which servers treat alike. */
static void append_folded(struct buffer *out, struct slice name)
{
    for (size_t i = 0; i < name.length; i++)
        if (name.data[i] != '-' && name.data[i] != '_')
            buffer_append_byte(out, ascii_lower(name.data[i]));
}

bool swap_is_foreign_field(const struct secrets *secrets, uint64_t chosen, struct slice name,
                           struct slice value)
{
    struct buffer text = {0};
    bool foreign = false;

    append_folded(&text, name);
    for (size_t i = 0; i < COUNT_OF(credential_words) && !foreign; i++)
        foreign = find(buffer_slice(&text), slice_of(credential_words[i])) != NULL;
    buffer_clear(&text);
    if (foreign && swap_decode_basic(value, &text))
        foreign = !is_own_basic(secrets, chosen, buffer_slice(&text));
    else if (foreign)
        foreign = value.length > 0 && !is_own_token(secrets, chosen, value);
    buffer_free(&text);
    return foreign;
}

bool swap_is_foreign_query(struct slice target)
{
    struct buffer decoded = {0}, name = {0};
    bool foreign = false;

    slice_split(&target, '?');
    while (target.length && !foreign) {
        struct slice parameter = slice_split(&target, '&');

        buffer_clear(&decoded);
        buffer_clear(&name);
        text_from_percent(&decoded, slice_split(&parameter, '='));
        append_folded(&name, buffer_slice(&decoded));
        for (size_t i = 0; i < COUNT_OF(credential_parameters); i++)
            foreign |= slice_equals(buffer_slice(&name), slice_of(credential_parameters[i]));
    }
    buffer_free(&decoded);
    buffer_free(&name);
    return foreign;
}
