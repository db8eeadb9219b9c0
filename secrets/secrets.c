#include "secrets/secrets.h"

#include <stdlib.h>

#include "secrets/encodings.h"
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

static bool read_secret(struct secret *secret, json_t *entry, struct diag *diag)
{
    json_t *hosts, *host;
    int required = 0, own_only = 0, lifts = 0, borrowed = 0, of_run = 0;
    size_t index;

    if (json_unpack(entry, "{s:s%, s:s%, s:o, s?b, s?b, s?b, s?b, s?b !}", "value",
                    &secret->value.data, &secret->value.length, "placeholder",
                    &secret->placeholder.data, &secret->placeholder.length, "hosts", &hosts,
                    "require", &required, "own_only", &own_only, "other_credentials", &lifts,
                    "borrowed", &borrowed, "of_run", &of_run) < 0)
        return diag_set(diag, "expected the keys value, placeholder, hosts, require and own_only");
    secret->required = required;
    secret->own_only = own_only;
    secret->lifts_own_only = lifts;
    secret->borrowed = borrowed;
    secret->of_run = of_run;
    if (!secret_check_value(secret->value, diag))
        return false;
    if (secret->placeholder.length < PLACEHOLDER_SHORTEST ||
        !secret_check_value(secret->placeholder, NULL))
        return diag_set(diag, "the placeholder must be one line of %d characters or more",
                        PLACEHOLDER_SHORTEST);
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
        encodings_add(&secrets->encodings, secret->value, (unsigned)secrets->count - 1);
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
    for (size_t i = 0; i < secrets->count; i++)
        for (size_t j = 0; j < secrets->list[i].host_count; j++)
            pattern_free(secrets->list[i].hosts[j]);
    multi_search_free(&secrets->encodings);
    json_decref(secrets->document);
    free(secrets->list);
    free(secrets);
}

uint64_t secrets_for(const struct secrets *secrets, const struct host *host, uint16_t port)
{
    uint64_t chosen = 0;

    for (size_t i = 0; secrets && i < secrets->count; i++)
        for (size_t j = 0; j < secrets->list[i].host_count; j++)
            if (pattern_match(secrets->list[i].hosts[j], host, port) == MATCH_YES)
                chosen |= UINT64_C(1) << i;
    return chosen;
}

const struct search_string *secrets_search(const struct secrets *secrets, uint64_t chosen,
                                           struct search *search)
{
    const struct search_string *string;

    do
        string = multi_search_next(&secrets->encodings, search);
    while (string && !secret_is_chosen(chosen, string->owner));
    return string;
}

size_t secrets_overhang(const struct secrets *secrets, uint64_t chosen, struct slice text)
{
    size_t longest = 0;

    for (size_t i = 0; i < secrets->encodings.count; i++) {
        const struct search_string *string = &secrets->encodings.list[i];
        size_t length =
            secret_is_chosen(chosen, string->owner) ? search_string_overhang(string, text) : 0;

        if (length > longest)
            longest = length;
    }
    return longest;
}
