#include "ctl/rules/lockfile.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/store/file.h"
#include "common/text.h"
#include "common/text_decode.h"
#include "rules/rule_api.h"

enum { LOCKFILE_BYTES_MAX = 64 << 20, LOCKED_MAX = 100000 };

/* The first that fits a file's name counts. */
static const struct format {
    const char *glob;
    const struct package_registry *registry;
    bool (*read)(struct lockfile *lock, struct slice text, struct diag *diag);
} formats[] = {
    {"*.json", &npm_registry, lockfile_read_npm},
    {"*.yaml", &npm_registry, lockfile_read_pnpm},
    {"*.txt", &pypi_registry, lockfile_read_requirements},
    {"*.toml", &pypi_registry, lockfile_read_toml},
    {"*yarn*.lock", &npm_registry, lockfile_read_yarn},
    {"*cargo*.lock", &crates_registry, lockfile_read_toml},
    {"*requirements*", &pypi_registry, lockfile_read_requirements},
    {"*uv*.lock", &pypi_registry, lockfile_read_toml},
    {"*poetry*.lock", &pypi_registry, lockfile_read_toml},
    {"*.py.lock", &pypi_registry, lockfile_read_toml},
};

bool lockfile_add(struct lockfile *lock, struct slice name, struct slice version, struct diag *diag)
{
    struct buffer key = {0}, spelt = {0};
    bool ok = (lock->registry->spell_name(name, &key) ||
               diag_quote(diag, name, "is not the name of a package")) &&
              (lock->registry->spell_version(version, &spelt) ||
               diag_quote(diag, version, "is not one exact version")) &&
              (json_object_size(lock->locked) < LOCKED_MAX ||
               diag_set(diag, "at most %d packages can be locked", LOCKED_MAX));

    if (ok) {
        buffer_printf(&key, "@%.*s", SLICE_ARGS(version));
        json_object_set_new(lock->locked, buffer_text(&key), json_true());
    }
    buffer_free(&key);
    buffer_free(&spelt);
    return ok;
}

/* Some formats would take the marks for text, and lock both sides. */
static bool check_merged(struct slice text, struct diag *diag)
{
    for (size_t line = 1; text.length; line++)
        if (slice_starts_with(text_next_line(&text), SLICE("<<<<<<< ")))
            return diag_set(diag, "line %zu: it has an unresolved merge conflict", line);
    return true;
}

static bool parse_as(bool (*read)(struct lockfile *, struct slice, struct diag *),
                     struct lockfile *lock, struct slice bytes, struct diag *diag)
{
    struct buffer storage = {0};
    struct slice text;
    bool ok = text_decode(bytes, &storage, &text, diag) && check_merged(text, diag) &&
              read(lock, text, diag);

    buffer_free(&storage);
    return ok;
}

static const struct format *format_of(const char *path)
{
    const char *slash = strrchr(path, '/');

    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (fact_glob_match(slice_of(formats[i].glob), slice_of(slash ? slash + 1 : path), true))
            return &formats[i];
    return NULL;
}

bool lockfile_parse(struct lockfile *lock, struct slice bytes, struct diag *diag)
{
    const struct format *format = format_of(lock->path);

    if (format) {
        lock->registry = format->registry;
        return parse_as(format->read, lock, bytes, diag) &&
               (format->read != lockfile_read_requirements || json_object_size(lock->locked) ||
                diag_set(diag, "it pins no package"));
    }
    return diag_set(diag,
                    "its name does not tell its format; these can be read: "
                    "package-lock.json, pnpm-lock.yaml, yarn.lock, requirements.txt, uv.lock, "
                    "poetry.lock, pylock.toml and Cargo.lock");
}

/* A repository chooses what its links and its includes lead to. This runs outside the jail, and a
 * message quotes a bad line, so it must not be led to a file of keys or to a device. */
static bool read_checked(const char *path, struct buffer *bytes, struct diag *diag)
{
    char *real = realpath(path, NULL);
    struct stat status;
    bool is_odd =
        real && (!format_of(real) || stat(real, &status) != 0 || !S_ISREG(status.st_mode));

    free(real);
    return is_odd ? diag_set(diag, "%s is not a plain file with the name of a lock file", path)
                  : file_read(AT_FDCWD, path, LOCKFILE_BYTES_MAX, bytes, diag);
}

static bool include_file(struct lockfile *lock, struct slice name, struct diag *diag)
{
    const char *outer = lock->path, *slash = strrchr(outer, '/');
    int folder = slash && !slice_starts_with(name, SLICE("/")) ? (int)(slash + 1 - outer) : 0;
    struct buffer bytes = {0};

    if (lock->included++ == LOCKFILE_INCLUDED_MAX)
        return diag_set(diag, "more than %d files are included, perhaps in a circle",
                        LOCKFILE_INCLUDED_MAX);

    char *path = xasprintf("%.*s%.*s", folder, outer, SLICE_ARGS(name));

    lock->path = path;

    bool ok = read_checked(path, &bytes, diag) &&
              (parse_as(lockfile_read_requirements, lock, buffer_slice(&bytes), diag) ||
               (lock->included <= LOCKFILE_INCLUDED_MAX && diag_prefix(diag, "%s", path)));

    lock->path = outer;
    buffer_free(&bytes);
    free(path);
    return ok;
}

/* The path is kept only to show, and for the commands that add the rule again. */
static void keep(const struct lockfile *lock, const char *api, json_t *locks)
{
    char *real = realpath(lock->path, NULL);
    char *shown = text_printable_copy(slice_of(real ? real : lock->path));
    json_t *path = json_string(real ? real : lock->path);

    if (!json_object_get(locks, api))
        json_object_set_new(locks, api, json_pack("{s[] s{}}", "lockfiles", "locked"));

    json_t *kept = json_object_get(locks, api);

    json_array_append_new(json_object_get(kept, "lockfiles"), path ? path : json_string(shown));
    json_object_update(json_object_get(kept, "locked"), lock->locked);
    free(shown);
    free(real);
}

bool lockfile_load(const char *path, json_t *locks, struct diag *diag)
{
    struct lockfile lock = {.path = path, .locked = must(json_object()), .include = include_file};
    struct buffer bytes = {0};
    bool ok = (!format_of(path) || read_checked(path, &bytes, diag)) &&
              (lockfile_parse(&lock, buffer_slice(&bytes), diag) || diag_prefix(diag, "%s", path));

    if (ok && lock.registry)
        keep(&lock, lock.registry->api.name, locks);
    json_decref(lock.locked);
    buffer_free(&bytes);
    return ok;
}

bool lockfile_bind(const json_t *locks, json_t *rule, struct diag *diag)
{
    const struct api *api =
        api_named(slice_trim(slice_of(json_string_value(json_object_get(rule, "api")))));
    const json_t *kept = json_object_get(locks, api->name);

    if (!kept)
        return diag_set(diag, "no --lockfile is one for %s; give that rule a file of its own",
                        api->name);

    json_t *locked = must(json_array()), *value;
    const char *key;

    json_object_foreach (json_object_get(kept, "locked"), key, value)
        json_array_append_new(locked, json_string(key));
    json_object_set(rule, "lockfiles", json_object_get(kept, "lockfiles"));
    json_object_set_new(rule, "locked", locked);
    return true;
}
