#include "ctl/run/logged_command.h"

#include <stdlib.h>

#include "common/text.h"
#include "ctl/run/secret_copies.h"
#include "ctl/run/typed_credentials.h"
#include "log/record.h"
#include "secrets/leak_patterns.h"

/* Shorter text could be part of anything, and is no token. */
enum { VALUE_MIN = 8, TOKEN_MIN = 16 };

static void add_removed_variables(json_t *values, json_t *changes)
{
    const char *name;
    json_t *change;

    json_object_foreach (changes, name, change) {
        const char *value = getenv(name);

        if (json_is_null(change) && value && strlen(value) >= VALUE_MIN)
            json_array_append_new(values, json_string_nocheck(value));
    }
}

static bool holds_credential(const char *word, const json_t *values)
{
    for (size_t i = 0; i < json_array_size(values); i++) {
        const char *value = json_string_value(json_array_get(values, i));

        if (value && *value && strstr(word, value))
            return true;
    }
    return strcasestr(word, "authorization:") || strcasestr(word, "cookie:") ||
           (strlen(word) >= TOKEN_MIN &&
            leak_patterns_occur_in(leak_patterns_built_in(), slice_of(word)));
}

/* A word may be a whole script, with several URLs. */
static void append_without_url_secrets(struct buffer *out, const char *text)
{
    for (const char *mark; (mark = strstr(text, "://"));) {
        const char *host = mark + 3, *user_end = memrchr(host, '@', strcspn(host, "/? \n"));

        buffer_append(out, (struct slice){text, (size_t)(host - text)});
        buffer_append(out, user_end ? SLICE("***") : SLICE(""));
        host = user_end ? user_end : host;
        text = host + strcspn(host, "? \n");
        buffer_append(out, (struct slice){host, (size_t)(text - host)});
        if (*text == '?') {
            buffer_append(out, SLICE("?***"));
            text += strcspn(text, " \n");
        }
    }
    buffer_append(out, slice_of(text));
}

static void append_argument(struct buffer *line, const char *text, struct typed_credentials *typed)
{
    struct buffer whole = {0}, shown = {0};

    append_without_url_secrets(&whole, text);

    struct slice start = slice_take(buffer_slice(&whole), RECORD_PROSE_MAX);
    size_t length = typed_credentials_find(typed, start);

    buffer_append(&shown, slice_take(start, length));
    buffer_append(&shown, length < start.length ? SLICE("***") : SLICE(""));
    text_shell_word(line, buffer_slice(&shown));
    buffer_free(&whole);
    buffer_free(&shown);
}

char *logged_command(const struct run_options *options, json_t *changes, const json_t *granted)
{
    json_t *values = secret_copies_values(granted, &options->flags);
    struct buffer line = {0};
    struct typed_credentials typed = {0};

    add_removed_variables(values, changes);
    for (char **at = options->command; *at && buffer_length(&line) < RECORD_PROSE_MAX; at++) {
        buffer_append(&line, at == options->command ? SLICE("") : SLICE(" "));
        append_argument(&line, holds_credential(*at, values) ? "***" : *at, &typed);
    }

    char *text = slice_dup(slice_take(buffer_slice(&line), RECORD_PROSE_MAX));

    buffer_free(&line);
    json_decref(values);
    return text;
}
