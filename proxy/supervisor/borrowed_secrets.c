#include "proxy/supervisor/borrowed_secrets.h"

#include <errno.h>
#include <stdlib.h>

#include "secrets/secrets.h"

/* False if the lender's file is at fault, in which case its own old secrets stay in force too. */
static bool read_lender(const struct sandbox_entry *entry, struct secrets **lender)
{
    char path[SANDBOX_PATH_SIZE];
    struct buffer text = {0};
    bool ok = state_read(entry->state, sandbox_secrets_path(entry->spec.extends, path),
                         SECRETS_FILE_MAX, &text, NULL)
                  ? (*lender = secrets_compile(buffer_slice(&text), NULL)) != NULL
                  : errno == ENOENT;

    buffer_free(&text);
    return ok;
}

/* Returns whether any of `own` is borrowed. */
static bool renew(json_t *own, const json_t *originals)
{
    const char *name;
    json_t *secret;
    void *next;
    bool borrows = false;

    json_object_foreach_safe(own, next, name, secret)
    {
        json_t *original = json_object_get(originals, name);

        if (!json_is_true(json_object_get(secret, "borrowed")))
            continue;
        borrows = true;
        if (!original) {
            json_object_del(own, name);
            continue;
        }

        bool lifts = json_is_true(json_object_get(secret, "other_credentials"));

        json_object_clear(secret);
        json_object_set_new(secret, "borrowed", json_true());
        json_object_set_new(secret, "other_credentials", json_boolean(lifts));
        json_object_update(secret, original);
    }
    return borrows;
}

bool borrowed_secrets_renew(const struct sandbox_entry *entry, json_t *document)
{
    struct secrets *lender = NULL;
    bool borrows = read_lender(entry, &lender) &&
                   renew(json_object_get(document, "secrets"),
                         lender ? json_object_get(lender->document, "secrets") : NULL);

    secrets_free(lender);
    return borrows;
}

void borrowed_secrets_follow(struct sandbox_entry *entry, struct completion *completion)
{
    const struct text *text = &entry->good[PART_SECRETS];

    if (!entry->attached || entry->dropped || !text->length)
        return;

    json_t *document = json_loadb(text->data, text->length, 0, NULL);

    if (borrowed_secrets_renew(entry, document)) {
        char *renewed = must(json_dumps(document, JSON_INDENT(2)));

        sandbox_entry_send_text(entry, PART_SECRETS, slice_of(renewed), completion);
        free(renewed);
    }
    json_decref(document);
}
