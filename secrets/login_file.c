#include "secrets/login_file.h"

#include <stdlib.h>

#include "common/store/json_file.h"
#include "secrets/secrets.h"

static char *path_of(const char *sandbox, const char *name)
{
    return xasprintf("sandboxes/%s/logins/%s.json", sandbox, name);
}

json_t *login_file_load(const struct state *state, const char *sandbox, const char *name,
                        const json_t *entry)
{
    char *path = path_of(sandbox, name);
    json_t *file = secret_check_name(name, NULL) ? json_file_load(state, path, NULL) : NULL;
    json_t *tokens = json_object_get(file, "tokens");
    bool fits = file && json_file_check_version(file, NULL) &&
                json_equal(json_object_get(file, "placeholder"),
                           json_object_get(entry, "refresh_placeholder")) &&
                secret_check_current(tokens, NULL);

    tokens = fits ? json_incref(tokens) : NULL;
    json_decref(file);
    free(path);
    return tokens;
}

bool login_file_save(const struct state *state, const char *sandbox, const char *name,
                     const json_t *entry, json_t *tokens, struct diag *diag)
{
    char *path = path_of(sandbox, name);
    json_t *file = must(json_pack("{si sO sO}", "version", 1, "placeholder",
                                  json_object_get(entry, "refresh_placeholder"), "tokens", tokens));
    bool saved = json_file_save(state, path, file, STATE_DURABLE, diag);

    json_decref(file);
    free(path);
    return saved;
}

bool login_file_remove(const struct state *state, const char *sandbox, const char *name,
                       struct diag *diag)
{
    char *path = path_of(sandbox, name);
    bool removed = !state_exists(state, path) || state_remove(state, path, diag);

    free(path);
    return removed;
}
