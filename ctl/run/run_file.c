#include "ctl/run/run_file.h"

#include <stdlib.h>

#include "ctl/help/did_you_mean.h"
#include "ctl/rules/flags.h"
#include "rules/error_location.h"
#include "rules/policy.h"
#include "rules/rule.h"

static const char *const policy_keys[] = {"default", "rules", "limits"};
/* They say which file to read, and a file cannot vouch for itself. */
static const char *const command_line_flags[] = {"file", "trust"};

static bool is_among(const char *name, const char *const *names, size_t count)
{
    while (count && strcmp(names[count - 1], name) != 0)
        count--;
    return count > 0;
}

const struct flag *run_flag_named(struct slice name)
{
    const struct command *run = command_named(SLICE("run"));
    const struct flag *flag;

    for (size_t i = 0; (flag = command_flag_at(run, i)); i++)
        if (slice_equals(slice_of(flag->name), name))
            break;
    return flag;
}

/* Between the name of a flag and its key. The caller frees the result. */
static char *respell(const char *name, char from, char to)
{
    char *copy = xstrdup(name);

    for (char *at = copy; (at = strchr(at, from));)
        *at++ = to;
    return copy;
}

/* NULL if there is none, with a diagnostic unless `diag` is NULL. */
static const struct flag *flag_of_key(const char *key, struct diag *diag)
{
    char *name = respell(key, '_', '-');
    const struct flag *flag = strchr(key, '-') ? NULL : run_flag_named(slice_of(name));

    if (flag && is_among(name, command_line_flags, COUNT_OF(command_line_flags))) {
        diag_set(diag, "--%s can be given only on the command line", name);
        flag = NULL;
    } else if (!flag && diag) {
        const struct flag *meant =
            suggest_flag(command_named(SLICE("run")), slice_take(slice_of(name), 64));
        char *advised =
            meant && run_flag_named(slice_of(meant->name)) ? respell(meant->name, '-', '_') : NULL;

        if (advised)
            diag_set(diag, "unknown key; did you mean \"%s\"?", advised);
        else
            diag_set(diag, "unknown key; the keys are the flags in `egressctl run --help`, with _ "
                           "for -, and version, default, rules and limits");
        free(advised);
    }
    free(name);
    return flag;
}

static bool blame_place(const struct run_file *file, struct slice place, const char *key,
                        struct diag *diag)
{
    diag_prefix(diag, "\"%s\"", source_excerpt(slice_of(key)).text);
    source_blame(slice_of(file->text), place, diag);
    return diag_prefix(diag, "%s", file->name);
}

static struct slice object_text(const struct run_file *file)
{
    return slice_of(file->text + file->start);
}

bool run_file_blame(const struct run_file *file, const char *key, struct diag *diag)
{
    return blame_place(file, source_find_key(object_text(file), key), key, diag);
}

/* Takes over `value`. */
static bool add_argument(struct run_file *file, const char *key, const struct flag *flag,
                         char *value, struct diag *diag)
{
    if (file->count == RUN_FILE_VALUES_MAX) {
        free(value);
        return diag_set(diag, "a file may give at most %d values; put the rest in \"rules\"",
                        RUN_FILE_VALUES_MAX);
    }
    file->keys[file->count] = key;
    file->arguments[file->count++] = (struct argument){flag, value};
    return true;
}

static bool add_value(struct run_file *file, const char *key, const struct flag *flag,
                      const json_t *value, struct diag *diag)
{
    if (json_is_number(value))
        return add_argument(file, key, flag, xasprintf("%.16g", json_number_value(value)), diag);
    if (json_string_length(value))
        return add_argument(file, key, flag, xstrdup(json_string_value(value)), diag);
    return diag_set(diag,
                    flag->repeats ? "it must be a list of strings, as in [\"%s\"]"
                                  : "it must be one string, as in \"%s\"",
                    flag->value);
}

/* A flag that repeats takes a list, or one value by itself. */
static size_t value_count(const struct flag *flag, const json_t *values)
{
    return flag->repeats && json_is_array(values) ? json_array_size(values) : 1;
}

static json_t *value_at(const struct flag *flag, json_t *values, size_t index)
{
    return flag->repeats && json_is_array(values) ? json_array_get(values, index) : values;
}

static bool add_flag(struct run_file *file, const char *key, const struct flag *flag,
                     json_t *values, struct diag *diag)
{
    if (!flag->value && !json_is_boolean(values))
        return diag_set(diag, "it must be true or false");
    if (!flag->value)
        return json_is_false(values) || add_argument(file, key, flag, xstrdup(""), diag);
    for (size_t i = 0; i < value_count(flag, values); i++)
        if (!add_value(file, key, flag, value_at(flag, values, i), diag))
            return false;
    return true;
}

