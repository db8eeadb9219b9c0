/* Package registries. The input is a line "API PATH" and then an index. A path's canonical form
 * reads as the same request, and a filtered index can still be read and has nothing more to lose.
 */
#include "tests/fuzz/fuzz.h"

#include "api/package.h"

static bool read_path(const struct package_registry *registry, struct slice path,
                      struct package_request *out)
{
    return package_request_read(
        registry, &(struct api_request){.method = SLICE("GET"), .path = path}, out, NULL);
}

static void check_path(const struct package_registry *registry, struct slice path)
{
    struct package_request first = {0}, second = {0};

    if (read_path(registry, path, &first)) {
        REQUIRE(package_is_word(buffer_slice(&first.path), "/@%._~+!-", SIZE_MAX));
        REQUIRE(!strstr(buffer_text(&first.path), "/."));
        REQUIRE(read_path(registry, buffer_slice(&first.path), &second));
        REQUIRE(first.resource == second.resource && buffers_equal(&first.path, &second.path) &&
                buffers_equal(&first.name, &second.name) &&
                buffers_equal(&first.key, &second.key) &&
                buffers_equal(&first.version, &second.version));
    }
    package_request_free(&first);
    package_request_free(&second);
}

static struct objection weigh(void *context, struct slice version, struct slice key)
{
    (void)context, (void)version;
    return pick(key, 2) ? (struct objection){REASON_PACKAGE_TOO_NEW, 1} : (struct objection){0};
}

static bool is_readable(const struct package_registry *registry, const struct package_index *index)
{
    struct releases releases = {0};
    bool ok = registry->read_index(index, &releases, NULL);

    releases_sort(&releases);
    releases_find(&releases, index->path, &(int64_t){0});
    releases_free(&releases);
    return ok;
}

/* Returns how many versions it withheld. */
static size_t filter(const struct package_registry *registry, struct slice path,
                     struct buffer *text)
{
    struct package_index index = {buffer_slice(text), path};
    struct index_filter filter = {.weigh = weigh};
    struct buffer words = {0};

    REQUIRE(is_readable(registry, &index));
    registry->filter_index(&index, &filter);
    edits_apply(&filter.edits, text);
    index_filter_describe(&filter, &words);
    REQUIRE(is_printable(buffer_slice(&words)));
    buffer_free(&words);
    index_filter_free(&filter);
    return filter.withheld_count;
}

static void fuzz(struct slice input)
{
    struct slice path = slice_split(&input, '\n');
    const struct package_registry *registry =
        package_registry_of(api_named(slice_split(&path, ' ')));
    struct buffer text = {0};

    if (!registry)
        return;
    check_path(registry, path);
    if (!is_readable(registry, &(struct package_index){input, path}))
        return;
    buffer_append(&text, input);
    filter(registry, path, &text);
    /* In HTML, what is taken out can join its neighbours into something new. */
    if (slice_starts_with(input, SLICE("{")))
        REQUIRE(filter(registry, path, &text) == 0);
    buffer_free(&text);
}
