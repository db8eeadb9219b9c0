#include "ctl/run/project.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/store/file.h"
#include "common/text.h"
#include "ctl/jail/paths.h"
#include "ctl/run/project_grants.h"
#include "log/hash.h"

enum { NAMED_FILE_MAX = 64 << 20, NAMED_FILES_MAX = 64 };

/* `path` from `folder`, with ".", ".." and doubled slashes worked out as text. */
static char *make_absolute(const char *folder, const char *path)
{
    char *joined = xasprintf("%s/%s", path[0] == '/' ? "" : folder, path);
    char *result = xcalloc(strlen(joined) + 2, 1), *end = result;

    for (struct slice rest = slice_of(joined); rest.length;) {
        struct slice name = slice_split(&rest, '/');

        if (slice_equals(name, SLICE(".."))) {
            while (end > result && *--end != '/')
                continue;
        } else if (name.length && !slice_equals(name, SLICE("."))) {
            *end++ = '/';
            end = mempcpy(end, name.data, name.length);
        }
    }
    if (end == result)
        *end++ = '/';
    *end = '\0';
    free(joined);
    return result;
}

/* Follows the links on the way to `path`, but not one at its end. NULL if its folder is absent. */
static char *resolve_folder(const char *path)
{
    const char *slash = strrchr(path, '/');
    char *folder = slash ? xasprintf("%.*s/", (int)(slash - path), path) : xstrdup(".");
    char *real = realpath(folder, NULL);
    char *result = real ? make_absolute(real, slash ? slash + 1 : path) : NULL;

    free(real);
    free(folder);
    return result;
}

/* A link to a trusted file is not trusted: its paths would start from another folder. */
char *project_identity(const char *path)
{
    char *identity = resolve_folder(path), *here = identity ? NULL : getcwd(NULL, 0);

    if (!identity)
        identity = make_absolute(here ? here : "/", path);
    free(here);
    return identity;
}

/* A device or a pipe is never opened: it could block, or give other bytes each time. */
static bool read_plain_file(const char *path, size_t limit, struct buffer *out, struct diag *diag)
{
    struct stat status;
    bool plain = stat(path, &status) != 0 || S_ISREG(status.st_mode);
    int fd = plain ? open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) : -1;

    if (plain && (fd < 0 || fstat(fd, &status) != 0))
        plain = diag_errno(diag, "cannot read %s", path);
    else if (!plain || !S_ISREG(status.st_mode))
        plain = diag_set(diag, "%s is not a plain file", path);

    bool ok = plain && file_read_fd(fd, path, limit, out, diag);

    file_close(fd);
    return ok;
}

static json_t *digest_of(struct slice bytes)
{
    struct log_hasher hasher = {0};
    struct log_hash hash;

    log_hash_line(&hasher, bytes, &hash);
    log_hasher_free(&hasher);
    return json_string(hash.text);
}

/* Paths need not be UTF-8. */
static void add_fact(struct project *project, const char *kind, const char *path, json_t *fact)
{
    char *key = text_printable_copy(slice_of(path));

    json_object_set_new(json_object_get(project->facts, kind), key, fact);
    free(key);
}

bool project_flag_reads_file(const struct flag *flag)
{
    return flag->value && strcmp(flag->value, "FILE") == 0 &&
           strcmp(flag->name, "summary-file") != 0;
}

static bool names_path(const struct flag *flag)
{
    return flag->value && (strcmp(flag->value, "PATH") == 0 || strcmp(flag->value, "DIR") == 0 ||
                           strcmp(flag->value, "FILE") == 0);
}

/* To hide a path grants nothing, wherever it leads. */
static bool check_target(const struct project *project, const struct flag *flag, const char *named,
                         const char *real, struct diag *diag)
{
    if (strcmp(flag->name, "hide") == 0)
        return true;

    char *state = realpath(project->state->path, NULL);
    bool in_state = state && path_below(real, state);

    free(state);
    if (in_state || path_below(real, STATE_SYSTEM_PATH))
        return diag_set(diag, "%s is in the state directory, which no run may reach", named);
    if (path_below(named, project->folder) && !path_below(real, project->folder))
        return diag_set(diag,
                        "%s is a link that leaves the project, to %s; if you mean that, name it",
                        named, real);
    if (strcmp(flag->name, "summary-file") == 0 && !path_below(real, project->folder))
        return diag_set(diag, "%s is outside the project; give --summary-file as a flag", named);
    return true;
}