/* Adds the options among the members of `object`. In an entry of a list, there may be no others. */
static bool add_options(struct run_file *file, const char *key, json_t *object, struct diag *diag)
{
    bool in_entry = object != file->json;
    const char *name;
    json_t *values;

    json_object_foreach (object, name, values) {
        const struct flag *flag = flag_of_key(name, NULL);

        if (flag && flag_is_rule_option(flag)) {
            if (!add_flag(file, key, flag, values, diag))
                return diag_prefix(diag, "\"%s\"", name);
        } else if (in_entry && strcmp(name, "value") != 0) {
            return diag_set(diag,
                            "unknown key \"%s\"; an entry has \"value\" and options of a rule",
                            source_excerpt(slice_of(name)).text);
        }
    }
    return true;
}

/* An entry is a string, or {"value": STRING} with options of its own. */
static bool add_rules(struct run_file *file, const char *key, const struct flag *flag,
                      json_t *entries, json_t *shared_options, struct diag *diag)
{
    for (size_t i = 0; i < value_count(flag, entries); i++) {
        json_t *entry = value_at(flag, entries, i);
        json_t *value = json_is_object(entry) ? json_object_get(entry, "value") : entry;

        if (!value)
            return diag_set(diag, "an entry in { } needs a \"value\"");
        if (!add_value(file, key, flag, value, diag) ||
            !add_options(file, key, shared_options, diag) || !add_options(file, key, entry, diag))
            return false;
    }
    return true;
}

static bool is_own_key(const char *key)
{
    return strcmp(key, "version") == 0 || strcmp(key, "$schema") == 0 ||
           is_among(key, policy_keys, COUNT_OF(policy_keys));
}

/* The order of an object's keys means nothing, so an option at the top needs one key to belong to.
 * Sets `*has_options` if there is such an option. */
static bool check_keys(const struct run_file *file, bool *has_options, struct diag *diag)
{
    const char *key, *option = NULL;
    size_t rule_keys = 0;
    json_t *values;

    json_object_foreach (file->json, key, values) {
        if (is_own_key(key))
            continue;

        const struct flag *flag = flag_of_key(key, diag);

        if (!flag)
            return run_file_blame(file, key, diag);
        rule_keys += flag_starts_rule(flag);
        if (flag_is_rule_option(flag))
            option = key;
    }
    *has_options = option != NULL;
    if (!option || rule_keys == 1)
        return true;
    diag_set(diag,
             "it is unclear which rules this is for; put it in an entry, as in \"allow_host\": "
             "[{\"value\": \"example.com\", \"%s\": ...}]",
             option);
    return run_file_blame(file, option, diag);
}

static bool read_flags(struct run_file *file, struct diag *diag)
{
    bool has_options = false;
    const char *key;
    json_t *values;

    if (!check_keys(file, &has_options, diag))
        return false;
    json_object_foreach (file->json, key, values) {
        const struct flag *flag = is_own_key(key) ? NULL : flag_of_key(key, NULL);

        if (!flag || flag_is_rule_option(flag))
            continue;
        if (flag_starts_rule(flag)
                ? !add_rules(file, key, flag, values, has_options ? file->json : NULL, diag)
                : !add_flag(file, key, flag, values, diag))
            return run_file_blame(file, key, diag);
    }
    return true;
}

static bool check_rules(const struct run_file *file, struct diag *diag)
{
    const json_t *rules = json_object_get(file->json, "rules");

    for (size_t i = 0; i < json_array_size(rules); i++) {
        const char *key = NULL;
        struct rule rule;

        if (rule_parse(json_array_get(rules, i), &rule, &key, diag)) {
            rule_clear(&rule);
            continue;
        }

        struct slice place = source_find_element(source_find_value(object_text(file), "rules"), i);

        diag_prefix(diag, "rule %zu", i + 1);
        return blame_place(file, key ? source_find_key(place, key) : place, "rules", diag);
    }
    return true;
}

