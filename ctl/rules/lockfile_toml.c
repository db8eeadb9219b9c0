/* The lock files in TOML: a list of tables, each with a name, a version and perhaps a source. */
#include "ctl/rules/lockfile.h"

#include "content/toml.h"

struct reading {
    struct lockfile *lock;
    bool is_lockfile;
    struct slice table; /* "" before the first */

    /* Of the package at hand. */
    bool in_package, has_source, is_elsewhere;
    struct slice name, version;
    size_t line;
};

static bool is_one_of(struct slice word, const char *list)
{
    for (struct slice rest = slice_of(list); rest.length;)
        if (slice_equals(slice_split(&rest, ' '), word))
            return true;
    return false;
}

/* A crate with no source is one of the workspace. */
static bool finish_package(struct reading *reading, struct diag *diag)
{
    bool counts = reading->in_package && !reading->is_elsewhere &&
                  (reading->has_source || reading->lock->registry != &crates_registry);

    return !counts || lockfile_add(reading->lock, reading->name, reading->version, diag) ||
           diag_prefix(diag, "the package at line %zu", reading->line);
}

/* Cargo's is "registry+URL", and uv's { registry = "URL" }. */
static bool names_a_registry(struct slice source)
{
    if (!slice_take_prefix(&source, SLICE("{")))
        source = toml_string(source);
    source = slice_trim(source);
    return slice_starts_with(source, SLICE("registry")) ||
           slice_starts_with(source, SLICE("sparse+"));
}

static void read_member(struct reading *reading, struct slice key, struct slice value)
{
    if (slice_equals(key, SLICE("name"))) {
        reading->name = toml_string(value);
    } else if (slice_equals(key, SLICE("version"))) {
        reading->version = toml_string(value);
    } else if (slice_equals(key, SLICE("source"))) {
        reading->has_source = true;
        reading->is_elsewhere |= !names_a_registry(value);
    } else {
        reading->is_elsewhere |= is_one_of(slice_split(&key, '.'), "vcs directory archive");
    }
}

static bool visit(const struct toml_statement *statement, void *context, struct diag *diag)
{
    struct reading *reading = context;
    struct slice key = statement->key;

    if (statement->is_list && is_one_of(key, "package packages")) {
        bool ok = finish_package(reading, diag);

        *reading = (struct reading){reading->lock, true, key, true, .line = statement->line};
        return ok;
    }
    if (!statement->value.length) {
        reading->table = key;
        reading->is_elsewhere |= is_one_of(key, "packages.vcs packages.directory packages.archive");
    } else if (is_one_of(reading->table, "package packages")) {
        read_member(reading, key, statement->value);
    } else if (slice_equals(reading->table, SLICE("package.source"))) { /* Poetry's */
        reading->is_elsewhere |= slice_equals(key, SLICE("type")) &&
                                 !slice_equals(toml_string(statement->value), SLICE("legacy"));
    } else {
        reading->is_lockfile |= slice_equals(key, SLICE("lock-version"));
    }
    return true;
}

bool lockfile_read_toml(struct lockfile *lock, struct slice text, struct diag *diag)
{
    struct reading reading = {.lock = lock};

    return toml_each(text, visit, &reading, diag) && finish_package(&reading, diag) &&
           (reading.is_lockfile || diag_set(diag, "it has no [[package]], so it is no lock file"));
}
