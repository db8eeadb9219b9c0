/* The lock files of npm, pnpm and Yarn. */
#include "ctl/rules/lockfile.h"

#include <stdlib.h>
#include <yaml.h>

#include "common/text.h"
#include "rules/error_location.h"

enum { YAML_NESTING_MAX = 32, YAML_KEYS_KEPT = 3 };

/* Anything else, such as file:../a or a URL, is not from a registry. */
static bool is_release(struct slice version)
{
    return slice_take_digits(&version).length;
}

/* Takes NAME off "NAME@REST", where a scope's @ is part of the name. */
static struct slice take_name(struct slice *text)
{
    struct slice whole = *text;
    size_t scoped = slice_take_prefix(text, SLICE("@"));

    return slice_take(whole, scoped + slice_split(text, '@').length);
}

static struct slice text_at(const json_t *object, const char *key)
{
    return slice_of(json_string_value(json_object_get(object, key)));
}

static bool add_npm_entry(struct lockfile *lock, struct slice name, const json_t *entry,
                          struct diag *diag)
{
    struct slice version = text_at(entry, "version"), resolved = text_at(entry, "resolved");

    if (text_at(entry, "name").length)
        name = text_at(entry, "name");
    if (slice_take_prefix(&version, SLICE("npm:")))
        name = take_name(&version);
    return !is_release(version) ||
           (memchr(resolved.data ? resolved.data : "", ':', resolved.length) &&
            !slice_starts_with(resolved, SLICE("http"))) ||
           lockfile_add(lock, name, version, diag);
}

/* The tree of lockfileVersion 1. The JSON reader bounds its depth. */
static bool add_dependencies(struct lockfile *lock, const json_t *parent, struct diag *diag)
{
    const char *name;
    json_t *entry;

    json_object_foreach (json_object_get(parent, "dependencies"), name, entry)
        if (!add_npm_entry(lock, slice_of(name), entry, diag) ||
            !add_dependencies(lock, entry, diag))
            return false;
    return true;
}

static bool add_packages(struct lockfile *lock, json_t *packages, struct slice text,
                         struct diag *diag)
{
    const char *path;
    json_t *entry;

    json_object_foreach (packages, path, entry) {
        const char *name = NULL;

        for (const char *at = path; (at = strstr(at, "node_modules/"));)
            name = at += strlen("node_modules/");
        if (name && !add_npm_entry(lock, slice_of(name), entry, diag))
            return source_blame(text, source_find_key(source_find_value(text, "packages"), path),
                                diag);
    }
    return true;
}

bool lockfile_read_npm(struct lockfile *lock, struct slice text, struct diag *diag)
{
    json_t *json = source_parse_json(text, diag), *packages = json_object_get(json, "packages");
    bool ok =
        json &&
        (json_object_get(json, "lockfileVersion") ||
         diag_set(diag, "it has no \"lockfileVersion\", so it is not npm's lock file")) &&
        (packages ? add_packages(lock, packages, text, diag) : add_dependencies(lock, json, diag));

    /* The JSON reader quotes what it met, as it is. */
    if (!json && diag) {
        char *shown = text_printable_copy(slice_of(diag->text));

        diag_set(diag, "%s", shown);
        free(shown);
    }
    json_decref(json);
    return ok;
}

/* A walk over YAML that shows each key of its outer mappings, and each plain value of theirs. */
struct yaml_walk {
    struct lockfile *lock;
    /* `keys` has `depth` of them. `value` is NULL when the last key itself is shown. */
    bool (*visit)(struct yaml_walk *walk, const struct slice *value, struct diag *diag);
    bool is_lockfile;

    size_t depth;
    struct buffer keys[YAML_KEYS_KEPT];
    struct {
        bool is_mapping, at_value;
    } levels[YAML_NESTING_MAX + 1];
};

static bool key_is(const struct yaml_walk *walk, size_t index, const char *key)
{
    return slice_equals(buffer_slice(&walk->keys[index]), slice_of(key));
}

static bool take_event(struct yaml_walk *walk, const yaml_event_t *event, struct diag *diag)
{
    size_t depth = walk->depth;
    bool ok = true;

    if (event->type == YAML_MAPPING_START_EVENT || event->type == YAML_SEQUENCE_START_EVENT) {
        if (depth == YAML_NESTING_MAX)
            return diag_set(diag, "it is nested more than %d deep", YAML_NESTING_MAX);
        walk->levels[++walk->depth].is_mapping = event->type == YAML_MAPPING_START_EVENT;
        walk->levels[walk->depth].at_value = false;
        if (depth < YAML_KEYS_KEPT)
            buffer_clear(&walk->keys[depth]);
        return true;
    }
    if (event->type == YAML_MAPPING_END_EVENT || event->type == YAML_SEQUENCE_END_EVENT)
        depth = --walk->depth;
    else if (event->type != YAML_SCALAR_EVENT && event->type != YAML_ALIAS_EVENT)
        return true;
    if (event->type == YAML_SCALAR_EVENT && depth <= YAML_KEYS_KEPT &&
        walk->levels[depth].is_mapping) {
        struct slice text = {(const char *)event->data.scalar.value, event->data.scalar.length};

        if (!walk->levels[depth].at_value) {
            buffer_clear(&walk->keys[depth - 1]);
            buffer_append(&walk->keys[depth - 1], text);
        }
        ok = walk->visit(walk, walk->levels[depth].at_value ? &text : NULL, diag);
    }
    walk->levels[depth].at_value = !walk->levels[depth].at_value;
    return ok;
}