static bool read_policy(struct run_file *file, struct diag *diag)
{
    file->policy = must(json_object());
    if (json_object_get(file->json, "default") && json_object_get(file->json, "policy")) {
        diag_set(diag, "it means the same as \"default\"; keep one of them");
        return run_file_blame(file, "policy", diag);
    }
    if (!check_rules(file, diag))
        return false;
    for (size_t i = 0; i < COUNT_OF(policy_keys); i++) {
        json_t *value = json_object_get(file->json, policy_keys[i]);

        if (!value)
            continue;

        json_t *part = must(json_pack("{sO}", policy_keys[i], value));
        struct policy *policy = policy_from_json(part, diag);

        json_object_update_new(file->policy, part);
        if (!policy)
            return run_file_blame(file, policy_keys[i], diag);
        policy_free(policy);
    }
    return true;
}

/* A newer version explains whatever else is unknown, so it is looked at first. */
bool run_file_check_version(const json_t *json, struct diag *diag)
{
    double version = json_number_value(json_object_get(json, "version"));

    if (version == RUN_FILE_VERSION)
        return true;
    if (version > RUN_FILE_VERSION)
        diag_set(diag, "%g is newer than this program, which reads version %d; upgrade egressd",
                 version, RUN_FILE_VERSION);
    else
        diag_set(diag, "the file must have \"version\": %d", RUN_FILE_VERSION);
    return false;
}

static bool read_object(struct run_file *file, struct diag *diag)
{
    file->arguments = xcalloc(RUN_FILE_VALUES_MAX, sizeof(*file->arguments));
    file->keys = xcalloc(RUN_FILE_VALUES_MAX, sizeof(*file->keys));
    return read_flags(file, diag) && read_policy(file, diag);
}

bool run_file_adopt(struct run_file *file, const char *name, struct slice text, struct slice start,
                    json_t *json, struct diag *diag)
{
    *file = (struct run_file){.name = xstrdup(name),
                              .text = slice_dup(text),
                              .start = (size_t)(start.data - text.data),
                              .json = json_incref(json)};
    return read_object(file, diag);
}

bool run_file_parse(struct run_file *file, const char *name, struct slice bytes, struct diag *diag)
{
    struct buffer storage = {0};
    struct slice text = {0};

    *file = (struct run_file){.name = xstrdup(name)};
    if (bytes.length > RUN_FILE_MAX_BYTES)
        diag_set(diag, "the file may be at most %d MiB", RUN_FILE_MAX_BYTES >> 20);
    else if (text_decode(bytes, &storage, &text, diag))
        file->json = source_parse_json(text, diag);
    file->text = slice_dup(text);
    buffer_free(&storage);
    if (!file->json)
        return diag_prefix(diag, "%s", name);
    return run_file_check_version(file->json, diag) ? read_object(file, diag)
                                                    : run_file_blame(file, "version", diag);
}

void run_file_replace(struct run_file *file, size_t index, char *value)
{
    size_t later = file->count - index - 1;

    free((char *)file->arguments[index].value);
    file->arguments[index].value = value;
    if (value)
        return;
    memmove(&file->arguments[index], &file->arguments[index + 1], later * sizeof(*file->arguments));
    memmove(&file->keys[index], &file->keys[index + 1], later * sizeof(*file->keys));
    file->count--;
}

void run_file_free(struct run_file *file)
{
    while (file->count)
        run_file_replace(file, file->count - 1, NULL);
    free(file->arguments);
    free(file->keys);
    free(file->name);
    free(file->text);
    json_decref(file->json);
    json_decref(file->policy);
}

struct invocation run_files_join(const struct run_file *const *files,
                                 const struct invocation *invocation)
{
    struct invocation joined = *invocation;
    struct argument *next;

    for (size_t i = 0; files[i]; i++)
        joined.argument_count += files[i]->count;
    joined.arguments = next = xcalloc(joined.argument_count + 1, sizeof(*next));
    for (size_t i = 0; files[i]; i++)
        for (size_t j = 0; j < files[i]->count; j++)
            *next++ = files[i]->arguments[j];
    for (size_t i = 0; i < invocation->argument_count; i++)
        next[i] = invocation->arguments[i];
    return joined;
}

const char *run_files_blame(const struct run_file *const *files,
                            const struct invocation *invocation, struct diag *diag)
{
    const struct flag *flag =
        strncmp(diag->text, "--", 2) == 0
            ? run_flag_named((struct slice){diag->text + 2, strcspn(diag->text + 2, " :")})
            : NULL;
    const struct run_file *last = NULL;
    const char *key = NULL;

    for (size_t i = 0; flag && !flag_given(invocation, flag->name) && files[i]; i++)
        for (size_t j = 0; j < files[i]->count; j++)
            if (files[i]->arguments[j].flag == flag)
                key = (last = files[i])->keys[j];
    if (last)
        run_file_blame(last, key, diag);
    return diag->text;
}
