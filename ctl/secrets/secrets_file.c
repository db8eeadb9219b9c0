#include "ctl/secrets/secrets_file.h"

#include <errno.h>
#include <stdlib.h>

#include "common/control/message.h"
#include "common/store/sandbox.h"
#include "ctl/daemon/state_change.h"
#include "ctl/rules/preset.h"
#include "ctl/rules/public_suffix.h"
#include "secrets/placeholder.h"

json_t *secret_document_new(void)
{
    return must(json_pack("{s:i, s:{}}", "version", SECRETS_VERSION, "secrets"));
}

/* Appends the text of `document` to `text`, and compiles it. */
static struct secrets *compile(const json_t *document, struct buffer *text, struct diag *diag)
{
    char *dump = must(json_dumps(document, JSON_INDENT(2)));

    buffer_printf(text, "%s\n", dump);
    free(dump);
    return secrets_compile(buffer_slice(text), diag);
}

struct secrets *secrets_file_load(const struct state *state, const char *sandbox, struct diag *diag)
{
    char path[SANDBOX_PATH_SIZE];
    struct buffer text = {0};
    struct secrets *secrets = NULL;

    if (state_read(state, sandbox_secrets_path(sandbox, path), SECRETS_FILE_MAX, &text, diag)) {
        secrets = secrets_compile(buffer_slice(&text), diag);
        if (!secrets)
            diag_prefix(diag, "%s/%s", state->path, path);
    } else if (errno == ENOENT) {
        json_t *empty = secret_document_new();

        secrets = compile(empty, &text, diag);
        json_decref(empty);
    }
    buffer_free(&text);
    return secrets;
}

bool secrets_file_save(const struct state *state, const char *sandbox, const json_t *document,
                       const char *summary, struct diag *diag)
{
    char path[SANDBOX_PATH_SIZE];
    struct buffer text = {0};
    struct secrets *secrets = compile(document, &text, diag);
    bool ok = secrets &&
              state_write(state, sandbox_secrets_path(sandbox, path), buffer_slice(&text),
                          STATE_DURABLE, diag) &&
              change_publish(state, sandbox, summary, diag);

    secrets_free(secrets);
    buffer_free(&text);
    return ok;
}

static bool check_owned(const struct pattern *pattern, struct diag *diag)
{
    return !suffix_is_public(pattern) ||
           diag_set(diag,
                    "anyone can get a name under %.*s, and would be handed the secret; name the "
                    "hosts of its service",
                    SLICE_ARGS(slice_skip(pattern->host, strlen("*."))));
}

static bool array_has(const json_t *array, const char *text)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (strcmp(json_string_value(json_array_get(array, i)), text) == 0)
            return true;
    return false;
}

/* Adds the canonical spelling of each pattern in a list with commas. */
static bool add_hosts(json_t *hosts, struct slice list, struct diag *diag)
{
    bool ok;

    do {
        struct pattern *pattern = secret_parse_host(slice_trim(slice_split(&list, ',')), diag);

        if (!pattern)
            return false;
        ok = check_owned(pattern, diag);
        if (ok && !array_has(hosts, pattern_text(pattern)))
            json_array_append_new(hosts, json_string(pattern_text(pattern)));
        pattern_free(pattern);
    } while (ok && list.length);
    return ok && (json_array_size(hosts) <= SECRET_HOSTS_MAX ||
                  diag_set(diag, "a secret can have at most %d hosts", SECRET_HOSTS_MAX));
}