/* Makes the argument name a private copy, under the same name, of the bytes that were digested. */
static bool copy_named_file(struct project *project, size_t index, struct diag *diag)
{
    const char *path = project->file.arguments[index].value;
    struct buffer bytes = {0};
    char *copy = NULL;

    if (project->copy_count++ == NAMED_FILES_MAX)
        return diag_set(diag, "a project may name at most %d files to read", NAMED_FILES_MAX);
    if (!project->copies) {
        text_token(&bytes);
        project->copies = xasprintf("trusted/copies-%s", buffer_text(&bytes));
        buffer_clear(&bytes);
    }
    copy = xasprintf("%s/%zu%s", project->copies, project->copy_count, strrchr(path, '/'));

    bool ok = read_plain_file(path, NAMED_FILE_MAX, &bytes, diag) &&
              state_write(project->state, copy, buffer_slice(&bytes), STATE_VOLATILE, diag);

    if (ok) {
        add_fact(project, "files", path, digest_of(buffer_slice(&bytes)));
        run_file_replace(&project->file, index, path_join(project->state->path, copy));
    }
    buffer_free(&bytes);
    free(copy);
    return ok;
}

static char *find_named(const struct project *project, const char *value)
{
    const char *home = getenv("HOME");

    if (value[0] == '~' && (value[1] == '/' || !value[1]) && home && home[0] == '/')
        return make_absolute(home, value + 1 + strspn(value + 1, "/"));
    return make_absolute(project->folder, value);
}

/* Without a workspace or a lockfile the run would get more than was asked for, so only a PATH may
 * be absent. Its argument then goes. */
static bool resolve_argument(struct project *project, size_t index, struct diag *diag)
{
    const struct argument *argument = &project->file.arguments[index];
    const struct flag *flag = argument->flag;
    char *named = find_named(project, argument->value);
    char *real =
        strcmp(flag->name, "summary-file") == 0 ? resolve_folder(named) : realpath(named, NULL);
    bool ok = real ? check_target(project, flag, named, real, diag)
                   : (strcmp(flag->value, "PATH") == 0 && (errno == ENOENT || errno == ENOTDIR)) ||
                         diag_errno(diag, "%s", named);

    if (ok && !real) {
        char *shown = text_printable_copy(slice_of(named));

        json_array_append_new(project->notices,
                              json_sprintf("\"%s\": %s does not exist, and is left out",
                                           project->file.keys[index], shown));
        free(shown);
    } else if (ok && strcmp(named, real) != 0) {
        char *shown = text_printable_copy(slice_of(real));

        add_fact(project, "links", named, json_string(shown));
        free(shown);
    }
    /* A link that is hidden must itself be kept in place. */
    if (ok)
        run_file_replace(&project->file, index,
                         !real ? NULL : xstrdup(strcmp(flag->name, "hide") == 0 ? named : real));
    free(named);
    free(real);
    return ok;
}

static bool resolve_paths(struct project *project, struct diag *diag)
{
    struct run_file *file = &project->file;

    for (size_t i = 0; i < file->count;) {
        size_t count = file->count;

        if (names_path(file->arguments[i].flag) && !resolve_argument(project, i, diag))
            return run_file_blame(file, file->keys[i], diag);
        i += file->count == count;
    }
    for (size_t i = 0; i < file->count; i++)
        if (project_flag_reads_file(file->arguments[i].flag) && !copy_named_file(project, i, diag))
            return run_file_blame(file, file->keys[i], diag);
    return true;
}

bool project_load(struct project *project, const struct state *state, const char *path,
                  struct diag *diag)
{
    struct buffer bytes = {0};

    *project = (struct project){
        .state = state, .path = project_identity(path), .notices = must(json_array())};
    project->folder = make_absolute(project->path, "..");

    bool ok = read_plain_file(project->path, RUN_FILE_MAX_BYTES, &bytes, diag) &&
              run_file_parse(&project->file, path, buffer_slice(&bytes), diag);

    if (ok) {
        project->facts = must(json_pack("{so s{} s{}}", "content", digest_of(buffer_slice(&bytes)),
                                        "links", "files"));
        project->grants = project_grants(&project->file);
        ok = resolve_paths(project, diag);
    }
    if (ok)
        project_grants_add_facts(project->grants, project->facts);
    buffer_free(&bytes);
    return ok;
}

bool project_check_paths(const struct project *project, struct diag *diag)
{
    const struct run_file *file = &project->file;

    for (size_t i = 0; i < file->count; i++) {
        const struct argument *argument = &file->arguments[i];

        if (!names_path(argument->flag) || strcmp(argument->flag->value, "FILE") == 0 ||
            argument_is(argument, "hide"))
            continue;

        char *real = realpath(argument->value, NULL);
        bool same = real && strcmp(real, argument->value) == 0;

        free(real);
        if (!same) {
            diag_set(diag, "%s changed while the jail was being built", argument->value);
            return run_file_blame(file, file->keys[i], diag);
        }
    }
    return true;
}

void project_drop_copies(struct project *project)
{
    if (project->copies)
        state_remove(project->state, project->copies, NULL);
    free(project->copies);
    project->copies = NULL;
}

void project_free(struct project *project)
{
    project_drop_copies(project);
    run_file_free(&project->file);
    free(project->folder);
    free(project->path);
    json_decref(project->facts);
    json_decref(project->grants);
    json_decref(project->notices);
}
