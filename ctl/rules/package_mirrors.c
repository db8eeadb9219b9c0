#include "ctl/rules/package_mirrors.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/store/file.h"
#include "common/store/json_file.h"
#include "common/text.h"
#include "ctl/system/subprocess.h"
#include "ctl/workspace/search_path.h"
#include "rules/host_pattern.h"

enum { LIST_MAX = 4 << 20, MIRRORS_MAX = 256 };
enum { NOT_FOUND = 127 }; /* the status of `env` for a program that is not installed */

/* Runs the tool in /, because a sandbox may have written settings into the working directory. On
 * failure errno is ENOENT if it is not installed. */
static bool ask(const char *const *command, struct buffer *answer, struct diag *diag)
{
    struct program program = {
        .path = command[0], .argv = command, .directory = "/", .output = answer};
    int status = program_run(&program, diag);

    if (status < 0)
        return diag_errno(diag, "cannot run %s to read its settings", command[0]);
    errno = EIO;
    return status == 0 ||
           diag_set(diag, "`%s %s` failed; run it to see why", command[0], command[1]);
}

static void add_url(json_t *mirrors, struct slice url)
{
    struct slice path = slice_trim(url), scheme = slice_split(&path, ':');

    if (!slice_equals_nocase(scheme, SLICE("http")) && !slice_equals_nocase(scheme, SLICE("https")))
        return;
    path = slice_skip(path, 2);
    struct slice authority = slice_split(&path, '/');
    while (authority.length && memchr(authority.data, '@', authority.length))
        slice_split(&authority, '@');
    int depth = 0;
    struct buffer folder = {0};
    while (path.length) {
        struct slice segment = slice_split(&path, '/');
        depth += segment.length > 0;
        buffer_append(&folder, slice_of(segment.length ? "/" : ""));
        text_printable(&folder, segment);
    }

    char *origin = xasprintf("%.*s://%.*s", SLICE_ARGS(scheme), SLICE_ARGS(authority));
    struct pattern *pattern = pattern_parse(slice_of(origin), PATTERN_WEB_PORTS, NULL);
    if (pattern && (pattern->kind == PATTERN_NAME || pattern->kind == PATTERN_ADDRESS)) {
        json_t *mirror = must(json_pack("{ss si ss}", "host", pattern->text, "depth", depth,
                                        "folder", buffer_text(&folder)));
        bool known = json_array_size(mirrors) == MIRRORS_MAX;
        for (size_t i = 0; !known && i < json_array_size(mirrors); i++)
            known = json_equal(json_array_get(mirrors, i), mirror);
        if (!known)
            json_array_append(mirrors, mirror);
        json_decref(mirror);
    }
    pattern_free(pattern);
    buffer_free(&folder);
    free(origin);
}

static json_t *ask_json(const char *const *command, struct diag *diag)
{
    struct buffer answer = {0};
    json_t *json = NULL;

    if (ask(command, &answer, diag) && !(json = json_file_parse(buffer_slice(&answer), NULL))) {
        diag_set(diag, "`%s %s` did not answer in JSON", command[0], command[1]);
        errno = EIO;
    }
    buffer_free(&answer);
    return json;
}

/* Yarn has a setting of its own, under one name up to version 1 and another since. Corepack's
 * stand-in for it must not fetch it, and one that then cannot answer gets no rule. */
static void find_yarn(json_t *mirrors)
{
    static const char *const keys[] = {"registry", "npmRegistryServer"};
    struct buffer answer = {0}, errors = {0};
    int status = 1;

    for (size_t i = 0; i < COUNT_OF(keys) && status != 0 && status != NOT_FOUND; i++) {
        const char *const command[] = {
            "env", "COREPACK_ENABLE_NETWORK=0", "FORCE_COLOR=0", "yarn", "config", "get", keys[i],
            NULL};

        buffer_clear(&answer);
        status = program_run(&(struct program){.path = command[0],
                                               .argv = command,
                                               .directory = "/",
                                               .output = &answer,
                                               .errors = &errors},
                             NULL);
    }
    if (status == 0)
        add_url(mirrors, buffer_slice(&answer));
    buffer_free(&answer);
    buffer_free(&errors);
}

