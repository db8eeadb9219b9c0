#include "common/store/json_file.h"

#include <errno.h>
#include <stdlib.h>

#include "common/text_decode.h"

bool json_file_check_size(struct slice text, struct diag *diag)
{
    size_t containers = 0, commas = 0;
    bool quoted = false;

    for (size_t i = 0; i < text.length; i++) {
        char c = text.data[i];

        i += quoted && c == '\\';
        quoted ^= c == '"';
        containers += !quoted && (c == '{' || c == '[');
        commas += !quoted && c == ',';
    }
    return (containers <= DOCUMENT_MAX_CONTAINERS && containers + commas <= DOCUMENT_MAX_VALUES) ||
           diag_set(diag, "a file may hold at most %d objects and lists, and %d values in all",
                    DOCUMENT_MAX_CONTAINERS, DOCUMENT_MAX_VALUES);
}

/* jansson says what it expected, and people want to know what they did. */
static const char *likely_cause(struct slice text, const json_error_t *error)
{
    size_t end = error->position > 0 ? (size_t)error->position : 0;
    struct slice last = slice_skip(slice_take(text, end), end - 1);
    struct slice before = slice_trim(slice_take(text, end - 1));

    if (!slice_trim(text).length)
        return "; the file is empty";
    if (json_error_code(error) != json_error_invalid_syntax || !last.length)
        return "";
    if (last.data[0] == '/' || last.data[0] == '#')
        return "; JSON has no comments";
    if (last.data[0] == '`')
        return "; remove the Markdown fence";
    if ((last.data[0] == '}' || last.data[0] == ']') && before.length &&
        before.data[before.length - 1] == ',')
        return "; remove the comma before it";
    return "";
}

static json_t *parse_object(struct slice text, struct diag *diag)
{
    json_error_t error;
    json_t *object =
        json_loadb(text.data ? text.data : "", text.length, JSON_REJECT_DUPLICATES, &error);

    if (json_is_object(object))
        return object;
    if (object)
        diag_set(diag, "expected a JSON object, in { }");
    else if (error.line < 0)
        diag_set(diag, "there is not enough memory to read it");
    else
        diag_set(diag, "line %d, column %d: %s%s", error.line, error.column, error.text,
                 likely_cause(text, &error));
    json_decref(object);
    return NULL;
}

json_t *json_file_parse(struct slice bytes, struct diag *diag)
{
    struct buffer decoded = {0};
    struct slice text;
    json_t *object = text_decode(bytes, &decoded, &text, diag) && json_file_check_size(text, diag)
                         ? parse_object(text, diag)
                         : NULL;

    buffer_free(&decoded);
    return object;
}

json_t *json_file_load(const struct state *state, const char *path, struct diag *diag)
{
    struct buffer text = {0};
    json_t *object = NULL;

    if (state_read(state, path, DOCUMENT_MAX_BYTES, &text, diag) &&
        !(object = json_file_parse(buffer_slice(&text), diag))) {
        diag_prefix(diag, "%s/%s", state->path, path);
        errno = EBADMSG;
    }
    buffer_free(&text);
    return object;
}

bool json_file_save(const struct state *state, const char *path, const json_t *object,
                    enum durability durability, struct diag *diag)
{
    char *dumped = must(json_dumps(object, JSON_INDENT(2))), *text = xasprintf("%s\n", dumped);
    bool saved = state_write(state, path, slice_of(text), durability, diag);

    free(text);
    free(dumped);
    return saved;
}

bool json_file_check_version(const json_t *object, struct diag *diag)
{
    const json_t *version = json_object_get(object, "version");
    json_int_t number = json_integer_value(version);

    if (number > 1)
        return diag_set(diag, "version %lld is newer than this program reads (1); upgrade egressd",
                        (long long)number);
    return !version || number == 1 || diag_set(diag, "\"version\" must be the number 1");
}

static bool is_listed(const char *key, const char *known)
{
    for (struct slice rest = slice_of(known); rest.length;)
        if (slice_equals(slice_trim(slice_split(&rest, ',')), slice_of(key)))
            return true;
    return false;
}

bool json_file_check_keys(json_t *object, const char *known, struct diag *diag)
{
    if (!json_is_object(object))
        return diag_set(diag, "expected an object with keys among %s", known);
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        struct diag unknown;

        if (is_listed(json_object_iter_key(at), known))
            continue;
        diag_quote(&unknown, slice_of(json_object_iter_key(at)), "is an unknown key");
        return diag_set(diag, "%s; the keys are %s", unknown.text, known);
    }
    return true;
}

bool json_file_flag(const json_t *object, const char *key, bool *value, struct diag *diag)
{
    const json_t *found = json_object_get(object, key);

    if (json_is_boolean(found))
        *value = json_is_true(found);
    else if (found)
        return diag_set(diag, "\"%s\" must be true or false", key);
    return true;
}

bool json_file_text(const json_t *object, const char *key, const char **value, struct diag *diag)
{
    const json_t *found = json_object_get(object, key);

    if (json_is_string(found))
        *value = json_string_value(found);
    else if (found)
        return diag_set(diag, "\"%s\" must be a string", key);
    return true;
}

bool json_file_each(const json_t *object, const char *key,
                    bool (*take)(void *target, const char *text, struct diag *diag), void *target,
                    struct diag *diag)
{
    const json_t *found = json_object_get(object, key);
    size_t count = json_is_array(found) ? json_array_size(found) : found != NULL;

    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_is_array(found) ? json_array_get(found, i) : found;

        if (!json_is_string(item))
            return diag_set(diag, "\"%s\" must be a string or a list of strings", key);
        if (!take(target, json_string_value(item), diag))
            return diag_prefix(diag, "\"%s\"", key);
    }
    return true;
}