static bool walk_yaml(struct yaml_walk *walk, struct slice text, struct diag *diag)
{
    yaml_parser_t parser;
    yaml_event_t event;
    bool ok = true, ended = false;

    must(yaml_parser_initialize(&parser) ? &parser : NULL);
    yaml_parser_set_input_string(&parser, (const uint8_t *)(text.data ? text.data : ""),
                                 text.length);
    while (ok && !ended) {
        if (!yaml_parser_parse(&parser, &event)) {
            diag_set(diag, "%s", parser.problem);
            ok = parser.error == YAML_READER_ERROR
                     ? source_blame(text, slice_skip(text, parser.problem_offset), diag)
                     : diag_prefix(diag, "line %zu", parser.problem_mark.line + 1);
            break;
        }
        ended = event.type == YAML_STREAM_END_EVENT;
        ok = take_event(walk, &event, diag) ||
             diag_prefix(diag, "line %zu", event.start_mark.line + 1);
        yaml_event_delete(&event);
    }
    yaml_parser_delete(&parser);
    for (size_t i = 0; i < YAML_KEYS_KEPT; i++)
        buffer_free(&walk->keys[i]);
    return ok;
}

/* A package's key is NAME@VERSION. Formats before 9 put a slash first and the peers after it, in
 * brackets; those before 6 wrote /NAME/VERSION_PEERS. */
static bool visit_pnpm(struct yaml_walk *walk, const struct slice *value, struct diag *diag)
{
    walk->is_lockfile |= key_is(walk, 0, "lockfileVersion");
    if (value || walk->depth != 2 || !key_is(walk, 0, "packages"))
        return true;

    struct slice key = buffer_slice(&walk->keys[1]);
    bool is_old = slice_take_prefix(&key, SLICE("/"));
    struct slice rest = key;

    if (slice_starts_with(rest, SLICE("@")))
        slice_split(&rest, '/');
    while (rest.length && rest.data[0] != '@' && rest.data[0] != '/')
        rest = slice_skip(rest, 1);

    struct slice name = slice_take(key, key.length - rest.length);

    if (!slice_take_prefix(&rest, SLICE("@")) && !(is_old && slice_take_prefix(&rest, SLICE("/"))))
        return true;
    rest = slice_split(&rest, '(');
    rest = slice_split(&rest, '_');
    return !is_release(rest) || lockfile_add(walk->lock, name, rest, diag);
}

bool lockfile_read_pnpm(struct lockfile *lock, struct slice text, struct diag *diag)
{
    struct yaml_walk walk = {.lock = lock, .visit = visit_pnpm};

    return walk_yaml(&walk, text, diag) &&
           (walk.is_lockfile ||
            diag_set(diag, "it has no lockfileVersion, so it is not pnpm's lock file"));
}

/* Since Yarn 2 each entry has `resolution: "NAME@npm:VERSION"`, perhaps with ::PARAMETERS. */
static bool visit_yarn(struct yaml_walk *walk, const struct slice *value, struct diag *diag)
{
    if (!value || walk->depth != 2 || !key_is(walk, 1, "resolution"))
        return true;

    struct slice rest = *value, name = take_name(&rest);

    return !slice_take_prefix(&rest, SLICE("npm:")) ||
           lockfile_add(walk->lock, name, slice_split(&rest, ':'), diag);
}

static struct slice unquote(struct slice text)
{
    text = slice_trim(text);
    slice_take_prefix(&text, SLICE("\""));
    slice_take_suffix(&text, SLICE("\""));
    return text;
}

/* The name in `"a@^1", a@^1.2`; empty unless it is from a registry. */
static struct slice read_yarn_heading(struct slice heading)
{
    struct slice range = unquote(slice_split(&heading, ',')), name = take_name(&range);

    if (slice_take_prefix(&range, SLICE("npm:")))
        name = take_name(&range);
    return range.length &&
                   (memchr(range.data, ':', range.length) || memchr(range.data, '/', range.length))
               ? SLICE("")
               : name;
}

/* Yarn 1's own format: a heading, and its fields indented. */
static bool read_classic_yarn(struct lockfile *lock, struct slice text, struct diag *diag)
{
    struct slice name = {0};
    bool is_lockfile = false;

    for (size_t number = 1; text.length; number++) {
        struct slice line = slice_split(&text, '\n'), field = slice_trim(line);
        bool ok = true;

        is_lockfile |= slice_equals(field, SLICE("# yarn lockfile v1"));
        if (!field.length || field.data[0] == '#')
            continue;
        if (field.data != line.data) {
            if (name.length && slice_take_prefix(&line, SLICE("  version ")))
                ok = lockfile_add(lock, name, unquote(line), diag);
        } else if (slice_take_suffix(&field, SLICE(":")) && memchr(field.data, '@', field.length)) {
            name = read_yarn_heading(field);
        } else {
            ok = diag_quote(diag, field, "is not a heading such as left-pad@^1.0.0:");
        }
        if (!ok)
            return diag_prefix(diag, "line %zu", number);
    }
    return is_lockfile || json_object_size(lock->locked) ||
           diag_set(diag, "it is not Yarn's lock file");
}

bool lockfile_read_yarn(struct lockfile *lock, struct slice text, struct diag *diag)
{
    for (struct slice rest = text; rest.length;)
        if (slice_starts_with(slice_split(&rest, '\n'), SLICE("__metadata:")))
            return walk_yaml(&(struct yaml_walk){.lock = lock, .visit = visit_yarn}, text, diag);
    return read_classic_yarn(lock, text, diag);
}