static bool find_npm(json_t *mirrors, struct diag *diag)
{
    static const char *const command[] = {
        "npm", "config", "list", "--json", "--global", "--no-update-notifier", NULL};
    json_t *settings = ask_json(command, diag), *value;
    const char *key;

    if (!settings)
        return false;
    json_object_foreach (settings, key, value) {
        struct slice name = slice_of(key);
        if (key[0] == '@')
            slice_split(&name, ':');
        if (slice_equals(name, SLICE("registry")))
            add_url(mirrors, slice_of(json_string_value(value)));
    }
    find_yarn(mirrors);
    json_decref(settings);
    return true;
}

/* apt-transport-mirror(1): a URL a line, each with optional metadata after a tab. */
static bool add_mirror_list(json_t *mirrors, struct slice name, struct diag *diag)
{
    struct buffer list = {0};

    while (name.length && name.data[name.length - 1] == '/')
        name.length--;
    char *path = slice_dup(name);
    bool ok = file_read(AT_FDCWD, path, LIST_MAX, &list, diag);
    for (struct slice rest = buffer_slice(&list); rest.length;) {
        struct slice line = slice_split(&rest, '\n');
        add_url(mirrors, slice_split(&line, '\t'));
    }
    buffer_free(&list);
    free(path);
    return ok;
}

static bool find_apt(json_t *mirrors, struct diag *diag)
{
    static const char *const command[] = {"apt-get",  "indextargets", "--no-release-info",
                                          "--format", "$(REPO_URI)",  NULL};
    struct slice listed = SLICE("mirror+file:");
    struct buffer answer = {0};
    bool ok = ask(command, &answer, diag);

    for (struct slice rest = buffer_slice(&answer); ok && rest.length;) {
        struct slice line = slice_split(&rest, '\n');
        if (slice_starts_with(line, listed))
            ok = add_mirror_list(mirrors, slice_skip(line, listed.length), diag);
        else
            add_url(mirrors, line);
    }
    buffer_free(&answer);
    return ok;
}

static bool find_conda(json_t *mirrors, struct diag *diag)
{
    static const char *const programs[] = {"conda", "mamba", "micromamba"};

    for (size_t i = 0; i < COUNT_OF(programs); i++) {
        json_t *info = ask_json((const char *const[]){programs[i], "info", "--json", NULL}, diag);
        if (!info && errno == ENOENT)
            continue;
        if (!info)
            return false;
        const json_t *channels = json_object_get(info, "channels");
        for (size_t j = 0; j < json_array_size(channels); j++)
            add_url(mirrors, slice_of(json_string_value(json_array_get(channels, j))));
        json_decref(info);
        return true;
    }
    return diag_set(diag, "none of conda, mamba and micromamba is installed");
}

static bool find(const char *tool, json_t *mirrors, struct diag *diag)
{
    if (strcmp(tool, "npm") == 0)
        return find_npm(mirrors, diag);
    if (strcmp(tool, "apt") == 0)
        return find_apt(mirrors, diag);
    if (strcmp(tool, "conda") == 0)
        return find_conda(mirrors, diag);
    return diag_quote(diag, slice_of(tool), "is not a tool whose settings can be read");
}

json_t *mirrors_find(const char *tool, struct diag *diag)
{
    json_t *mirrors = must(json_array());
    char *search_path = search_path_narrow(NULL);
    struct diag cause;
    bool found = find(tool, mirrors, &cause);

    search_path_restore(search_path);
    if (found) {
        if (json_array_size(mirrors))
            return mirrors;
        diag_set(&cause, "%s is not set up with any HTTP or HTTPS server", tool);
    }
    diag_set(diag, "%s. To name the server yourself: egressctl allow-host HOST --method GET,HEAD",
             cause.text);
    json_decref(mirrors);
    return NULL;
}
