/* Reads the options of a registry's rule. */
#include "api/package.h"

#include <stdlib.h>

#include "common/store/json_file.h"
#include "common/units.h"

const struct api_option package_options[] = {
    {.key = "min_age", .flag = "min-age"},
    {.key = "min_age_except", .flag = "min-age-except", .is_list = true},
    {.key = "lockfiles", .flag = "lockfile", .is_list = true, .repeats = true},
    {.key = "locked", .flag = "lockfile", .is_derived = true},
    {.key = "package_index", .flag = "package-index"},
    {0},
};

struct reading {
    const struct package_registry *registry;
    struct package_settings *settings;
};

static bool read_min_age(const json_t *options, struct package_settings *settings,
                         struct diag *diag)
{
    const char *text = NULL;

    if (!json_file_text(options, "min_age", &text, diag))
        return false;
    if (!text)
        return !json_object_get(options, "min_age_except") ||
               diag_set(diag, "--min-age-except needs --min-age");
    if (!duration_parse(slice_of(text), &settings->min_age_ms, diag))
        return diag_prefix(diag, "--min-age");
    return (settings->min_age_ms > 0 && settings->min_age_ms <= 100LL * 365 * 24 * 3600 * 1000) ||
           diag_set(diag, "--min-age takes more than no time and at most 100 years");
}

static bool add_exception(void *context, const char *text, struct diag *diag)
{
    const struct reading *reading = context;
    const struct api_fact *fact = &reading->registry->api.facts[FACT_PACKAGE];
    struct slice glob = slice_trim(slice_of(text));

    if (!package_is_word(glob, "*@/._~-", PACKAGE_NAME_MAX))
        return diag_quote(diag, glob, "is not the name of a package, or a glob such as @acme/*");
    if (fact->spell)
        fact->spell(glob, &reading->settings->exceptions);
    else
        buffer_append(&reading->settings->exceptions, glob);
    buffer_append_byte(&reading->settings->exceptions, '\n');
    return true;
}

static void add_key(struct table *locked, struct slice key)
{
    if (table_get(locked, key))
        return;

    char *copy = slice_dup(key);

    table_put(locked, slice_of(copy), copy);
}

static bool add_locked(void *context, const char *text, struct diag *diag)
{
    const struct reading *reading = context;
    const char *at = strrchr(text, '@');
    struct buffer key = {0};
    bool ok = at && reading->registry->spell_name((struct slice){text, (size_t)(at - text)}, &key);

    size_t name_length = buffer_length(&key);

    add_key(&reading->settings->locked, buffer_slice(&key));
    buffer_append(&key, slice_of(at));
    add_key(&reading->settings->locked, buffer_slice(&key));
    key.end = key.start + name_length;
    buffer_append_byte(&key, ' ');
    ok = ok && reading->registry->spell_version(slice_of(at + 1), &key);
    add_key(&reading->settings->locked, buffer_slice(&key));
    buffer_free(&key);
    return ok || diag_quote(diag, slice_of(text), "is not NAME@VERSION");
}

static bool take_any(void *context, const char *text, struct diag *diag)
{
    (void)context, (void)text, (void)diag;
    return true;
}

static bool read_lock(const json_t *options, struct reading *reading, struct diag *diag)
{
    reading->settings->has_lock = json_object_get(options, "locked") != NULL;
    if (json_object_get(options, "lockfiles") && !reading->settings->has_lock)
        return diag_set(diag, "\"lockfiles\" only says where \"locked\" came from; to have a file "
                              "read, add the rule with --lockfile");
    return json_file_each(options, "lockfiles", take_any, NULL, diag) &&
           json_file_each(options, "locked", add_locked, reading, diag);
}

static bool read_index_url(const json_t *options, struct package_settings *settings,
                           struct diag *diag)
{
    const char *text = NULL;

    if (!json_file_text(options, "package_index", &text, diag))
        return false;
    if (!text)
        return true;

    struct slice rest = slice_of(text);

    slice_take_prefix(&rest, SLICE("sparse+"));
    settings->index_tls = slice_take_prefix(&rest, SLICE("https://"));

    bool ok = (settings->index_tls || slice_take_prefix(&rest, SLICE("http://"))) &&
              authority_parse(slice_split(&rest, '/'), &settings->index_host, &settings->index_port,
                              NULL);

    slice_take_suffix(&rest, SLICE("/"));
    if (!ok || (rest.length && !package_is_word(rest, "/@._~+-", API_FACT_BYTES_MAX)))
        return diag_set(diag, "--package-index takes a URL such as https://example.com/simple, "
                              "without a password or a query");
    if (!settings->index_port)
        settings->index_port = settings->index_tls ? 443 : 80;
    if (rest.length)
        buffer_printf(&settings->index_folder, "/%.*s", SLICE_ARGS(rest));
    return true;
}

void *package_settings_compile(const struct package_registry *registry, const json_t *options,
                               struct diag *diag)
{
    struct package_settings *settings = xcalloc(1, sizeof(*settings));
    struct reading reading = {registry, settings};

    if (read_min_age(options, settings, diag) &&
        json_file_each(options, "min_age_except", add_exception, &reading, diag) &&
        read_lock(options, &reading, diag) && read_index_url(options, settings, diag))
        return settings;
    package_settings_free(settings);
    return NULL;
}

void package_settings_free(void *pointer)
{
    struct package_settings *settings = pointer;

    buffer_free(&settings->exceptions);
    table_free(&settings->locked, free);
    buffer_free(&settings->index_folder);
    free(settings);
}

bool package_is_locked(const struct package_registry *registry,
                       const struct package_settings *settings, struct slice name,
                       struct slice version)
{
    struct buffer key = {0};
    bool found = false;

    if (!version.length)
        return table_get(&settings->locked, name);
    buffer_append(&key, name);
    buffer_append_byte(&key, ' ');
    if (registry->spell_version(version, &key)) {
        struct slice whole = buffer_slice(&key), rest = whole;

        /* PEP 440: ==2.0 also means 2.0+cpu. */
        found =
            table_get(&settings->locked, whole) ||
            (registry == &pypi_registry && table_get(&settings->locked, slice_split(&rest, '+')));
    }
    buffer_free(&key);
    return found;
}

bool package_is_locked_as_written(const struct package_settings *settings, struct slice name,
                                  struct slice version)
{
    char *key = xasprintf("%.*s@%.*s", SLICE_ARGS(name), SLICE_ARGS(version));
    bool found = table_get(&settings->locked, slice_of(key));

    free(key);
    return found;
}
