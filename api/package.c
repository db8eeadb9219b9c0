#include "api/package.h"

const struct package_registry *package_registry_of(const struct api *api)
{
    return api && api->read == package_read ? CONTAINER_OF(api, struct package_registry, api)
                                            : NULL;
}

/* Every path, so that an odd one is refused here and not left to a wider rule. */
bool package_claims(struct slice method, struct slice path)
{
    (void)path;
    return slice_equals(method, SLICE("GET")) || slice_equals(method, SLICE("HEAD"));
}

struct api_plan package_plan(const struct api_request *request)
{
    (void)request;
    return (struct api_plan){0};
}

bool package_request_read(const struct package_registry *registry,
                          const struct api_request *request, struct package_request *out,
                          struct diag *diag)
{
    struct slice path = slice_skip(request->path, request->prefix_length);

    if (!package_claims(request->method, path) || request->has_body || request->opens_websocket ||
        request->is_message)
        return diag_set(diag, "only a GET or HEAD without a body goes to a registry");
    if (request->query.length)
        return diag_set(diag, "it has a query");
    buffer_append(&out->path, slice_take(request->path, request->prefix_length));
    if (slice_starts_with(path, SLICE("/")) && registry->read_path(slice_skip(path, 1), out))
        return true;
    return diag_set(diag, "its path is not that of a package's index or file%s",
                    request->prefix_length
                        ? ""
                        : "; the rule for a mirror in a folder needs --path '/FOLDER/**'");
}

void package_request_free(struct package_request *request)
{
    buffer_free(&request->name);
    buffer_free(&request->version);
    buffer_free(&request->path);
    buffer_free(&request->key);
    buffer_free(&request->listing);
}

bool package_read(const struct api_request *request, struct api_actions *actions, struct diag *diag)
{
    struct package_request asked = {0};
    bool ok = package_request_read(package_registry_of(actions->api), request, &asked, diag);
    struct api_action action = {.facts = {buffer_slice(&asked.name), buffer_slice(&asked.version)}};

    ok = ok && api_actions_add(actions, &action, diag);
    package_request_free(&asked);
    return ok;
}

bool package_is_word(struct slice text, const char *others, size_t limit)
{
    for (size_t i = 0; i < text.length; i++)
        if (!ascii_is_alnum(text.data[i]) && !(text.data[i] && strchr(others, text.data[i])))
            return false;
    return text.length > 0 && text.length <= limit;
}

void package_append_lower(struct slice text, struct buffer *out)
{
    for (size_t i = 0; i < text.length; i++)
        buffer_append_byte(out, ascii_lower(text.data[i]));
}

bool package_spell_semver(struct slice version, struct buffer *out)
{
    struct slice rest = version;

    if (!package_is_word(version, ".+-", PACKAGE_VERSION_MAX) || !slice_take_digits(&rest).length ||
        !slice_take_prefix(&rest, SLICE(".")) || !slice_take_digits(&rest).length ||
        !slice_take_prefix(&rest, SLICE(".")) || !slice_take_digits(&rest).length)
        return false;
    buffer_append(out, version);
    return true;
}