/* What a chat, a wiki or a word processor adds to a key that is copied from it. */
static bool check_pasted(struct slice value, struct diag *diag)
{
    static const struct {
        const char *text, *name;
    } strays[] = {
        {"\u00a0", "a no-break space (U+00A0)"},
        {"\u00ad", "a soft hyphen (U+00AD)"},
        {"\u2009", "a thin space (U+2009)"},
        {"\u200b", "a zero-width space (U+200B)"},
        {"\u200c", "a zero-width non-joiner (U+200C)"},
        {"\u200d", "a zero-width joiner (U+200D)"},
        {"\u200e", "a left-to-right mark (U+200E)"},
        {"\u200f", "a right-to-left mark (U+200F)"},
        {"\u2011", "a no-break hyphen (U+2011)"},
        {"\u2013", "an en dash (U+2013)"},
        {"\u2014", "an em dash (U+2014)"},
        {"\u2018", "a curly quote (U+2018)"},
        {"\u2019", "a curly quote (U+2019)"},
        {"\u201c", "a curly quote (U+201C)"},
        {"\u201d", "a curly quote (U+201D)"},
        {"\u201e", "a curly quote (U+201E)"},
        {"\u2026", "an ellipsis (U+2026)"},
        {"\u2028", "a line separator (U+2028)"},
        {"\u202f", "a narrow no-break space (U+202F)"},
        {"\u2060", "a word joiner (U+2060)"},
        {"\u3000", "an ideographic space (U+3000)"},
        {"\ufeff", "a zero-width no-break space (U+FEFF)"},
    };

    for (size_t i = 0; i < COUNT_OF(strays); i++)
        if (memmem(value.data, value.length, strays[i].text, strlen(strays[i].text)))
            return diag_set(diag, "the value holds %s, as pasted text may; copy the key alone",
                            strays[i].name);
    if (value.length > 1 && (value.data[0] == '"' || value.data[0] == '\'') &&
        value.data[value.length - 1] == value.data[0])
        return diag_set(diag, "the value stands in quotes; give only what is between them");
    return true;
}

enum secret_admits secret_entry_admits(const json_t *entry)
{
    return json_is_true(json_object_get(entry, "require"))    ? ADMITS_SECRET
           : json_is_true(json_object_get(entry, "own_only")) ? ADMITS_OWN
                                                              : ADMITS_OTHERS;
}

/* Keeps the one that `old`, which may be NULL, has at `key`. */
static void set_placeholder(json_t *entry, const char *key, const json_t *old, struct slice like)
{
    struct buffer placeholder = {0};

    if (json_object_get(old, key))
        buffer_append(&placeholder, slice_of(message_text(old, key)));
    else
        placeholder_make(&placeholder, like);
    json_object_set_new(entry, key, json_string(buffer_text(&placeholder)));
    buffer_free(&placeholder);
}

static void set_placeholders(json_t *entry, const json_t *old)
{
    /* Only their lengths count: that of an AWS key's id, and one for a value yet to come. */
    const struct slice key_id = SLICE("____________________"),
                       unknown = SLICE("________________________________________");
    struct slice value = slice_of(message_text(entry, "value"));
    bool is_aws = json_object_get(entry, "aws");

    if (is_aws != (json_object_get(old, "aws") != NULL) ||
        strcmp(message_text(entry, "oauth"), message_text(old, "oauth")) != 0)
        old = NULL;
    set_placeholder(entry, "placeholder", old, is_aws ? key_id : value.length ? value : unknown);
    if (json_object_get(entry, "oauth"))
        set_placeholder(entry, "refresh_placeholder", old, unknown);
}

/* An answer's tokens can go to only one secret. */
static bool check_token_url(json_t *entries, const char *name, const json_t *url, struct diag *diag)
{
    const char *other;
    json_t *entry;

    json_object_foreach (entries, other, entry)
        if (strcmp(other, name) != 0 && json_equal(json_object_get(entry, "oauth"), url))
            return diag_set(diag,
                            "the secret %s has that token URL already; use that one, or keep a "
                            "second login in another sandbox",
                            other);
    return true;
}

bool secret_document_put_source(json_t *document, const char *name, const json_t *source,
                                const json_t *hosts, enum secret_admits admits, struct diag *diag)
{
    json_t *entries = json_object_get(document, "secrets");
    const json_t *old = json_object_get(entries, name);
    json_t *entry = must(json_deep_copy(source)), *canonical = must(json_array());
    bool ok = secret_check_name(name, diag) &&
              check_token_url(entries, name, json_object_get(source, "oauth"), diag) &&
              (old || json_object_size(entries) < SECRETS_MAX ||
               diag_set(diag, "a sandbox can have at most %d secrets", SECRETS_MAX));

    for (size_t i = 0; ok && i < json_array_size(hosts); i++)
        ok = add_hosts(canonical, slice_of(json_string_value(json_array_get(hosts, i))), diag);
    if (ok) {
        set_placeholders(entry, old);
        json_object_set(entry, "hosts", canonical);
        json_object_set_new(entry, "require", json_boolean(admits == ADMITS_SECRET));
        json_object_del(entry, "own_only");
        if (admits == ADMITS_OWN)
            json_object_set_new(entry, "own_only", json_true());
        json_object_set(entries, name, entry);
    }
    json_decref(canonical);
    json_decref(entry);
    return ok;
}

