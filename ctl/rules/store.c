#include "ctl/rules/store.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/sandbox.h"
#include "ctl/change.h"
#include "ctl/rules/draft.h"
#include "rules/source.h"

static bool read_file(const struct state *state, const char *sandbox, struct buffer *bytes,
                      bool *exists, struct diag *diag)
{
    char path[SANDBOX_PATH_SIZE];

    sandbox_path(sandbox, SANDBOX_POLICY_FILE, path);
    *exists = state_read(state, path, POLICY_MAX_BYTES, bytes, diag);
    return *exists || errno == ENOENT;
}

static void blame_file(const struct state *state, const char *sandbox, struct diag *diag)
{
    char path[SANDBOX_PATH_SIZE];

    diag_prefix(diag, "%s/%s", state->path, sandbox_path(sandbox, SANDBOX_POLICY_FILE, path));
}

json_t *store_parse(struct slice bytes, struct diag *diag)
{
    struct buffer decoded = {0};
    struct slice text;
    json_t *json =
        source_decode(bytes, &decoded, &text, diag) ? source_parse_json(text, diag) : NULL;
    struct policy *checked = json ? policy_from_json(json, diag) : NULL;

    if (json && !checked) {
        /* Only the text can tell the line. */
        policy_free(policy_compile(text, diag));
        json_decref(json);
        json = NULL;
    }
    if (json && !json_object_get(json, "rules"))
        json_object_set_new(json, "rules", json_array());
    policy_free(checked);
    buffer_free(&decoded);
    return json;
}

static json_t *read_json(const struct state *state, const char *sandbox, struct buffer *bytes,
                         bool *exists, struct diag *diag)
{
    if (!read_file(state, sandbox, bytes, exists, diag))
        return NULL;
    json_t *json = *exists ? store_parse(buffer_slice(bytes), diag) : draft_new();
    if (!json)
        blame_file(state, sandbox, diag);
    return json;
}

json_t *store_read(const struct state *state, const char *sandbox, struct diag *diag)
{
    struct buffer bytes = {0};
    bool exists;
    json_t *json = read_json(state, sandbox, &bytes, &exists, diag);

    buffer_free(&bytes);
    return json;
}

static struct policy *read_compiled(const struct state *state, const char *sandbox,
                                    struct diag *diag)
{
    struct buffer bytes = {0};
    struct policy *policy = NULL;
    bool exists;

    if (read_file(state, sandbox, &bytes, &exists, diag)) {
        policy = exists ? policy_compile(buffer_slice(&bytes), diag) : policy_empty();
        if (!policy)
            blame_file(state, sandbox, diag);
    }
    buffer_free(&bytes);
    return policy;
}

/* Takes `policy` and `parent`, and frees the latter if there is no policy. */
static struct ruleset *extend(struct ruleset *parent, const char *sandbox, struct policy *policy)
{
    if (!policy) {
        store_ruleset_free(parent);
        return NULL;
    }
    struct ruleset *rules = xmalloc(sizeof(*rules));
    *rules = (struct ruleset){xstrdup(sandbox), policy, parent};
    return rules;
}

struct ruleset *store_ruleset(const struct state *state, const char *sandbox, const json_t *own,
                              struct diag *diag)
{
    struct sandbox_spec chain[SANDBOX_DEPTH_MAX];
    struct ruleset *rules = NULL;

    for (size_t i = sandbox_load_chain(state, sandbox, chain, diag); i-- > 0;) {
        const char *name = chain[i].name;
        rules =
            extend(rules, name,
                   i == 0 && own ? policy_from_json(own, diag) : read_compiled(state, name, diag));
        if (!rules)
            break;
    }
    return rules;
}

struct ruleset *store_ruleset_under(const struct state *state, const char *parent,
                                    const json_t *own, struct diag *diag)
{
    struct ruleset *above = parent ? store_ruleset(state, parent, NULL, diag) : NULL;

    return parent && !above ? NULL : extend(above, "", policy_from_json(own, diag));
}

void store_ruleset_free(struct ruleset *rules)
{
    while (rules) {
        struct ruleset *parent = (struct ruleset *)rules->parent;
        policy_free((struct policy *)rules->policy);
        free((char *)rules->sandbox);
        free(rules);
        rules = parent;
    }
}

static bool take_lock(struct edit *edit, const struct state *state, const char *sandbox,
                      struct diag *diag)
{
    struct sandbox_spec spec;

    *edit = (struct edit){.state = state, .sandbox = sandbox, .lock = change_begin(state, diag)};
    /* It may have been removed while this command waited for the lock. */
    return edit->lock >= 0 &&
           (sandbox_exists(state, sandbox) || sandbox_load(state, sandbox, &spec, diag));
}

bool edit_begin(struct edit *edit, const struct state *state, const char *sandbox,
                struct diag *diag)
{
    if (take_lock(edit, state, sandbox, diag))
        edit->policy = read_json(state, sandbox, &edit->original, &edit->existed, diag);
    return edit->policy != NULL;
}

bool edit_begin_with(struct edit *edit, const struct state *state, const char *sandbox,
                     json_t *policy, struct diag *diag)
{
    bool locked = take_lock(edit, state, sandbox, diag);

    edit->policy = policy;
    return locked && read_file(state, sandbox, &edit->original, &edit->existed, diag);
}

static void roll_back(const struct edit *edit, const char *path, struct diag *diag)
{
    struct diag cause = *diag, failure;
    bool restored = edit->existed ? state_write(edit->state, path, buffer_slice(&edit->original),
                                                STATE_DURABLE, &failure)
                                  : state_remove(edit->state, path, &failure);

    if (!restored) {
        diag_set(diag, "%s; the old policy could not be put back: %s", cause.text, failure.text);
        return;
    }
    /* The daemon may have adopted the change before it failed. */
    (void)change_publish(edit->state, edit->sandbox, "undo of a change that failed", &failure);
    diag_set(diag, "%s; the old policy has been put back", cause.text);
}

static bool save(struct edit *edit, struct slice text, const char *summary, struct diag *diag)
{
    char path[SANDBOX_PATH_SIZE];
    struct policy *checked = policy_compile(text, diag);

    if (!checked)
        return diag_prefix(diag, "nothing was changed");
    policy_free(checked);
    sandbox_path(edit->sandbox, SANDBOX_POLICY_FILE, path);
    if (!state_write(edit->state, path, text, STATE_DURABLE, diag))
        return false;
    if (change_publish(edit->state, edit->sandbox, summary, diag))
        return true;
    roll_back(edit, path, diag);
    return false;
}

bool edit_commit(struct edit *edit, const char *summary, struct diag *diag)
{
    struct buffer text = {0};
    struct diag unwanted;
    bool ok;

    draft_format(edit->policy, &text);
    edit->changed = !slice_equals(buffer_slice(&text), buffer_slice(&edit->original));
    if (edit->changed) {
        ok = save(edit, buffer_slice(&text), summary, diag ? diag : &unwanted);
    } else {
        /* An earlier command may have been killed after it wrote the file. */
        buffer_clear(&text);
        buffer_printf(&text, "%s (already so)", summary);
        ok = change_publish(edit->state, edit->sandbox, buffer_text(&text), diag);
    }
    buffer_free(&text);
    return ok;
}

void edit_end(struct edit *edit)
{
    if (edit->lock >= 0)
        close(edit->lock);
    json_decref(edit->policy);
    buffer_free(&edit->original);
    *edit = (struct edit){.lock = -1};
}
