#include "secrets/secrets.h"

#include <stdlib.h>

#include "common/clock.h"
#include "secrets/encodings.h"
#include "secrets/jwt.h"
#include "secrets/placeholder.h"

bool secret_check_name(const char *name, struct diag *diag)
{
    size_t length = strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_");

    if (length > 0 && length <= SECRET_NAME_MAX && !name[length] && (*name < '0' || *name > '9'))
        return true;
    return diag_set(diag,
                    "a secret is named like its environment variable, such as API_KEY: up to "
                    "%d letters, digits and underscores, not starting with a digit",
                    SECRET_NAME_MAX);
}

bool secret_check_value(struct slice value, struct diag *diag)
{
    if (value.length == 0)
        return diag_set(diag, "the value is empty");
    for (size_t i = 0; i < value.length; i++) {
        uint8_t byte = (uint8_t)value.data[i];

        if (byte == '\n' || byte == '\r')
            return diag_set(diag, "the value has a line break inside, which no header can carry; "
                                  "give the key alone, on one line");
        if (byte < ' ' || byte == 0x7f)
            return diag_set(diag,
                            "byte %zu of the value is a control character, which no header "
                            "can carry",
                            i + 1);
    }
    if (value.length < SECRET_SHORTEST || value.length > SECRET_LONGEST)
        return diag_set(diag, "the value must be from %d to %d bytes long", SECRET_SHORTEST,
                        SECRET_LONGEST);
    return true;
}

struct pattern *secret_parse_host(struct slice text, struct diag *diag)
{
    struct pattern *pattern = pattern_parse(text, PATTERN_WEB_PORTS, diag);

    if (!pattern)
        return NULL;
    if (pattern_is_everything(pattern))
        diag_set(diag, "a secret bound to `*` would be handed to any host that the sandbox can "
                       "reach; name the hosts of its service");
    else if (pattern->kind == PATTERN_REGEX || pattern->kind == PATTERN_RANGE)
        diag_set(diag, "a regular expression or an address range could cover a stranger's host; "
                       "bind a secret to names, *.DOMAIN or single addresses");
    else
        return pattern;
    pattern_free(pattern);
    return NULL;
}

static struct slice text_at(const json_t *object, const char *key)
{
    const json_t *text = json_object_get(object, key);

    return (struct slice){json_string_value(text), json_string_length(text)};
}

static bool check_optional_values(const json_t *object, struct diag *diag)
{
    static const char *const keys[] = {"previous", "refresh_token", "key_id", "session_token"};

    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (json_object_get(object, keys[i]) && !secret_check_value(text_at(object, keys[i]), diag))
            return diag_prefix(diag, "%s", keys[i]);
    return true;
}

bool secret_check_current(const json_t *current, struct diag *diag)
{
    return secret_check_value(text_at(current, "value"), diag) &&
           check_optional_values(current, diag);
}

bool secret_check_parameter(struct slice name, struct diag *diag)
{
    bool ok = name.length > 0 && name.length <= SECRET_NAME_MAX;

    for (size_t i = 0; ok && i < name.length; i++)
        ok = name.data[i] > ' ' && name.data[i] <= '~' && !strchr("&=?#%+", name.data[i]);
    return ok || diag_set(diag, "--in-query takes the name of a parameter alone, such as api_key");
}

bool secret_parse_token_url(struct slice url, struct secret_login *login, struct diag *diag)
{
    const struct slice scheme = SLICE("https://");
    struct slice rest = slice_skip(url, scheme.length), after = rest;
    struct slice authority = slice_split(&after, '/');
    bool ok = slice_equals_nocase(slice_take(url, scheme.length), scheme) &&
              authority.length < rest.length;

    for (size_t i = 0; ok && i < rest.length; i++)
        ok = rest.data[i] > ' ' && rest.data[i] <= '~' && !strchr("?#*@", rest.data[i]);
    if (!ok)
        return diag_set(diag, "a token URL is https, with a path and no query, such as "
                              "https://auth.example.com/oauth/token");
    login->url = url;
    login->path = slice_skip(rest, authority.length);
    login->host = secret_parse_host(authority, diag);
    return login->host;
}

static bool check_placeholder(struct slice placeholder, struct diag *diag)
{
    return (placeholder.length >= PLACEHOLDER_SHORTEST && secret_check_value(placeholder, NULL)) ||
           diag_set(diag, "the placeholder must be one line of %d characters or more",
                    PLACEHOLDER_SHORTEST);
}

