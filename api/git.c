#include "api/git.h"

#include "api/git_push.h"
#include "common/text.h"
#include "content/json_check.h"
#include "content/json_text.h"

enum { LFS_BATCH_BYTES_MAX = 4 * 1024 * 1024, FETCH_START_BYTES = 4 };

enum endpoint_kind { NOT_GIT, REFS, FETCH, PUSH, LFS_BATCH, LFS_OTHER };

/* What follows the repository in a path. A * is one segment. */
static const struct route {
    const char *suffix;
    enum endpoint_kind kind;
} routes[] = {
    {"/info/refs", REFS},
    {"/git-upload-pack", FETCH},
    {"/git-upload-archive", FETCH},
    {"/git-receive-pack", PUSH},
    {"/info/lfs/objects/batch", LFS_BATCH},
    {"/info/lfs/objects/*", LFS_OTHER},
    {"/info/lfs/objects/*/*", LFS_OTHER},
    {"/info/lfs/verify", LFS_OTHER},
    {"/info/lfs/locks", LFS_OTHER},
    {"/info/lfs/locks/verify", LFS_OTHER},
    {"/info/lfs/locks/*/unlock", LFS_OTHER},
    {"/gitlab-lfs/objects/*", LFS_OTHER},
    {"/gitlab-lfs/objects/*/*", LFS_OTHER},
};

/* Takes `suffix` off the end of `*path`, in any letter case. */
static bool take_suffix(struct slice *path, const char *suffix)
{
    size_t at = path->length;

    for (size_t i = strlen(suffix); i-- > 0;) {
        if (suffix[i] != '*' && (at == 0 || ascii_lower(path->data[--at]) != suffix[i]))
            return false;
        while (suffix[i] == '*' && at > 0 && path->data[at - 1] != '/')
            at--;
    }
    path->length = at;
    return true;
}

/* Leaves the repository in `*path`. */
static enum endpoint_kind take_endpoint(struct slice *path)
{
    take_suffix(path, "/");
    for (size_t i = 0; i < COUNT_OF(routes); i++)
        if (take_suffix(path, routes[i].suffix))
            return routes[i].kind;
    return NOT_GIT;
}

static enum endpoint_kind endpoint_of(struct slice path)
{
    return take_endpoint(&path);
}

static bool claims(struct slice method, struct slice path)
{
    (void)method;
    return endpoint_of(path) != NOT_GIT;
}

static bool fetch_has_begun(struct slice start, size_t progress[2])
{
    progress[0] = start.length;
    return start.length >= FETCH_START_BYTES;
}

static struct api_plan plan(const struct api_request *request)
{
    switch (endpoint_of(request->path)) {
    case PUSH:
        return (struct api_plan){GIT_COMMANDS_BYTES_MAX, "a push's list of commands",
                                 git_push_has_commands};
    case FETCH:
        return (struct api_plan){GIT_COMMANDS_BYTES_MAX, "a fetch", fetch_has_begun};
    case LFS_BATCH:
        return (struct api_plan){LFS_BATCH_BYTES_MAX, "an LFS batch", NULL};
    default:
        return (struct api_plan){0};
    }
}

/* Servers agree on the escapes of a space and of letters outside ASCII, and on no others. */
static bool has_one_reading(struct slice path)
{
    for (size_t i = 0; i < path.length; i++) {
        struct slice rest = slice_skip(path, i);
        if (strchr(";\\#", path.data[i]) || slice_starts_with(rest, SLICE("//")) ||
            slice_starts_with(rest, SLICE("/./")) || slice_starts_with(rest, SLICE("/../")) ||
            slice_equals(rest, SLICE("/..")) || slice_equals(rest, SLICE("/.")) ||
            slice_equals(rest, SLICE("/")))
            return false;
        if (path.data[i] == '%' && !slice_starts_with(rest, SLICE("%20")) &&
            (rest.length < 3 || text_hex_digit(rest.data[1]) < 8 ||
             text_hex_digit(rest.data[2]) < 0))
            return false;
    }
    return true;
}

/* Servers find one repository under NAME, NAME.git, NAME/.git and NAME.git/.git. */
static struct slice repository_of(struct slice path)
{
    take_suffix(&path, "/.git");
    take_suffix(&path, ".git");
    return slice_skip(path, slice_starts_with(path, SLICE("/")));
}

static bool read_repository(struct slice path, struct buffer *repo, struct diag *diag)
{
    struct slice before = path;

    take_endpoint(&before);
    struct slice name = repository_of(before);
    struct slice after = slice_skip(path, (size_t)(name.data - path.data) + name.length);
    bool plain = has_one_reading(path) && endpoint_of(before) == NOT_GIT &&
                 !memmem(before.data, before.length, "/info/lfs", strlen("/info/lfs"));

    for (size_t i = 0; i < after.length && after.data[i] != '/'; i++)
        plain = plain && after.data[i] == ascii_lower(after.data[i]);
    if (!plain)
        return diag_set(diag, "servers could read its path as different repositories");
    text_from_percent(repo, name.length ? name : SLICE("/"));
    return true;
}

