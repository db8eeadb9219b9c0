#include "ctl/run/environment.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/text.h"
#include "ctl/cli/output.h"
#include "ctl/client_setup/variables.h"
#include "ctl/jail/network.h"
#include "ctl/rules/preset.h"
#include "ctl/run/credential_variables.h"
#include "ctl/run/no_proxy.h"
#include "ctl/run/variable_groups.h"

/* Names and values need not be UTF-8. NULL removes the variable. */
static void set(json_t *changes, struct slice name, const char *value)
{
    json_object_setn_new_nocheck(changes, name.data, name.length,
                                 value ? must(json_string_nocheck(value)) : json_null());
}

/* The caller's proxy cannot be reached from the jail. */
static void drop_unwanted(json_t *changes)
{
    for (char **entry = environ; *entry; entry++) {
        struct slice value = slice_of(*entry), name = slice_split(&value, '=');

        if (variable_is_proxy_setting(name) || credential_suspected(name, value))
            set(changes, name, NULL);
    }
}

/* Root's values for these would send the other user to root's folders. */
static void introduce_user(json_t *changes, const struct identity *user)
{
    static const char *const roots_own[] = {"XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME",
                                            "XDG_STATE_HOME", "MAIL"};
    char *runtime = xasprintf("/run/user/%u", user->uid);

    for (size_t i = 0; i < COUNT_OF(roots_own); i++)
        set(changes, slice_of(roots_own[i]), NULL);
    set(changes, SLICE("XDG_RUNTIME_DIR"), runtime);
    set(changes, SLICE("HOME"), user->home);
    set(changes, SLICE("USER"), user->name);
    set(changes, SLICE("LOGNAME"), user->name);
    free(runtime);
}

static bool add_jail_variables(json_t *changes, const struct run_options *options,
                               const struct trust_place *place, struct diag *diag)
{
    struct proxy_access proxy = {.port = JAIL_PROXY_PORT};
    json_t *variables = host_parse(SLICE("127.0.0.1"), &proxy.host, diag)
                            ? trust_variables(options->proxy_variables ? &proxy : NULL, place, diag)
                            : NULL;

    if (variables && options->proxy_variables)
        no_proxy_extend(variables, options);
    return variables && json_object_update_new(changes, variables) == 0;
}

/* Rules for safe installs refuse the audit that npm adds to each install. */
static void skip_npm_audit(json_t *changes, const struct invocation *flags)
{
    if (flag_given(flags, "min-age") || flag_given(flags, "lockfile") ||
        flag_given(flags, "downloads-only"))
        set(changes, SLICE("npm_config_audit"), "false");
}

static bool keep_named(json_t *changes, const struct invocation *invocation, struct diag *diag)
{
    for (size_t i = 0; i < invocation->argument_count; i++) {
        const char *text = invocation->arguments[i].value;
        struct slice name = slice_take(slice_of(text), strcspn(text, "="));

        if (!argument_is(&invocation->arguments[i], "env"))
            continue;
        if (!name.length)
            return diag_set(diag, "--env needs the name of a variable: --env NAME");
        set(changes, name, text[name.length] ? text + name.length + 1 : getenv(text));
    }
    return true;
}

json_t *environment_changes(const struct run_options *options, const struct trust_place *place,
                            struct diag *diag)
{
    json_t *changes = must(json_object());

    drop_unwanted(changes);
    skip_npm_audit(changes, &options->flags);
    if (options->user.switched)
        introduce_user(changes, &options->user);
    if (add_jail_variables(changes, options, place, diag) &&
        keep_named(changes, &options->flags, diag)) {
        variable_groups_drop(changes, &options->flags);
        return changes;
    }
    json_decref(changes);
    return NULL;
}

static void report_dropped(const char *name)
{
    char *host = preset_secret_host(name);
    struct buffer word = {0};

    text_shell_word(&word, slice_of(name));
    notice("dropped %s, which looks like a credential: --secret %s=%s lets the command use it "
           "unseen, --env %s hands it over",
           name, buffer_text(&word), host ? host : "HOST", buffer_text(&word));
    buffer_free(&word);
    free(host);
}

/* One of git's pairs may be emptied rather than removed. */
static bool withholds(const char *name, const json_t *value)
{
    return json_is_null(value) ||
           (slice_starts_with(slice_of(name), SLICE("GIT_CONFIG_")) &&
            !slice_equals(slice_of(json_string_value(value)), slice_of(getenv(name))));
}

void environment_report_dropped(json_t *changes, const json_t *placeholders)
{
    const char *name;
    json_t *value;

    json_object_foreach (changes, name, value)
        if (withholds(name, value) && !json_object_get(placeholders, name) &&
            !variable_is_proxy_setting(slice_of(name)) &&
            credential_suspected(slice_of(name), slice_of(getenv(name))))
            report_dropped(name);
}

const char *environment_outer_proxy(void)
{
    static const char *const names[] = {"https_proxy", "HTTPS_PROXY", "http_proxy",
                                        "HTTP_PROXY",  "all_proxy",   "ALL_PROXY"};
    struct slice ours = slice_of(getenv(PROXY_VARIABLE)); /* set by `egressctl env` */

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct slice value = slice_of(getenv(names[i]));

        if (value.length && !slice_equals(value, ours))
            return names[i];
    }
    return NULL;
}

void environment_apply(json_t *changes)
{
    const char *name;
    json_t *value;

    json_object_foreach (changes, name, value) {
        char *old = getenv(name);

        if (old)
            explicit_bzero(old, strlen(old));
        unsetenv(name); /* which, unlike setenv(), also reaches a second entry of that name */
        if (json_is_string(value))
            setenv(name, json_string_value(value), 1);
    }
}
