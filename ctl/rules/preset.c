#include "ctl/rules/preset.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>

#include "common/store/file.h"
#include "common/store/json_file.h"
#include "ctl/rules/package_mirrors.h"
#include "rules/rule.h"

#define EXTENSION ".json"

static char *find_folder(struct diag *diag)
{
    char *folder = file_find_data("presets");

    if (!folder)
        diag_set(diag, "the presets are not in %s; install the package again", PKGDATADIR);
    return folder;
}

static int is_preset(const struct dirent *entry)
{
    const char *dot = strchr(entry->d_name, '.');

    return dot && dot > entry->d_name && strcmp(dot, EXTENSION) == 0;
}

json_t *preset_names(struct diag *diag)
{
    char *folder = find_folder(diag);
    struct dirent **entries = NULL;
    int count = folder ? scandir(folder, &entries, is_preset, alphasort) : -1;
    json_t *names = count < 0 ? NULL : must(json_array());

    if (folder && count < 0)
        diag_errno(diag, "cannot list %s", folder);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        json_array_append_new(names, json_stringn(name, strcspn(name, ".")));
        free(entries[i]);
    }
    free(entries);
    free(folder);
    return names;
}

/* Only a name from the listing is ever made into a path. */
static bool check_name(const char *name, struct diag *diag)
{
    json_t *names = preset_names(diag), *known;
    struct buffer problem = {0};
    bool found = false;
    size_t i;

    buffer_append(&problem, SLICE("is not a preset; there are"));
    json_array_foreach (names, i, known) {
        found |= strcmp(json_string_value(known), name) == 0;
        buffer_printf(&problem, "%s %s", i ? "," : "", json_string_value(known));
    }
    if (names && !found)
        diag_quote(diag, slice_of(name), buffer_text(&problem));
    buffer_free(&problem);
    json_decref(names);
    return found;
}

static bool check_file(json_t *preset, struct diag *diag)
{
    const char *summary = NULL, *leaks = NULL, *tool;

    return json_file_check_version(preset, diag) &&
           json_file_check_keys(preset, "version, summary, leaks, tool, api, secrets, rules",
                                diag) &&
           json_file_text(preset, "summary", &summary, diag) &&
           json_file_text(preset, "leaks", &leaks, diag) &&
           json_file_text(preset, "tool", &tool, diag) &&
           ((summary && leaks && json_array_size(json_object_get(preset, "rules"))) ||
            diag_set(diag, "a preset needs \"summary\", \"leaks\" and \"rules\""));
}

json_t *preset_read(const char *name, struct diag *diag)
{
    char *folder = check_name(name, diag) ? find_folder(diag) : NULL;

    if (!folder)
        return NULL;
    char *path = xasprintf("%s/%s" EXTENSION, folder, name);
    struct buffer text = {0};
    json_t *preset = NULL;
    if (file_read(AT_FDCWD, path, DOCUMENT_MAX_BYTES, &text, diag)) {
        preset = json_file_parse(buffer_slice(&text), diag);
        if (!preset || !check_file(preset, diag)) {
            diag_prefix(diag, "%s", path);
            json_decref(preset);
            preset = NULL;
        }
    }
    buffer_free(&text);
    free(path);
    free(folder);
    return preset;
}

/* A template's paths lie under the mirror's own, each segment of which becomes a star. */
static json_t *fill_template(const json_t *template, const json_t *mirror)
{
    json_t *rule = must(json_deep_copy(template)), *paths = json_object_get(rule, "paths");
    struct buffer prefix = {0};

    for (json_int_t i = json_integer_value(json_object_get(mirror, "depth")); i > 0; i--)
        buffer_append(&prefix, SLICE("/*"));
    for (size_t i = 0; i < json_array_size(paths); i++)
        json_array_set_new(
            paths, i,
            json_sprintf("%s%.*s", buffer_text(&prefix),
                         SLICE_ARGS(slice_of(json_string_value(json_array_get(paths, i))))));
    json_object_set(rule, "host", json_object_get(mirror, "host"));
    buffer_free(&prefix);
    return rule;
}

/* The rule that reads becomes one of the registry's API, for the mirror's very folder. */
static json_t *fill_registry_template(const json_t *template, const json_t *mirror, json_t *api)
{
    json_t *rule = must(json_deep_copy(template));
    const char *folder = json_string_value(json_object_get(mirror, "folder"));

    json_object_del(rule, "methods");
    json_object_set(rule, "api", api);
    if (mirror)
        json_object_set(rule, "host", json_object_get(mirror, "host"));
    if (folder && *folder)
        json_object_set_new(rule, "paths", json_pack("[s+]", folder, "/**"));
    return rule;
}

/* Takes the reference to `json`. */
static bool add_rule(json_t *rules, const char *name, json_t *json, struct diag *diag)
{
    struct rule rule;

    json_object_set_new(json, "source", json_sprintf("preset:%s", name));
    bool ok = rule_parse(json, &rule, NULL, diag), known = !ok;
    for (size_t i = 0; !known && i < json_array_size(rules); i++)
        known = json_equal(json_array_get(rules, i), json);
    if (!known)
        json_array_append(rules, json);
    rule_clear(&rule);
    json_decref(json);
    return ok;
}

/* With `api`, the rules with paths of their own are left out: those are for uploads. */
static bool expand(json_t *preset, const char *name, json_t *api, struct diag *diag)
{
    const char *tool = json_string_value(json_object_get(preset, "tool"));
    json_t *mirrors = tool ? mirrors_find(tool, diag) : NULL;
    json_t *rules = must(json_array()), *rule;
    bool ok = !tool || mirrors;
    size_t i;

    json_array_foreach (json_object_get(preset, "rules"), i, rule) {
        if (api && json_object_get(rule, "paths"))
            continue;
        for (size_t j = 0; ok && j < (tool ? json_array_size(mirrors) : 1); j++) {
            const json_t *mirror = json_array_get(mirrors, j);

            ok = add_rule(rules, name,
                          api    ? fill_registry_template(rule, mirror, api)
                          : tool ? fill_template(rule, mirror)
                                 : json_incref(rule),
                          diag);
        }
    }
    json_object_set_new(preset, "rules", rules);
    json_decref(mirrors);
    return ok || diag_prefix(diag, "preset %s", name);
}

static json_t *load(const char *name, bool as_registry, struct diag *diag)
{
    json_t *preset = preset_read(name, diag);

    if (!preset ||
        !expand(preset, name, as_registry ? json_object_get(preset, "api") : NULL, diag)) {
        json_decref(preset);
        return NULL;
    }
    json_object_set_new(preset, "name", json_string(name));
    if (!json_object_get(preset, "secrets"))
        json_object_set_new(preset, "secrets", json_object());
    return preset;
}

json_t *preset_load(const char *name, struct diag *diag)
{
    return load(name, false, diag);
}

json_t *preset_load_as_registry(const char *name, struct diag *diag)
{
    return load(name, true, diag);
}

char *preset_secret_host(const char *variable)
{
    json_t *names = preset_names(NULL);
    char *found = NULL;

    for (size_t i = 0; !found && i < json_array_size(names); i++) {
        json_t *preset = preset_read(json_string_value(json_array_get(names, i)), NULL);
        const char *host =
            json_string_value(json_object_get(json_object_get(preset, "secrets"), variable));
        if (host)
            found = xstrdup(host);
        json_decref(preset);
    }
    json_decref(names);
    return found;
}