static bool read_lfs_batch(struct slice body, bool *writes, struct diag *diag)
{
    static const char *const keys[] = {"operation"};
    struct slice operation;

    if (!json_check(body, 1, diag))
        return false;
    bool clear = !json_text_pick(body, keys, 1, &operation);
    *writes = json_text_equals(operation, SLICE("upload"));
    return (clear && (*writes || json_text_equals(operation, SLICE("download")))) ||
           diag_set(diag, "its \"operation\" is neither download nor upload");
}

static bool read_service(struct slice query, bool *writes, struct diag *diag)
{
    *writes = slice_equals(query, SLICE("service=git-receive-pack"));
    return *writes || !query.length || slice_equals(query, SLICE("service=git-upload-pack")) ||
           slice_equals(query, SLICE("service=git-upload-archive")) ||
           diag_set(diag, "its query does not name just one service of git");
}

static bool read_direction(const struct api_request *request, enum endpoint_kind kind, bool *writes,
                           struct diag *diag)
{
    bool gets = !request->has_body && (slice_equals(request->method, SLICE("GET")) ||
                                       slice_equals(request->method, SLICE("HEAD")));

    *writes = kind == PUSH || (kind == LFS_OTHER && !gets);
    if (request->opens_websocket || kind == NOT_GIT)
        return diag_set(diag, "git sends no such request");
    if (kind == LFS_OTHER)
        return true;
    if (kind == REFS)
        return gets ? read_service(request->query, writes, diag)
                    : diag_set(diag, "git asks for refs with a GET that has no body");
    if (!slice_equals(request->method, SLICE("POST")) || request->query.length)
        return diag_set(diag, "git sends this as a POST that has no query");
    if (kind == LFS_BATCH)
        return read_lfs_batch(request->body, writes, diag);
    return kind == PUSH || !request->body.length || git_packet_length(request->body) >= 0 ||
           diag_set(diag, "its body does not start with a pkt-line");
}

static bool read_request(const struct api_request *request, struct api_actions *actions,
                         struct diag *diag)
{
    enum endpoint_kind kind = endpoint_of(request->path);
    struct api_action action = {0};
    struct buffer repo = {0};
    bool writes;
    bool ok =
        read_direction(request, kind, &writes, diag) && read_repository(request->path, &repo, diag);

    action.facts[GIT_REPO] = buffer_slice(&repo);
    action.facts[GIT_OP] = writes ? SLICE("push") : SLICE("fetch");
    if (ok)
        ok = kind == PUSH ? git_push_read(request->body, &action, actions, diag)
                          : api_actions_add(actions, &action, diag);
    buffer_free(&repo);
    return ok;
}

static bool refuse(const struct api_request *request, const struct api_actions *actions,
                   struct api_reply *reply)
{
    enum endpoint_kind kind = endpoint_of(request->path);
    struct buffer sentence = {0};

    if (kind != LFS_BATCH && kind != LFS_OTHER)
        return kind == PUSH && git_push_refuse(actions, reply);
    api_reply_sentence(reply, &sentence);
    buffer_append(&reply->body, SLICE("{\"message\":"));
    text_json(&reply->body, buffer_slice(&sentence));
    buffer_append_byte(&reply->body, ',');
    api_reply_members(reply, &reply->body);
    buffer_append(&reply->body, SLICE("}\n"));
    reply->status = 403;
    reply->content_type = "application/vnd.git-lfs+json";
    buffer_free(&sentence);
    return true;
}

static const char *advise(const struct api_action *action)
{
    return slice_equals(action->facts[GIT_OP], SLICE("push")) && !action->facts[GIT_REF].length
               ? "git has not yet named its branches, and `allow-repo` with --push GLOB names "
                 "those that may be pushed"
               : NULL;
}

static void spell_ref(struct slice glob, struct buffer *out)
{
    if (!slice_starts_with(glob, SLICE("refs/")))
        buffer_append(out, SLICE("refs/heads/"));
    buffer_append(out, glob);
}

static void spell_repo(struct slice glob, struct buffer *out)
{
    take_suffix(&glob, "/");
    glob = repository_of(glob);
    text_from_percent(out, glob.length ? glob : SLICE("/"));
}

const struct api git_api = {
    .name = "git",
    .title = "git",
    .facts =
        {
            [GIT_OP] = {"op", .values = "fetch push"},
            [GIT_REF] = {"ref", .spell = spell_ref},
            [GIT_CHANGE] = {"change", .phrase = "(*)", .values = "create update delete"},
            [GIT_REPO] = {"repo", .phrase = "of *", .spell = spell_repo},
        },
    .claims = claims,
    .plan = plan,
    .read = read_request,
    .refuse = refuse,
    .advise = advise,
};