static bool read_login(struct secret *secret, const json_t *entry, struct diag *diag)
{
    const json_t *current = json_object_get(entry, "current");
    struct secret_login *login = &secret->login;

    secret->kind = SECRET_LOGIN;
    login->refresh_placeholder = text_at(entry, "refresh_placeholder");
    login->refresh_token = text_at(current, "refresh_token");
    login->account = text_at(current, "account");
    login->answer = json_object_get(current, "answer");
    login->stored_ms = json_integer_value(json_object_get(current, "stored"));
    return check_placeholder(login->refresh_placeholder, diag) &&
           secret_parse_token_url(text_at(entry, "oauth"), login, diag);
}

static bool read_aws(struct secret *secret, const json_t *keys, struct diag *diag)
{
    secret->kind = SECRET_AWS;
    secret->aws.key_id = text_at(keys, "key_id");
    secret->aws.session_token = text_at(keys, "session_token");
    if (secret->value.length && !secret->aws.key_id.length)
        return diag_set(diag, "AWS keys need a key_id");
    return check_optional_values(keys, diag);
}

/* Where the value comes from, and how it is sent. */
static bool read_source(struct secret *secret, const json_t *entry, struct diag *diag)
{
    const json_t *current = json_object_get(entry, "current"), *aws = json_object_get(entry, "aws");
    bool has_value = json_object_get(entry, "value"), is_login = json_object_get(entry, "oauth");
    json_int_t ttl_ms = json_integer_value(json_object_get(entry, "ttl_ms"));

    secret->command = text_at(entry, "command").data;
    secret->parameter = text_at(entry, "in_query");
    secret->value = text_at(has_value ? entry : current, "value");
    secret->previous = text_at(current, "previous");
    secret->expires_ms = json_integer_value(json_object_get(current, "expires"));
    if (has_value + is_login + !!secret->command != 1 || (has_value && current))
        return diag_set(diag, "expected one of the keys value, command and oauth");
    if (aws && (is_login || secret->parameter.data))
        return diag_set(diag, "--aws goes with neither --oauth nor --in-query");
    if (secret->command && (ttl_ms < SECRET_TTL_SHORTEST_MS || ttl_ms > SECRET_TTL_LONGEST_MS))
        return diag_set(diag, "the ttl must be from 1s to 7d");
    return (!has_value || secret_check_value(secret->value, diag)) &&
           (!current || secret_check_current(current, diag)) &&
           (!secret->parameter.data || secret_check_parameter(secret->parameter, diag)) &&
           (!is_login || read_login(secret, entry, diag)) &&
           (!aws || read_aws(secret, has_value ? aws : current, diag));
}

static bool read_secret(struct secret *secret, json_t *entry, struct diag *diag)
{
    json_t *hosts, *host, *object;
    int required = 0, own_only = 0, lifts = 0, borrowed = 0, of_run = 0;
    const char *text;
    json_int_t number;
    size_t index;

    /* read_source() takes those that are only checked here. */
    if (json_unpack(entry,
                    "{s:s%, s:o, s?b s?b s?b s?b s?b, s?s s?s s?s s?s s?s, s?I s?I, s?o s?o !}",
                    "placeholder", &secret->placeholder.data, &secret->placeholder.length, "hosts",
                    &hosts, "require", &required, "own_only", &own_only, "other_credentials",
                    &lifts, "borrowed", &borrowed, "of_run", &of_run, "value", &text, "in_query",
                    &text, "command", &text, "oauth", &text, "refresh_placeholder", &text, "ttl_ms",
                    &number, "set", &number, "aws", &object, "current", &object) < 0)
        return diag_set(diag, "expected the keys value, placeholder, hosts, require and own_only");
    secret->required = required;
    secret->own_only = own_only;
    secret->lifts_own_only = lifts;
    secret->borrowed = borrowed;
    secret->of_run = of_run;
    if (!read_source(secret, entry, diag) || !check_placeholder(secret->placeholder, diag))
        return false;
    if (json_array_size(hosts) == 0 || json_array_size(hosts) > SECRET_HOSTS_MAX)
        return diag_set(diag, "a secret needs from 1 to %d hosts", SECRET_HOSTS_MAX);
    json_array_foreach (hosts, index, host) {
        secret->hosts[index] = secret_parse_host(slice_of(json_string_value(host)), diag);
        if (!secret->hosts[index])
            return false;
        secret->host_count++;
    }
    return true;
}

/* A sandbox knows the rest of a JWT, so its signature alone is as good as the whole. */
static void index_secret(struct secrets *secrets, unsigned index)
{
    const struct secret *secret = &secrets->list[index];
    const struct slice values[] = {
        secret->value,
        secret->previous,
        secret->login.refresh_token,
        secret->kind == SECRET_LOGIN ? jwt_signature(secret->value) : SLICE(""),
        secret->aws.key_id,
        secret->aws.session_token,
    };

    for (size_t i = 0; i < COUNT_OF(values); i++)
        if (values[i].length >= SECRET_SHORTEST)
            encodings_add(&secrets->encodings, values[i], index);
    secrets->logins |= (uint64_t)(secret->kind == SECRET_LOGIN) << index;
    secrets->aws |= (uint64_t)(secret->kind == SECRET_AWS) << index;
    secrets->in_query |= (uint64_t)(secret->parameter.length > 0) << index;
    secrets->commands |= (uint64_t)(secret->command != NULL) << index;
}

