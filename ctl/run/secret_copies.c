#include "ctl/run/secret_copies.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/control/message.h"
#include "common/store/sandbox.h"
#include "ctl/secrets/secrets_file.h"

/* A shorter value could be part of anything. */
enum { VALUE_MIN = 8 };

static void replace_in(json_t *variables, const char *name, const char *text, const json_t *secret)
{
    const char *value = message_text(secret, "value"), *found;
    struct buffer result = {0};

    if (strlen(value) < VALUE_MIN || !strstr(text, value))
        return;
    for (; (found = strstr(text, value)); text = found + strlen(value))
        buffer_printf(&result, "%.*s%s", (int)(found - text), text,
                      message_text(secret, "placeholder"));
    buffer_append(&result, slice_of(text));

    /* What is not UTF-8 cannot be sent into the jail, and is removed. */
    json_t *replaced = json_string(buffer_text(&result));

    json_object_set_new(variables, name, replaced ? replaced : json_null());
    buffer_free(&result);
}

static void replace_all(json_t *variables, const json_t *changes, const json_t *document)
{
    for (char **entry = environ; *entry; entry++) {
        struct slice rest = slice_of(*entry);
        char *name = slice_dup(slice_split(&rest, '='));
        const char *unused;
        json_t *secret;

        json_object_foreach (json_object_get(document, "secrets"), unused, secret) {
            const json_t *so_far = json_object_get(variables, name);
            const char *text = so_far ? json_string_value(so_far) : getenv(name);

            if (text && !json_object_get(changes, name))
                replace_in(variables, name, text, secret);
        }
        free(name);
    }
}

/* A new list: `granted`, and the documents that are stored for the sandbox and its ancestors. */
static json_t *list_documents(const json_t *granted, const struct invocation *flags)
{
    struct sandbox_spec chain[SANDBOX_DEPTH_MAX];
    size_t depth = sandbox_load_chain(&flags->state, flags->sandbox, chain, NULL);
    json_t *documents = must(json_pack("[O*]", granted));
    char path[SANDBOX_PATH_SIZE];

    for (size_t i = 0; i < depth; i++) {
        struct secrets *stored =
            state_exists(&flags->state, sandbox_secrets_path(chain[i].name, path))
                ? secrets_file_load(&flags->state, chain[i].name, NULL)
                : NULL;

        if (stored)
            json_array_append(documents, stored->document);
        secrets_free(stored);
    }
    return documents;
}

void secret_copies_replace(json_t *variables, const json_t *changes, const json_t *granted,
                           const struct invocation *flags)
{
    json_t *documents = list_documents(granted, flags);

    for (size_t i = 0; i < json_array_size(documents); i++)
        replace_all(variables, changes, json_array_get(documents, i));
    json_decref(documents);
}

json_t *secret_copies_values(const json_t *granted, const struct invocation *flags)
{
    json_t *documents = list_documents(granted, flags), *values = must(json_array()), *secret;
    const char *name;

    for (size_t i = 0; i < json_array_size(documents); i++)
        json_object_foreach (json_object_get(json_array_get(documents, i), "secrets"), name, secret)
            json_array_append(values, json_object_get(secret, "value"));
    json_decref(documents);
    return values;
}
