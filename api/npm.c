/* The npm registry: /NAME is a package's index, /NAME/VERSION has the details of one version, and
 * /NAME/-/NAME-VERSION.tgz is a file. */
#include "api/package.h"

#include "content/json_text.h"

#define ACCEPT_FULL "application/json"
#define ABBREVIATED "application/vnd.npm.install-v1+json"
#define GITHUB_FILES "/download/@"

enum { HASH_MAX = 128 };

static bool is_name_part(struct slice part)
{
    return package_is_word(part, "._~-", PACKAGE_NAME_MAX) && part.data[0] != '.';
}

static bool spell_name(struct slice name, struct buffer *out)
{
    struct slice rest = name;

    if (name.length > PACKAGE_NAME_MAX ||
        (slice_take_prefix(&rest, SLICE("@")) && !is_name_part(slice_split(&rest, '/'))) ||
        !is_name_part(rest))
        return false;
    buffer_append(out, name);
    return true;
}

static void index_path(struct slice name, struct buffer *out)
{
    struct slice first = slice_split(&name, '/');

    buffer_printf(out, "/%.*s%s%.*s", SLICE_ARGS(first), name.length ? "%2f" : "",
                  SLICE_ARGS(name));
}

/* Clients escape the @ and the slash of a scope, or do not. */
static void unescape(struct slice path, struct buffer *out)
{
    while (path.length) {
        bool at = slice_starts_with(path, SLICE("%40"));
        bool slash = slice_equals_nocase(slice_take(path, 3), SLICE("%2f"));

        buffer_append(out, at ? SLICE("@") : slash ? SLICE("/") : slice_take(path, 1));
        path = slice_skip(path, at || slash ? 3 : 1);
    }
}

/* Artifactory repeats the scope in a file's name. */
static bool read_file(struct slice name, struct slice unscoped, struct slice file,
                      struct package_request *request)
{
    request->resource = PACKAGE_FILE;
    buffer_printf(&request->path, "/%.*s%.*s", SLICE_ARGS(name), SLICE_ARGS(file));
    return slice_take_prefix(&file, SLICE("/-/")) &&
           (slice_take_prefix(&file, name) || slice_take_prefix(&file, unscoped)) &&
           slice_take_prefix(&file, SLICE("-")) && slice_take_suffix(&file, SLICE(".tgz")) &&
           package_spell_semver(file, &request->version) &&
           package_spell_semver(file, &request->key);
}

/* GitHub Packages has its files at /download/@SCOPE/NAME/VERSION/HASH. */
static bool read_github_file(struct slice name, struct slice file, struct package_request *request)
{
    struct slice hash = slice_skip(file, 1), version = slice_split(&hash, '/');

    request->resource = PACKAGE_FILE;
    buffer_printf(&request->listing, "/download/%.*s%.*s", SLICE_ARGS(name), SLICE_ARGS(file));
    buffer_append(&request->path, buffer_slice(&request->listing));
    return package_is_word(hash, "", HASH_MAX) &&
           package_spell_semver(version, &request->version) &&
           package_spell_semver(version, &request->key);
}

/* Corepack takes a package manager's signature from here. */
static bool read_details(struct slice name, struct slice rest, struct package_request *request)
{
    request->resource = PACKAGE_DETAILS;
    buffer_printf(&request->path, "/%.*s%.*s", SLICE_ARGS(name), SLICE_ARGS(rest));
    return package_spell_semver(slice_skip(rest, 1), &request->version);
}

static bool read_path(struct slice sent, struct package_request *request)
{
    struct buffer text = {0};

    unescape(sent, &text);

    struct slice path = buffer_slice(&text);
    bool is_github = slice_starts_with(path, slice_skip(SLICE(GITHUB_FILES), 1));

    if (is_github)
        slice_split(&path, '/');

    struct slice rest = path, unscoped = slice_split(&rest, '/');
    size_t length = unscoped.length;

    if (slice_starts_with(path, SLICE("@"))) {
        unscoped = slice_split(&rest, '/');
        length += 1 + unscoped.length;
    }

    struct slice name = slice_take(path, length), file = slice_skip(path, length);
    bool ok = spell_name(name, &request->name);

    request->resource = PACKAGE_INDEX;
    if (is_github)
        ok = ok && read_github_file(name, file, request);
    else if (slice_starts_with(file, SLICE("/-/")))
        ok = ok && read_file(name, unscoped, file, request);
    else if (file.length)
        ok = ok && read_details(name, file, request);
    else
        index_path(name, &request->path);
    buffer_free(&text);
    return ok;
}

/* The abbreviated index has no times. */
static const char *choose_accept(struct slice accept, bool needs_times)
{
    return !needs_times && slice_starts_with(accept, SLICE(ABBREVIATED))
               ? ABBREVIATED "; q=1.0, " ACCEPT_FULL "; q=0.8, */*"
               : npm_registry.accept_times;
}

static const char *find_github_file(struct slice text)
{
    return text.length ? memmem(text.data, text.length, GITHUB_FILES, strlen(GITHUB_FILES)) : NULL;
}