static bool read_document(struct secrets *secrets, struct diag *diag)
{
    json_int_t version = json_integer_value(json_object_get(secrets->document, "version"));
    json_t *entries = json_object_get(secrets->document, "secrets"), *entry;
    const char *name;

    if (version > SECRETS_VERSION)
        return diag_set(diag,
                        "the file has version %" JSON_INTEGER_FORMAT ", and this release "
                        "reads %d; upgrade egressd",
                        version, SECRETS_VERSION);
    if (version < 1 || !json_is_object(entries) || json_object_size(secrets->document) != 2)
        return diag_set(diag, "expected {\"version\": 1, \"secrets\": {...}}");
    if (json_object_size(entries) > SECRETS_MAX)
        return diag_set(diag, "a sandbox can have at most %d secrets", SECRETS_MAX);
    secrets->list = xcalloc(json_object_size(entries) + 1, sizeof *secrets->list);
    json_object_foreach (entries, name, entry) {
        struct secret *secret = &secrets->list[secrets->count++];

        secret->name = name;
        if (!secret_check_name(name, diag))
            return false;
        if (!read_secret(secret, entry, diag))
            return diag_prefix(diag, "%s", name);
        index_secret(secrets, (unsigned)secrets->count - 1);
    }
    multi_search_seal(&secrets->encodings);
    return true;
}

struct secrets *secrets_compile(struct slice text, struct diag *diag)
{
    struct secrets *secrets = xcalloc(1, sizeof *secrets);
    json_error_t error;

    secrets->holders = 1;
    secrets->document =
        json_loadb(text.data ? text.data : "", text.length, JSON_REJECT_DUPLICATES, &error);
    /* The parser's own message would quote the text near the fault. */
    if (!secrets->document)
        diag_set(diag,
                 "line %d, column %d: not valid JSON; mend the file, or delete it and set "
                 "the secrets again",
                 error.line, error.column);
    else if (read_document(secrets, diag))
        return secrets;
    secrets_free(secrets);
    return NULL;
}

struct secrets *secrets_hold(const struct secrets *secrets)
{
    struct secrets *held = (struct secrets *)secrets;

    if (held)
        held->holders++;
    return held;
}

void secrets_free(struct secrets *secrets)
{
    if (!secrets || --secrets->holders > 0)
        return;
    for (size_t i = 0; i < secrets->count; i++) {
        for (size_t j = 0; j < secrets->list[i].host_count; j++)
            pattern_free(secrets->list[i].hosts[j]);
        pattern_free(secrets->list[i].login.host);
    }
    multi_search_free(&secrets->encodings);
    json_decref(secrets->document);
    free(secrets->list);
    free(secrets);
}

bool secret_is_usable(const struct secret *secret)
{
    return secret->value.length && (!secret->command || clock_boot_ms() < secret->expires_ms);
}

uint64_t secrets_sent_to(const struct secrets *secrets, const struct host *host, uint16_t port)
{
    uint64_t chosen = 0;

    for (size_t i = 0; secrets && i < secrets->count; i++)
        for (size_t j = 0; j < secrets->list[i].host_count; j++)
            if (pattern_match(secrets->list[i].hosts[j], host, port) == MATCH_YES)
                chosen |= UINT64_C(1) << i;
    return chosen;
}

uint64_t secrets_for(const struct secrets *secrets, const struct host *host, uint16_t port)
{
    uint64_t chosen = secrets_sent_to(secrets, host, port);

    for (uint64_t logins = secrets ? secrets->logins : 0; logins; logins &= logins - 1)
        if (pattern_match(secrets->list[__builtin_ctzll(logins)].login.host, host, port) ==
            MATCH_YES)
            chosen |= logins & -logins;
    return chosen;
}

const struct search_string *secrets_search(const struct secrets *secrets, uint64_t chosen,
                                           struct search *search)
{
    const struct search_string *string;

    if (!chosen)
        return NULL;
    do
        string = multi_search_next(&secrets->encodings, search);
    while (string && !secret_is_chosen(chosen, string->owner));
    return string;
}

size_t secrets_overhang(const struct secrets *secrets, uint64_t chosen, struct slice text)
{
    return chosen ? multi_search_overhang(&secrets->encodings, chosen, text) : 0;
}
