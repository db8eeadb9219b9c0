/* Python's package indexes: /simple/NAME/ lists a package's files, which may be anywhere. */
#include "api/pypi.h"

#include "common/text.h"

enum { SEGMENT_MAX = 255, SEGMENTS_MAX = 12 };

#define JSON_INDEX "application/vnd.pypi.simple.v1+json"

/* PEP 503. */
static void spell_glob(struct slice glob, struct buffer *out)
{
    for (size_t i = 0; i < glob.length; i++) {
        if (!strchr("._-", glob.data[i]))
            buffer_append_byte(out, ascii_lower(glob.data[i]));
        else if (i == 0 || !strchr("._-", glob.data[i - 1]))
            buffer_append_byte(out, '-');
    }
}

static bool spell_name(struct slice name, struct buffer *out)
{
    if (!package_is_word(name, "._-", PACKAGE_NAME_MAX) || strchr("._-", name.data[0]))
        return false;
    spell_glob(name, out);
    return true;
}

static void index_path(struct slice name, struct buffer *out)
{
    buffer_printf(out, "/%.*s/", SLICE_ARGS(name));
}

static bool is_version(struct slice text)
{
    struct buffer spelt = {0};
    bool valid = pypi_spell_version(text, &spelt);

    buffer_free(&spelt);
    return valid;
}

bool pypi_read_filename(struct slice file, struct slice *name, struct slice *version)
{
    static const char *const archives[] = {".tar.gz", ".zip", ".tar.bz2", ".tar.xz", ".tgz"};
    bool is_archive = false;

    if (file.length > SEGMENT_MAX)
        return false;
    if (slice_take_suffix(&file, SLICE(".whl"))) {
        *name = slice_split(&file, '-');
        *version = slice_split(&file, '-');
        return file.length && is_version(*version);
    }
    for (size_t i = 0; i < COUNT_OF(archives) && !is_archive; i++)
        is_archive = slice_take_suffix(&file, slice_of(archives[i]));
    /* Old archives have dashes in both the name and the version. */
    for (*version = file; is_archive && version->length;) {
        slice_split(version, '-');
        *name = slice_take(file, file.length - version->length - 1);
        if (is_version(*version))
            return true;
    }
    return false;
}

/* Clients escape the + and the ! of a version, or do not. S3 takes a bare + for a space. */
static bool read_segment(struct slice sent, bool is_last, struct package_request *request)
{
    size_t start = buffer_length(&request->key) + 1;

    buffer_append_byte(&request->key, '/');
    text_from_percent(&request->key, sent);

    struct slice segment = slice_skip(buffer_slice(&request->key), start);

    buffer_append_byte(&request->path, '/');
    for (size_t i = 0; i < segment.length; i++) {
        if (segment.data[i] == '+' && (is_last || i > 0))
            buffer_append(&request->path, SLICE("%2B"));
        else
            buffer_append_byte(&request->path, segment.data[i]);
    }
    return package_is_word(segment, "._-+!", SEGMENT_MAX) && segment.data[0] != '.';
}

static bool read_file_path(struct slice path, struct package_request *request)
{
    bool is_metadata = slice_take_suffix(&path, SLICE(".metadata")); /* PEP 658 */
    struct slice file = {0}, name, version;

    request->resource = PACKAGE_FILE;
    text_from_percent(&request->key, buffer_slice(&request->path));
    for (size_t count = 0; path.length; count++) {
        size_t start = buffer_length(&request->key) + 1;
        struct slice segment = slice_split(&path, '/');

        if (count == SEGMENTS_MAX || !read_segment(segment, !path.length, request))
            return false;
        file = slice_skip(buffer_slice(&request->key), start);
    }
    if (!pypi_read_filename(file, &name, &version))
        return false;
    buffer_append(&request->version, version);
    buffer_append(&request->listing, buffer_slice(&request->key));
    buffer_append(&request->path, slice_of(is_metadata ? ".metadata" : ""));
    return spell_name(name, &request->name);
}

/* /pypi/NAME/VERSION/json, which Poetry asks for. */
static bool read_details_path(struct slice path, struct package_request *request)
{
    request->resource = PACKAGE_DETAILS;
    if (!spell_name(slice_split(&path, '/'), &request->name) || !is_version(path))
        return false;
    buffer_append(&request->version, path);
    buffer_printf(&request->path, "/pypi/%s/%.*s/json", buffer_text(&request->name),
                  SLICE_ARGS(path));
    return true;
}

static bool read_path(struct slice path, struct package_request *request)
{
    struct slice rest = path, prefix = buffer_slice(&request->path);

    if (slice_take_prefix(&rest, SLICE("pypi/")) && slice_take_suffix(&rest, SLICE("/json")))
        return read_details_path(rest, request);
    if (!slice_take_suffix(&path, SLICE("/")))
        return read_file_path(path, request);
    if (slice_take_prefix(&path, SLICE("simple/")))
        buffer_append(&request->path, SLICE("/simple"));
    else if (slice_take_prefix(&path, SLICE("+simple/"))) /* devpi */
        buffer_append(&request->path, SLICE("/+simple"));
    else if (!slice_take_suffix(&prefix, SLICE("simple")))
        return false;
    request->resource = PACKAGE_INDEX;
    if (!spell_name(path, &request->name))
        return false;
    index_path(buffer_slice(&request->name), &request->path);
    return true;
}

static const char *choose_accept(struct slice accept, bool needs_times)
{
    (void)needs_times;
    return accept.length && memmem(accept.data, accept.length, JSON_INDEX, strlen(JSON_INDEX))
               ? pypi_registry.accept_times
               : "text/html";
}

static void *compile(const json_t *options, struct diag *diag)
{
    return package_settings_compile(&pypi_registry, options, diag);
}

const struct package_registry pypi_registry = {
    .api = PACKAGE_API("pypi", "PyPI", spell_glob, compile),
    .files_host = "files.pythonhosted.org",
    .index_host = "pypi.org",
    .index_folder = "/simple",
    .lists_paths = true,
    .read_path = read_path,
    .spell_name = spell_name,
    .spell_version = pypi_spell_version,
    .index_path = index_path,
    .accept_times = JSON_INDEX ", application/vnd.pypi.simple.v1+html; q=0.1, text/html; q=0.01",
    .choose_accept = choose_accept,
    .read_index = pypi_read_index,
    .filter_index = pypi_filter_index,
};