json_t *secret_value_text(struct slice value, struct diag *diag)
{
    if (!secret_check_value(value, diag) || !check_pasted(value, diag))
        return NULL;

    json_t *text = json_stringn(value.data, value.length);

    if (!text)
        diag_set(diag, "the value is not text: it is neither ASCII nor UTF-8");
    return text;
}

bool secret_document_put(json_t *document, const char *name, struct slice value,
                         const json_t *hosts, enum secret_admits admits, struct diag *diag)
{
    json_t *source = json_pack("{so}", "value", secret_value_text(value, diag));
    bool ok = source && secret_document_put_source(document, name, source, hosts, admits, diag);

    json_decref(source);
    return ok;
}

/* The proxy does not check the sandbox's signature, so any secret key of the usual length will do.
 * With several such secrets, the last one has the variables. */
static void set_aws_variables(json_t *variables, const char *key_id)
{
    json_object_set_new(variables, "AWS_ACCESS_KEY_ID", json_string(key_id));
    json_object_set_new(variables, "AWS_SECRET_ACCESS_KEY", json_sprintf("%s%s", key_id, key_id));
    if (getenv("AWS_SESSION_TOKEN"))
        json_object_set_new(variables, "AWS_SESSION_TOKEN", json_string(""));
}

void secret_document_variables(const json_t *document, json_t *variables)
{
    const char *name;
    json_t *entry;

    json_object_foreach (json_object_get(document, "secrets"), name, entry) {
        json_object_set(variables, name, json_object_get(entry, "placeholder"));
        if (json_object_get(entry, "aws"))
            set_aws_variables(variables, message_text(entry, "placeholder"));
    }
}

static bool grant_variable(json_t *document, const char *name, const char *host, struct diag *diag)
{
    const json_t *earlier = json_object_get(json_object_get(document, "secrets"), name);
    const char *value = getenv(name);

    if (!value)
        return diag_set(diag,
                        "%s is neither a stored secret nor set in the environment; store it "
                        "with `egressctl secret set %s --host HOST`",
                        name, name);

    char *known = host ? NULL : preset_secret_host(name);

    if (!host && !known)
        return diag_set(diag, "say which host %s is for: --secret %s=HOST", name, name);

    json_t *hosts =
        must(earlier ? json_deep_copy(json_object_get(earlier, "hosts")) : json_array());

    json_array_append_new(hosts, message_string(host ? host : known));

    bool ok =
        secret_document_put(document, name, slice_trim(slice_of(value)), hosts, ADMITS_OWN, diag) ||
        diag_prefix(diag, "%s", name);

    json_decref(hosts);
    free(known);
    return ok;
}

/* A run may not send a stored secret anywhere new. */
static bool check_stored_host(const json_t *entry, const char *name, const char *host,
                              struct diag *diag)
{
    struct pattern *pattern = pattern_parse(slice_of(host), PATTERN_WEB_PORTS, NULL);
    bool same = pattern && array_has(json_object_get(entry, "hosts"), pattern_text(pattern));

    pattern_free(pattern);
    return same || diag_set(diag,
                            "%s is stored for other hosts (see `egressctl secret ls`); write "
                            "--secret %s alone, or change it with `secret set`",
                            name, name);
}

bool secret_document_grant(json_t *document, const struct state *state, const char *sandbox,
                           const char *flag, bool other_credentials, struct diag *diag)
{
    const char *equals = strchr(flag, '='), *host = equals ? equals + 1 : NULL;
    char *name = slice_dup((struct slice){flag, strcspn(flag, "=")});
    struct secrets *stored =
        secret_check_name(name, diag) ? secrets_file_load(state, sandbox, diag) : NULL;
    json_t *entry =
        stored ? json_object_get(json_object_get(stored->document, "secrets"), name) : NULL;
    bool ok = stored != NULL;

    if (ok && !entry)
        ok = grant_variable(document, name, host, diag);
    else if (ok && host)
        ok = check_stored_host(entry, name, host, diag);
    if (ok && entry)
        json_object_set(json_object_get(document, "secrets"), name, entry);
    if (ok) {
        json_t *granted = json_object_get(json_object_get(document, "secrets"), name);

        json_object_set_new(granted, entry ? "borrowed" : "of_run", json_true());
        json_object_set_new(granted, "other_credentials", json_boolean(other_credentials));
    }
    secrets_free(stored);
    free(name);
    return ok;
}
