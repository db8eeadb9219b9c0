#include "ctl/agent/template.h"

#include <stdlib.h>

#include "common/control/message.h"
#include "common/text.h"
#include "common/units.h"

enum { KEY_END_LENGTH = 20, YEAR_SECONDS = 365 * 24 * 3600 };

static const char *const names[] = {
    [TEMPLATE_NONE] = "",
    [TEMPLATE_KEY] = "key, key_end",
    [TEMPLATE_LOGIN] = "answer, claims, scopes, time, expires_ms",
};

/* What stands between the braces; its `data` is NULL if this is no reference. */
static struct slice reference_in(const json_t *template)
{
    struct slice text = slice_of(json_string_value(template));

    return slice_starts_with(text, SLICE("${")) && text.data[text.length - 1] == '}'
               ? (struct slice){text.data + 2, text.length - 3}
               : (struct slice){0};
}

bool template_check(json_t *template, enum template_scope scope, struct diag *diag)
{
    struct slice path = reference_in(template);
    const char *key;
    json_t *member;

    json_object_foreach (template, key, member)
        if (!template_check(member, scope, diag))
            return false;
    for (size_t i = 0; i < json_array_size(template); i++)
        if (!template_check(json_array_get(template, i), scope, diag))
            return false;
    if (!path.data)
        return true;

    struct slice name = slice_split(&path, '|');

    for (struct slice rest = slice_of(names[scope]); rest.length;)
        if (slice_equals(slice_trim(slice_split(&rest, ',')), name))
            return true;

    char *problem = scope == TEMPLATE_NONE
                        ? xstrdup("can be used only in a credential")
                        : xasprintf("is not a value here; there are %s", names[scope]);

    diag_quote(diag, slice_of(json_string_value(template)), problem);
    free(problem);
    return false;
}

json_t *template_key_values(const char *placeholder)
{
    size_t length = strlen(placeholder);

    return must(json_pack("{ss ss}", "key", placeholder, "key_end",
                          placeholder + (length > KEY_END_LENGTH ? length - KEY_END_LENGTH : 0)));
}

/* The second part of a JWT (RFC 7519), or NULL. */
static json_t *claims_of(struct slice token)
{
    struct buffer decoded = {0};

    slice_split(&token, '.');

    char *encoded = slice_dup(slice_split(&token, '.'));

    for (char *at = encoded; (at = strpbrk(at, "-_"));)
        *at = *at == '-' ? '+' : '/';

    json_t *claims = text_from_base64(&decoded, slice_of(encoded))
                         ? json_loads(buffer_text(&decoded), 0, NULL)
                         : NULL;

    buffer_free(&decoded);
    free(encoded);
    return claims;
}

json_t *template_login_values(const json_t *login)
{
    json_t *answer = json_object_get(login, "answer"), *scopes = must(json_array());
    json_int_t stored = json_integer_value(json_object_get(login, "stored"));
    double seconds = json_number_value(json_object_get(answer, "expires_in"));
    char time[TIME_TEXT_SIZE];

    if (seconds <= 0 || seconds > YEAR_SECONDS)
        seconds = YEAR_SECONDS;
    for (struct slice rest = slice_of(message_text(answer, "scope")); rest.length;) {
        struct slice scope = slice_split(&rest, ' ');

        json_array_append_new(scopes, json_stringn(scope.data, scope.length));
    }
    return must(json_pack("{sO* so* so ss sI}", "answer", answer, "claims",
                          claims_of(slice_of(message_text(answer, "id_token"))), "scopes", scopes,
                          "time", time_format(stored, time), "expires_ms",
                          stored + (json_int_t)(seconds * 1000)));
}

json_t *template_fill(json_t *template, json_t *values)
{
    struct slice path = reference_in(template);
    const char *key;
    json_t *member;

    if (path.data) {
        do {
            struct slice name = slice_split(&path, '|');

            values = json_object_getn(values, name.data, name.length);
        } while (values && path.length);
        return json_deep_copy(values);
    }
    if (!json_is_object(template) && !json_is_array(template))
        return json_incref(template);

    json_t *filled = must(json_is_object(template) ? json_object() : json_array());

    json_object_foreach (template, key, member)
        json_object_set_new(filled, key, template_fill(member, values));
    for (size_t i = 0; i < json_array_size(template); i++)
        json_array_append_new(filled, template_fill(json_array_get(template, i), values));
    return filled;
}
