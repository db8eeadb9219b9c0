/* Cargo's sparse registries: /se/rd/serde is an index, with a line of JSON for each version, and
 * /crates/serde/1.0.0/download a file. */
#include "api/package.h"

#include "common/text.h"
#include "content/json_text.h"

enum { CRATE_NAME_MAX = 64 };

static bool spell_name(struct slice name, struct buffer *out)
{
    if (!package_is_word(name, "_-", CRATE_NAME_MAX))
        return false;
    package_append_lower(name, out);
    return true;
}

static void index_path(struct slice name, struct buffer *out)
{
    if (name.length < 3)
        buffer_printf(out, "/%zu", name.length);
    else if (name.length == 3)
        buffer_printf(out, "/3/%c", name.data[0]);
    else
        buffer_printf(out, "/%.2s/%.2s", name.data, name.data + 2);
    buffer_printf(out, "/%.*s", SLICE_ARGS(name));
}

static bool read_index_path(struct slice path, struct package_request *request)
{
    struct slice name = {0};
    struct buffer expected = {0};

    for (struct slice rest = path; rest.length;)
        name = slice_split(&rest, '/');
    if (spell_name(name, &request->name))
        index_path(buffer_slice(&request->name), &expected);

    bool ok = path.length && slice_equals(slice_skip(buffer_slice(&expected), 1), path);

    request->resource = PACKAGE_INDEX;
    buffer_free(&expected);
    return ok;
}

/* The plus of a version may come escaped, and nothing else. */
static bool read_version(struct slice sent, struct package_request *request)
{
    const char *escape = sent.length ? memchr(sent.data, '%', sent.length) : NULL;
    struct slice rest = escape ? slice_skip(sent, (size_t)(escape - sent.data)) : SLICE("%2B");

    text_from_percent(&request->key, sent);
    return slice_take_prefix(&rest, SLICE("%2B")) && !memchr(rest.data, '%', rest.length) &&
           package_spell_semver(buffer_slice(&request->key), &request->version);
}

/* NAME/VERSION/download or NAME/NAME-VERSION.crate. */
static bool read_file_path(struct slice path, struct package_request *request)
{
    struct slice name = slice_split(&path, '/');

    request->resource = PACKAGE_FILE;
    buffer_clear(&request->name);
    buffer_clear(&request->key);
    return spell_name(name, &request->name) &&
           (slice_take_suffix(&path, SLICE("/download")) ||
            (slice_take_prefix(&path, name) && slice_take_prefix(&path, SLICE("-")) &&
             slice_take_suffix(&path, SLICE(".crate")))) &&
           read_version(path, request);
}

static bool read_path(struct slice path, struct package_request *request)
{
    static const char *const folders[] = {"crates/", "api/v1/crates/", "v1/crates/", "dl/", ""};

    buffer_printf(&request->path, "/%.*s", SLICE_ARGS(path));
    request->resource = PACKAGE_REGISTRY_SETTINGS;
    if (slice_equals(path, SLICE("config.json")) || read_index_path(path, request))
        return true;
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        struct slice rest = path;

        if (slice_take_prefix(&rest, slice_of(folders[i])) && read_file_path(rest, request))
            return true;
    }
    return false;
}

static bool next_line(struct slice *rest, struct slice *line)
{
    do
        *line = slice_trim(slice_split(rest, '\n'));
    while (!line->length && rest->length);
    return line->length > 0;
}

static bool read_index(const struct package_index *index, struct releases *releases,
                       struct diag *diag)
{
    struct buffer scratch[2] = {{0}};
    bool ok = true;

    for (struct slice rest = index->text, line; ok && next_line(&rest, &line);)
        ok = index_is_json_object(line, diag) &&
             releases_add(releases, json_text_string(json_text_member(line, "vers"), &scratch[0]),
                          json_text_string(json_text_member(line, "pubtime"), &scratch[1]), diag);
    buffer_free(&scratch[0]);
    buffer_free(&scratch[1]);
    return ok;
}

/* Cargo chooses no yanked version, but keeps one that Cargo.lock has. Its download is then refused
 * with the reason, where a missing line would have Cargo rewrite the lock file. */
static void filter_index(const struct package_index *index, struct index_filter *filter)
{
    struct buffer scratch = {0};

    for (struct slice rest = index->text, line; next_line(&rest, &line);) {
        struct slice version = json_text_string(json_text_member(line, "vers"), &scratch);
        struct objection objection = filter->weigh(filter->context, version, version);

        if (objection.reason &&
            json_text_type(json_text_member(line, "yanked")) != JSON_TOKEN_TRUE) {
            edits_set_member(&filter->edits, line, "yanked", SLICE("true"));
            index_filter_note(filter, version, objection);
        }
    }
    buffer_free(&scratch);
}

static void *compile(const json_t *options, struct diag *diag)
{
    return package_settings_compile(&crates_registry, options, diag);
}

const struct package_registry crates_registry = {
    .api = PACKAGE_API("crates", "a registry of crates", package_append_lower, compile),
    .files_host = "static.crates.io",
    .index_host = "index.crates.io",
    .index_folder = "",
    .read_path = read_path,
    .spell_name = spell_name,
    .spell_version = package_spell_semver,
    .index_path = index_path,
    .accept_times = "text/plain, */*",
    .read_index = read_index,
    .filter_index = filter_index,
};
