#include "ctl/agent/profile.h"

#include <stdlib.h>

#include "ctl/agent/template.h"
#include "ctl/secrets/secrets_file.h"
#include "rules/error_location.h"

#define SETUP_KEYS "variables, files, run, default_model, priced_model"

/* An object of the file, and where its text starts. */
struct section {
    const char *name; /* of the file */
    struct slice text, start;
    json_t *json;
};

static bool blame(const struct section *section, const char *key, struct diag *diag)
{
    diag_prefix(diag, "\"%s\"", source_excerpt(slice_of(key)).text);
    source_blame(section->text, source_find_key(section->start, key), diag);
    return diag_prefix(diag, "%s", section->name);
}

static bool refuse(const struct section *section, const char *key, const char *why,
                   struct diag *diag)
{
    diag_set(diag, "%s", why);
    return blame(section, key, diag);
}

static struct section section_at(const struct section *outer, const char *key)
{
    return (struct section){outer->name, outer->text, source_find_value(outer->start, key),
                            json_object_get(outer->json, key)};
}

/* `known` has ", " between its keys. */
static bool check_keys(const struct section *section, const char *known, struct diag *diag)
{
    const char *key;
    json_t *value;

    json_object_foreach (section->json, key, value) {
        bool found = strcmp(key, "$schema") == 0;

        for (struct slice rest = slice_of(known); rest.length;)
            found |= slice_equals(slice_trim(slice_split(&rest, ',')), slice_of(key));
        if (!found) {
            diag_set(diag, "unknown key; the keys here are %s", known);
            return blame(section, key, diag);
        }
    }
    return true;
}

static bool read_text(const struct section *section, const char *key, const char **text,
                      struct diag *diag)
{
    const json_t *value = json_object_get(section->json, key);

    *text = json_string_value(value);
    return !value || json_string_length(value) || refuse(section, key, "it must be a string", diag);
}

/* A string stands for a list of one. `*list` is a new reference. */
static bool read_words(const struct section *section, const char *key, json_t **list,
                       struct diag *diag)
{
    json_t *value = json_object_get(section->json, key);
    bool ok = true;

    *list = json_is_array(value) ? json_incref(value) : must(json_pack("[O*]", value));
    for (size_t i = 0; i == 0 || i < json_array_size(*list); i++)
        ok &= json_string_length(json_array_get(*list, i)) > 0;
    return ok || refuse(section, key, "it is needed, as a string or a list of strings", diag);
}

static bool check_variable(const char *name, json_t *value, struct diag *diag)
{
    if (!*name || strchr(name, '='))
        return diag_set(diag, "that is no name for a variable");
    return json_is_string(value) || json_is_null(value) ||
           diag_set(diag, "it must be a string, or null to remove the variable");
}

static bool check_file(const char *path, json_t *content, struct diag *diag)
{
    char *enclosed = xasprintf("/%s/", path);
    bool is_plain = !strstr(enclosed, "//") && !strstr(enclosed, "/./") &&
                    !strstr(enclosed, "/../") && *path != '~';

    free(enclosed);
    if (!is_plain)
        return diag_set(diag, "a path starts from the home and stays in it, as .agent/auth.json");
    return json_is_object(content) || json_is_string(content) ||
           diag_set(diag, "it must be an object for a JSON file, or a string for any other");
}

static bool read_table(const struct section *outer, const char *key, json_t **table,
                       bool (*check)(const char *, json_t *, struct diag *),
                       enum template_scope scope, struct diag *diag)
{
    struct section section = section_at(outer, key);
    const char *name;
    json_t *value;

    *table = section.json;
    if (section.json && !json_is_object(section.json))
        return refuse(outer, key, "it must be an object", diag);
    json_object_foreach (section.json, name, value)
        if (!check(name, value, diag) || !template_check(value, scope, diag))
            return blame(&section, name, diag);
    return true;
}

static bool read_setup(const struct section *section, enum template_scope scope,
                       struct profile_setup *setup, struct diag *diag)
{
    struct section run = section_at(section, "run");

    if (run.json && !json_is_object(run.json))
        return refuse(section, "run", "it must be an object, with the keys of egress.json", diag);
    return read_text(section, "default_model", &setup->default_model, diag) &&
           read_text(section, "priced_model", &setup->priced_model, diag) &&
           read_table(section, "variables", &setup->variables, check_variable, scope, diag) &&
           read_table(section, "files", &setup->files, check_file, scope, diag) &&
           (!run.json ||
            run_file_adopt(&setup->run, run.name, run.text, run.start, run.json, diag));
}

