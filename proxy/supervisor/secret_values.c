#include "proxy/supervisor/secret_values.h"

#include "secrets/login_file.h"

void secret_values_free(struct secret_values *values)
{
    json_decref(values->held);
    values->held = NULL;
}

void secret_values_forget(struct secret_values *values, const char *sandbox)
{
    json_object_del(values->held, sandbox);
}

json_t *secret_values_source(const json_t *entry)
{
    return must(json_pack("[O? O? O?]", json_object_get(entry, "refresh_placeholder"),
                          json_object_get(entry, "command"), json_object_get(entry, "set")));
}

static bool is_for(const json_t *held, const json_t *entry)
{
    json_t *source = secret_values_source(entry);
    bool same = json_equal(json_object_get(held, "source"), source);

    json_decref(source);
    return same;
}

/* A login's tokens are held here only if their file could not be written. */
json_t *secret_values_get(const struct secret_values *values, const char *sandbox, const char *name,
                          const json_t *entry)
{
    const json_t *held = json_object_get(json_object_get(values->held, sandbox), name);

    if (is_for(held, entry))
        return json_incref(json_object_get(held, "current"));
    return json_object_get(entry, "oauth") ? login_file_load(values->state, sandbox, name, entry)
                                           : NULL;
}

bool secret_values_put(struct secret_values *values, const char *sandbox, const char *name,
                       const json_t *entry, json_t *current, struct diag *diag)
{
    bool is_login = json_object_get(entry, "oauth");

    if (is_login && login_file_save(values->state, sandbox, name, entry, current, diag)) {
        json_object_del(json_object_get(values->held, sandbox), name);
        return true;
    }
    if (!values->held)
        values->held = must(json_object());
    if (!json_object_get(values->held, sandbox))
        json_object_set_new(values->held, sandbox, json_object());
    json_object_set_new(
        json_object_get(values->held, sandbox), name,
        json_pack("{so sO}", "source", secret_values_source(entry), "current", current));
    return !is_login;
}

static void forget_the_gone(json_t *own, const json_t *entries)
{
    const char *name;
    json_t *held;
    void *next;

    json_object_foreach_safe(own, next, name, held)
    {
        if (!is_for(held, json_object_get(entries, name)))
            json_object_del(own, name);
    }
}

char *secret_values_fill(struct secret_values *values, const struct sandbox_spec *spec,
                         struct slice text)
{
    json_t *document =
        text.length ? json_loadb(text.data, text.length, JSON_REJECT_DUPLICATES, NULL) : NULL;
    json_t *entries = json_object_get(document, "secrets"), *entry;
    const char *name;
    bool takes_any = false;

    if (entries || text.length == 0)
        forget_the_gone(json_object_get(values->held, spec->name), entries);
    json_object_foreach (entries, name, entry) {
        bool borrowed = json_is_true(json_object_get(entry, "borrowed"));

        if (!json_object_get(entry, "oauth") && !json_object_get(entry, "command"))
            continue;
        takes_any = true;

        json_t *current =
            secret_values_get(values, borrowed ? spec->extends : spec->name, name, entry);

        json_object_del(entry, "current");
        if (current)
            json_object_set_new(entry, "current", current);
    }

    char *filled = takes_any ? must(json_dumps(document, JSON_COMPACT)) : NULL;

    json_decref(document);
    return filled;
}