static bool list_github_files(struct slice text, struct releases *releases, struct buffer *scratch,
                              struct diag *diag)
{
    struct slice rest = find_github_file(text) ? json_text_member(text, "versions") : SLICE("");

    for (struct slice version, details; json_text_next_member(&rest, &version, &details);) {
        struct slice url = json_text_string(
            json_text_member(json_text_member(details, "dist"), "tarball"), scratch);
        const char *path = find_github_file(url);

        if (path &&
            !releases_add(releases, slice_skip(url, (size_t)(path - url.data)), SLICE(""), diag))
            return false;
    }
    return true;
}

static bool read_index(const struct package_index *index, struct releases *releases,
                       struct diag *diag)
{
    struct buffer scratch[2] = {{0}};
    bool ok = index_is_json_object(index->text, diag);
    struct slice rest = ok ? json_text_member(index->text, "time") : SLICE(""), version, time;

    while (ok && json_text_next_member(&rest, &version, &time))
        ok = releases_add(releases, json_text_string(version, &scratch[0]),
                          json_text_string(time, &scratch[1]), diag);
    ok = ok && list_github_files(index->text, releases, &scratch[0], diag);
    buffer_free(&scratch[0]);
    buffer_free(&scratch[1]);
    return ok;
}

/* A candidate for the tag `latest`. */
struct ranked {
    struct slice key;
    uint64_t rank[5]; /* stable; not past the old latest; major, minor and patch */
};

static int compare_ranks(const uint64_t *a, const uint64_t *b, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (a[i] != b[i])
            return a[i] < b[i] ? -1 : 1;
    return 0;
}

/* A version above the old `latest` is one that its author has not yet recommended. */
static struct ranked rank_version(struct slice key, const struct ranked *latest)
{
    struct ranked ranked = {.key = key};
    struct slice rest = slice_skip(key, 1);

    for (size_t i = 2; i < COUNT_OF(ranked.rank); i++) {
        slice_take_prefix(&rest, SLICE("."));
        slice_to_number(slice_take_digits(&rest), &ranked.rank[i]);
    }
    ranked.rank[0] = slice_starts_with(rest, SLICE("\"")) || slice_starts_with(rest, SLICE("+"));
    ranked.rank[1] = latest && compare_ranks(ranked.rank + 2, latest->rank + 2, 3) <= 0;
    return ranked;
}

static struct objection weigh(struct index_filter *filter, struct slice string,
                              struct buffer *scratch)
{
    struct slice version = json_text_string(string, scratch);

    return filter->weigh(filter->context, version, version);
}

/* Returns the key of the best version that is left, if any is. */
static struct slice filter_versions(struct slice versions, struct slice old_latest,
                                    struct index_filter *filter, struct buffer *scratch)
{
    struct ranked latest = rank_version(old_latest, NULL), best = {0};
    struct item_filter items = {0};

    for (struct slice key, value; json_text_next_member(&versions, &key, &value);) {
        struct objection objection = weigh(filter, key, scratch);
        struct ranked ranked = rank_version(key, &latest);

        edits_filter_item(&filter->edits, &items, key, value, !objection.reason);
        if (objection.reason)
            index_filter_note(filter, json_text_string(key, scratch), objection);
        else if (compare_ranks(ranked.rank, best.rank, COUNT_OF(best.rank)) >= 0)
            best = ranked;
    }
    return best.key;
}

static void filter_index(const struct package_index *index, struct index_filter *filter)
{
    static const char *const keys[] = {"dist-tags", "versions"};
    struct slice members[COUNT_OF(keys)];
    struct item_filter items = {0};
    struct buffer scratch = {0};

    if (json_text_pick(index->text, keys, COUNT_OF(keys), members))
        return;

    struct slice tags = members[0];
    struct slice best =
        filter_versions(members[1], json_text_member(tags, "latest"), filter, &scratch);

    filter->nothing_left = filter->withheld_count && !best.length;
    for (struct slice tag, version;
         filter->withheld_count && json_text_next_member(&tags, &tag, &version);) {
        bool withheld = weigh(filter, version, &scratch).reason;
        bool moves = withheld && best.length && json_text_equals(tag, SLICE("latest"));

        edits_filter_item(&filter->edits, &items, tag, version, !withheld || moves);
        if (moves)
            edits_replace(&filter->edits, version, best);
    }
    buffer_free(&scratch);
}

static void *compile(const json_t *options, struct diag *diag)
{
    return package_settings_compile(&npm_registry, options, diag);
}

const struct package_registry npm_registry = {
    .api = PACKAGE_API("npm", "npm", NULL, compile),
    .index_folder = "",
    .read_path = read_path,
    .spell_name = spell_name,
    .spell_version = package_spell_semver,
    .index_path = index_path,
    .accept_times = ACCEPT_FULL,
    .choose_accept = choose_accept,
    .read_index = read_index,
    .filter_index = filter_index,
};
