#include "ctl/rules/policy_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/store/file.h"
#include "common/store/json_file.h"
#include "common/store/sandbox.h"
#include "ctl/daemon/client.h"
#include "ctl/daemon/state_change.h"
#include "ctl/rules/policy_compare.h"
#include "ctl/rules/policy_json.h"
#include "log/rule_history.h"
#include "rules/error_location.h"

static bool load_own(struct policy_file *file, const struct state *state, const char *sandbox,
                     struct diag *diag)
{
    char path[SANDBOX_PATH_SIZE];
    json_t *unsaved = change_unsaved(state, sandbox);

    sandbox_path(sandbox, SANDBOX_POLICY_FILE, path);
    *file = (struct policy_file){.path = xasprintf("%s/%s", state->path, path)};
    buffer_append(&file->bytes, slice_of(json_string_value(json_object_get(unsaved, "policy"))));
    json_decref(unsaved);
    file->unsaved = buffer_length(&file->bytes) > 0;
    file->exists = file->unsaved || state_read(state, path, POLICY_MAX_BYTES, &file->bytes, diag);
    return file->exists || errno == ENOENT;
}

/* The daemon's --policy-file takes the place of the sandbox's own. */
static bool file_load(struct policy_file *file, const struct state *state, const char *sandbox,
                      struct diag *diag)
{
    *file = (struct policy_file){.path = daemon_policy_file(state, sandbox), .exists = true};
    if (file->path)
        return file_read(AT_FDCWD, file->path, POLICY_MAX_BYTES, &file->bytes, diag);
    return load_own(file, state, sandbox, diag);
}

static void file_unload(struct policy_file *file)
{
    free(file->path);
    buffer_free(&file->bytes);
}