/* By making the secret, as a run would. */
static bool check_secret(const struct section *section, const struct profile_credential *credential,
                         struct diag *diag)
{
    for (size_t i = 0; i < json_array_size(credential->secrets); i++)
        if (!secret_check_name(json_string_value(json_array_get(credential->secrets, i)), diag))
            return blame(section, "secret", diag);

    json_t *document = secret_document_new();
    json_t *login = must(json_pack("{ss*}", "oauth", credential->token_url));
    bool ok = secret_document_put(document, "KEY", SLICE("any value"), credential->hosts,
                                  ADMITS_OWN, diag) ||
              blame(section, "hosts", diag);

    if (ok && credential->token_url) {
        secret_document_put_source(document, "KEY", login, credential->hosts, ADMITS_OWN, NULL);

        char *text = must(json_dumps(document, 0));
        struct secrets *compiled = secrets_compile(slice_of(text), diag);

        ok = compiled || blame(section, "oauth", diag);
        secrets_free(compiled);
        free(text);
    }
    json_decref(login);
    json_decref(document);
    return ok;
}

static bool read_credential(const struct section *section, struct profile_credential *credential,
                            struct diag *diag)
{
    const json_t *port = json_object_get(section->json, "callback_port");
    json_int_t number = json_integer_value(port);

    if (!check_keys(section, "secret, hosts, oauth, callback_port, " SETUP_KEYS, diag) ||
        !read_words(section, "secret", &credential->secrets, diag) ||
        !read_words(section, "hosts", &credential->hosts, diag) ||
        !read_text(section, "oauth", &credential->token_url, diag))
        return false;
    if (credential->token_url && json_array_size(credential->secrets) > 1)
        return refuse(section, "secret", "a login has one name", diag);
    if (port && (!credential->token_url || number < 1 || number > UINT16_MAX))
        return refuse(section, "callback_port",
                      "it must be a number from 1 to 65535, beside \"oauth\"", diag);
    credential->callback_port = (uint16_t)number;
    return check_secret(section, credential, diag) &&
           read_setup(section, credential->token_url ? TEMPLATE_LOGIN : TEMPLATE_KEY,
                      &credential->setup, diag);
}

static bool read_credentials(const struct section *top, struct profile *profile, struct diag *diag)
{
    struct section list = section_at(top, "credentials"), entry = list;

    for (size_t i = 0; list.json && (i == 0 || i < json_array_size(list.json)); i++) {
        entry.json = json_array_get(list.json, i);
        if (!json_is_object(entry.json) || i == PROFILE_CREDENTIALS_MAX) {
            diag_set(diag, "it must be a list of 1 to %d objects", PROFILE_CREDENTIALS_MAX);
            return blame(top, "credentials", diag);
        }
        if (i > 0 && profile->credentials[i - 1].token_url)
            return refuse(top, "credentials", "a login is always taken, so put it last", diag);
        entry.start = source_find_element(list.start, i);
        if (!read_credential(&entry, &profile->credentials[profile->credential_count++], diag))
            return false;
    }
    return true;
}

static bool read_profile(const struct section *top, struct profile *profile, struct diag *diag)
{
    if (!run_file_check_version(top->json, diag))
        return blame(top, "version", diag);
    return check_keys(top, "version, summary, command, install, credentials, " SETUP_KEYS, diag) &&
           read_text(top, "summary", &profile->summary, diag) &&
           read_text(top, "install", &profile->install, diag) &&
           read_words(top, "command", &profile->command, diag) &&
           read_setup(top, TEMPLATE_NONE, &profile->setup, diag) &&
           read_credentials(top, profile, diag);
}

bool profile_parse(struct profile *profile, const char *name, struct slice bytes, struct diag *diag)
{
    struct buffer storage = {0};
    struct slice text = {0};

    *profile = (struct profile){0};
    if (text_decode(bytes, &storage, &text, diag))
        profile->json = source_parse_json(text, diag);

    bool ok = profile->json
                  ? read_profile(&(struct section){name, text, text, profile->json}, profile, diag)
                  : diag_prefix(diag, "%s", name);

    buffer_free(&storage);
    return ok;
}

void profile_free(struct profile *profile)
{
    for (size_t i = 0; i < profile->credential_count; i++) {
        json_decref(profile->credentials[i].secrets);
        json_decref(profile->credentials[i].hosts);
        run_file_free(&profile->credentials[i].setup.run);
    }
    run_file_free(&profile->setup.run);
    json_decref(profile->command);
    json_decref(profile->json);
}
