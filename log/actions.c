#include "log/actions.h"

#include "api/git.h"

static bool read_git_path(const struct record *record, struct api_actions *actions)
{
    struct api_request request = {.method = record->method, .query = record->path};

    request.path = slice_split(&request.query, '?');
    /* The flush that ends a push's commands, and that a fetch may start with too. */
    request.has_body = slice_equals(record->method, SLICE("POST"));
    request.body = request.has_body ? SLICE("0000") : SLICE("");
    return git_api.claims(request.method, request.path) &&
           api_read(api_bit(&git_api), &request, actions, NULL);
}

bool record_actions(const struct record *record, struct api_actions *actions)
{
    if (!record->api.length)
        return read_git_path(record, actions);
    return api_actions_unpack(actions, record->api, record->actions) && actions->count;
}

void record_describe_actions(const struct record *record, struct buffer *out)
{
    struct api_actions actions = {0};

    if (record->api.length && record_actions(record, &actions))
        api_actions_describe(&actions, out);
    if (record->actions_omitted)
        buffer_append(out, SLICE(", and others"));
    api_actions_free(&actions);
}