json_t *policy_file_parse(struct slice bytes, struct diag *diag)
{
    struct buffer decoded = {0};
    struct slice text;
    json_t *json = text_decode(bytes, &decoded, &text, diag) ? source_parse_json(text, diag) : NULL;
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

json_t *policy_file_read(const struct state *state, const char *sandbox, struct diag *diag)
{
    struct policy_file file;
    json_t *json = NULL;

    if (file_load(&file, state, sandbox, diag)) {
        json = file.exists ? policy_file_parse(buffer_slice(&file.bytes), diag) : policy_json_new();
        if (!json)
            diag_prefix(diag, "%s", file.path);
    }
    file_unload(&file);
    return json;
}

static struct policy *file_compile(const struct policy_file *file, struct diag *diag)
{
    struct policy *policy =
        file->exists ? policy_compile(buffer_slice(&file->bytes), diag) : policy_empty();

    if (!policy)
        diag_prefix(diag, "%s", file->path);
    return policy;
}

static struct policy *read_compiled(const struct state *state, const char *sandbox,
                                    struct diag *diag)
{
    struct policy_file file;
    struct policy *policy =
        file_load(&file, state, sandbox, diag) ? file_compile(&file, diag) : NULL;

    file_unload(&file);
    return policy;
}

/* Takes `policy` and `parent`, and frees the latter if there is no policy. */
static struct ruleset *extend(struct ruleset *parent, const char *sandbox, struct policy *policy)
{
    if (!policy) {
        policy_file_ruleset_free(parent);
        return NULL;
    }
    struct ruleset *rules = xmalloc(sizeof(*rules));
    *rules = (struct ruleset){xstrdup(sandbox), policy, parent};
    return rules;
}

struct ruleset *policy_file_ruleset(const struct state *state, const char *sandbox,
                                    const json_t *own, struct diag *diag)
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

struct ruleset *policy_file_ruleset_under(const struct state *state, const char *parent,
                                          const json_t *own, struct diag *diag)
{
    struct ruleset *above = parent ? policy_file_ruleset(state, parent, NULL, diag) : NULL;

    return parent && !above ? NULL : extend(above, "", policy_from_json(own, diag));
}

void policy_file_ruleset_free(struct ruleset *rules)
{
    while (rules) {
        struct ruleset *parent = (struct ruleset *)rules->parent;
        policy_free((struct policy *)rules->policy);
        free((char *)rules->sandbox);
        free(rules);
        rules = parent;
    }
}

static bool check_editable(const struct state *state, const char *sandbox, struct diag *diag)
{
    struct sandbox_spec spec;

    /* It may have been removed while this command waited for the lock. */
    if (!sandbox_exists(state, sandbox))
        return sandbox_load(state, sandbox, &spec, diag);

    char *fixed = daemon_policy_file(state, sandbox);
    if (!fixed)
        return true;
    diag_set(diag,
             "the daemon takes this sandbox's policy from %s (--policy-file); edit that file and "
             "run `egressctl reload`",
             fixed);
    free(fixed);
    return false;
}

bool edit_begin_with(struct edit *edit, const struct state *state, const char *sandbox,
                     json_t *policy, struct diag *diag)
{
    *edit = (struct edit){.policy = policy,
                          .state = state,
                          .sandbox = sandbox,
                          .lock = change_begin_in(state, sandbox, CHANGE_POLICY, diag)};
    return edit->lock >= 0 && check_editable(state, sandbox, diag) &&
           load_own(&edit->original, state, sandbox, diag);
}

bool edit_blame_original(const struct edit *edit, struct diag *diag)
{
    if (!edit->from_original)
        return false;

    struct policy *original = file_compile(&edit->original, diag);

    policy_free(original);
    return original == NULL;
}

bool edit_begin(struct edit *edit, const struct state *state, const char *sandbox,
                struct diag *diag)
{
    if (!edit_begin_with(edit, state, sandbox, NULL, diag))
        return false;
    edit->from_original = true;
    edit->policy = edit->original.exists
                       ? json_file_parse(buffer_slice(&edit->original.bytes), diag)
                       : policy_json_new();
    if (edit->policy && !json_object_get(edit->policy, "rules"))
        json_object_set_new(edit->policy, "rules", json_array());
    if (json_is_array(json_object_get(edit->policy, "rules")))
        return true;
    edit_blame_original(edit, diag);
    return false;
}

const struct ruleset *edit_compile(struct edit *edit, struct diag *diag)
{
    struct sandbox_spec spec;

    if (edit->compiled)
        return edit->compiled;

    struct policy *own = policy_from_json(edit->policy, diag);

    if (!own) {
        if (!edit_blame_original(edit, diag))
            diag_prefix(diag, "nothing was changed");
        return NULL;
    }
    /* A fault further up must not keep a block out; the daemon names it. */
    bool extends = sandbox_load(edit->state, edit->sandbox, &spec, NULL) && *spec.extends;
    struct ruleset *above =
        extends ? policy_file_ruleset(edit->state, spec.extends, NULL, NULL) : NULL;

    return edit->compiled = extend(above, edit->sandbox, own);
}

/* What someone else wrote into the file must not be logged as this command's doing. */
static bool publish(const struct edit *edit, const char *summary, struct diag *diag)
{
    struct buffer decoded = {0};
    struct slice found = {0};

    if (!edit->from_original ||
        !text_decode(buffer_slice(&edit->original.bytes), &decoded, &found, NULL) ||
        rule_history_is_current(edit->state, edit->sandbox, found))
        found = SLICE("");

    bool published = change_publish_policy(edit->state, edit->sandbox, summary, found, diag);

    buffer_free(&decoded);
    return published;
}

static void roll_back(const struct edit *edit, const char *path, struct diag *diag)
{
    struct diag cause = *diag, failure;
    bool restored = edit->original.exists
                        ? state_write(edit->state, path, buffer_slice(&edit->original.bytes),
                                      STATE_DURABLE, &failure)
                        : state_remove(edit->state, path, &failure);

    if (!restored) {
        diag_set(diag, "%s; the old policy could not be put back: %s", cause.text, failure.text);
        return;
    }
    /* The daemon may have adopted the change before it failed. */
    (void)change_publish_policy(edit->state, edit->sandbox, "undo of a change that failed",
                                SLICE(""), &failure);
    diag_set(diag, "%s; the old policy has been put back", cause.text);
}

/* `diag` says why `text` could not be stored. */
static void enforce_if_tighter(const struct edit *edit, struct slice text, const char *summary,
                               struct diag *diag)
{
    struct policy *before = file_compile(&edit->original, NULL);

    if (before && policy_only_tightens(before, edit->compiled->policy) &&
        change_enforce(edit->state, edit->sandbox, text, summary))
        change_explain_unsaved(diag);
    policy_free(before);
}

static bool save(struct edit *edit, struct slice text, const char *summary, struct diag *diag)
{
    char path[SANDBOX_PATH_SIZE];

    if (text.length > POLICY_MAX_BYTES)
        return diag_set(diag, "nothing was changed: a policy may be at most %d MiB",
                        POLICY_MAX_BYTES >> 20);
    if (!json_file_check_size(text, diag))
        return diag_prefix(diag, "nothing was changed");
    sandbox_path(edit->sandbox, SANDBOX_POLICY_FILE, path);
    if (!state_write(edit->state, path, text, STATE_DURABLE, diag)) {
        enforce_if_tighter(edit, text, summary, diag);
        return false;
    }
    if (publish(edit, summary, diag))
        return true;
    roll_back(edit, path, diag);
    return false;
}

bool edit_commit(struct edit *edit, const char *summary, struct diag *diag)
{
    struct buffer text = {0};
    struct diag unwanted;
    bool ok;

    if (!edit_compile(edit, diag))
        return false;
    policy_json_format(edit->policy, &text);
    edit->changed = edit->original.unsaved ||
                    !slice_equals(buffer_slice(&text), buffer_slice(&edit->original.bytes));
    if (edit->changed) {
        ok = save(edit, buffer_slice(&text), summary, diag ? diag : &unwanted);
    } else {
        /* An earlier command may have been killed after it wrote the file. */
        buffer_clear(&text);
        buffer_printf(&text, "%s (already so)", summary);
        ok = publish(edit, buffer_text(&text), diag);
    }
    buffer_free(&text);
    return ok;
}

void edit_end(struct edit *edit)
{
    file_close(edit->lock);
    json_decref(edit->policy);
    policy_file_ruleset_free(edit->compiled);
    file_unload(&edit->original);
    *edit = (struct edit){.lock = -1};
}
