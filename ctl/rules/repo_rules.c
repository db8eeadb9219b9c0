#include "ctl/rules/repo_rules.h"

#include <stdlib.h>

#include "api/github.h"
#include "common/buffer.h"
#include "common/net/host.h"

struct repository {
    struct host host;
    char authority[AUTHORITY_TEXT_SIZE];
    struct slice path; /* OWNER/NAME, with more segments on some servers */
};

static bool drop_end(struct slice *text, struct slice end)
{
    bool ends = text->length >= end.length &&
                slice_equals(slice_skip(*text, text->length - end.length), end);

    text->length -= ends ? end.length : 0;
    return ends;
}

static bool is_plain_path(struct slice path)
{
    for (size_t i = 0; i < path.length; i++)
        if (path.data[i] <= ' ' || path.data[i] > '~' || strchr("*,?#%\\;", path.data[i]))
            return false;
    return path.length > 0;
}

/* An ssh URL names the same repository, but its port is not the web server's. */
static bool parse(struct slice text, struct repository *repository, struct diag *diag)
{
    struct slice rest = slice_trim(text), scheme = slice_split(&rest, ':');
    bool has_scheme = slice_starts_with(rest, SLICE("//"));
    uint16_t port = 0;

    rest = has_scheme ? slice_skip(rest, 2) : slice_trim(text);

    struct slice path = rest, authority = slice_split(&path, '/');
    bool is_scp = !has_scheme && memchr(authority.data, '@', authority.length);

    if (is_scp) {
        path = rest;
        authority = slice_split(&path, ':');
    }
    while (memchr(authority.data, '@', authority.length))
        slice_split(&authority, '@');
    drop_end(&path, SLICE("/"));
    drop_end(&path, SLICE(".git"));
    repository->path = path;
    if (!is_plain_path(path) || !authority_parse(authority, &repository->host, &port, NULL) ||
        (!has_scheme && !is_scp && !port && !memchr(authority.data, '.', authority.length) &&
         !host_is_loopback(&repository->host)))
        return diag_set(diag, "a repository is HOST/OWNER/NAME, as in github.com/acme/app, or its "
                              "clone URL");
    if (port == 80 || port == 443 || (has_scheme && slice_equals_nocase(scheme, SLICE("ssh"))))
        port = 0;
    authority_format(&repository->host, port, repository->authority);
    return true;
}

static char *source_of(const struct repository *repository)
{
    return xasprintf("repo:%s/%.*s", repository->authority, SLICE_ARGS(repository->path));
}

char *repo_rules_source(struct slice repository)
{
    struct repository parsed;

    return parse(repository, &parsed, NULL) ? source_of(&parsed) : NULL;
}

/* In `paths`, which have spaces between, a ~ stands for the repository. */
static void add_rest(json_t *rules, const char *host, json_t *methods, const char *name,
                     const char *paths)
{
    json_t *list = must(json_array());

    for (struct slice rest = slice_of(paths); rest.length;) {
        struct slice after = slice_split(&rest, ' '), before = slice_split(&after, '~');

        json_array_append_new(
            list, json_sprintf("%.*s%s%.*s", SLICE_ARGS(before), name, SLICE_ARGS(after)));
    }
    json_array_append_new(rules,
                          json_pack("{ss so so}", "host", host, "methods", methods, "paths", list));
}

static void add_graphql(json_t *rules, const char *name, const char *op, json_t *fields)
{
    json_array_append_new(rules, json_pack("{ss s[s] ss s{s[s] so* s[s]}}", "host", GITHUB_API_HOST,
                                           "paths", "/graphql", "api", "graphql", "where", "op", op,
                                           "field", fields, "repository", name));
}

/* Nothing here can move a ref: no merge, no review, and no call under git/refs or contents. */
static void add_github(json_t *rules, const char *name, bool pull_requests)
{
    add_rest(rules, GITHUB_API_HOST, json_pack("[ss]", "GET", "HEAD"), name, "/repos/~/**");
    add_rest(rules, "codeload.github.com", json_pack("[ss]", "GET", "HEAD"), name, "/~/**");
    add_rest(rules, "raw.githubusercontent.com", json_pack("[ss]", "GET", "HEAD"), name, "/~/**");
    add_graphql(rules, name, "query", NULL);
    if (!pull_requests)
        return;
    add_rest(rules, GITHUB_API_HOST, json_pack("[s]", "POST"), name,
             "/repos/~/pulls /repos/~/pulls/*/comments /repos/~/pulls/*/comments/*/replies "
             "/repos/~/issues/*/comments");
    add_graphql(rules, name, "mutation", json_pack("[ss]", "createPullRequest", "addComment"));
}

static bool check_github(const struct repository *repository, bool pull_requests, struct diag *diag)
{
    struct slice name = repository->path;

    if (strcmp(repository->authority, "github.com") != 0)
        return !pull_requests ||
               diag_set(diag,
                        "--pull-requests knows only github.com; for %s, add rules for its API",
                        repository->authority);
    slice_split(&name, '/');
    return (name.length && !memchr(name.data, '/', name.length)) ||
           diag_set(diag, "a repository on github.com is github.com/OWNER/NAME, and no more");
}

json_t *repo_rules(struct slice text, json_t *branches, bool pull_requests, struct diag *diag)
{
    struct repository repository;

    if (!parse(text, &repository, diag) || !check_github(&repository, pull_requests, diag))
        return NULL;

    char *name = slice_dup(repository.path), *source = source_of(&repository);
    json_t *rules = must(json_pack("[{ss ss s{s[s] s[s]}}]", "host", repository.authority, "api",
                                   "git", "where", "op", "fetch", "repo", name));

    if (json_array_size(branches))
        json_array_append_new(rules, json_pack("{ss ss s{s[s] s[s] sO s[ss]}}", "host",
                                               repository.authority, "api", "git", "where", "op",
                                               "push", "repo", name, "ref", branches, "change",
                                               "create", "update"));
    if (strcmp(repository.authority, "github.com") == 0)
        add_github(rules, name, pull_requests);
    for (size_t i = 0; i < json_array_size(rules); i++)
        json_object_update_new(json_array_get(rules, i),
                               json_pack("{ss ss}", "action", "allow", "source", source));
    free(name);
    free(source);
    return rules;
}
