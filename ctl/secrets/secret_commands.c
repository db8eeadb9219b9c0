/* `secret set`, `secret ls` and `secret rm`. No message here may quote a value, nor an argument
 * that could be one. */
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/control/message.h"
#include "common/store/file.h"
#include "ctl/cli/output.h"
#include "ctl/daemon/state_change.h"
#include "ctl/rules/policy_file.h"
#include "ctl/rules/rule_warnings.h"
#include "ctl/secrets/commands.h"
#include "ctl/secrets/secrets_file.h"
#include "rules/error_location.h"
#include "rules/judge.h"

enum { SOURCE_MAX = 4 * SECRET_LONGEST, WEAKLY_SHORT = 8 };

static const struct {
    const char *flag, *required, *others;
} admits_words[] = {
    [ADMITS_OWN] = {"", "no", "refused"},
    [ADMITS_OTHERS] = {" --other-credentials", "no", "admitted"},
    [ADMITS_SECRET] = {" --require", "yes", "refused"},
};

static json_t *entries_of(const struct secrets *secrets)
{
    return json_object_get(secrets->document, "secrets");
}

/* Each --host, and the operands that follow one. */
static bool collect_hosts(const struct invocation *invocation, json_t *hosts, struct diag *diag)
{
    bool after_host = false;

    for (size_t i = 0; i < invocation->argument_count; i++) {
        const struct argument *argument = &invocation->arguments[i];

        if (argument->flag)
            after_host = argument_is(argument, "host");
        else if (argument->value == invocation->operands[0])
            continue;
        else if (!after_host ||
                 (!strpbrk(argument->value, ".:") && strcmp(argument->value, "localhost") != 0))
            return diag_set(diag, "the value cannot be an argument, where other processes see it: "
                                  "pipe it in, or use --from-env or --from-file");
        if (after_host)
            json_array_append_new(hosts, message_string(argument->value));
    }
    if (flag_given(invocation, "from-env") && flag_given(invocation, "from-file"))
        return diag_set(diag, "give --from-env or --from-file, not both");
    if (flag_given(invocation, "require") + flag_given(invocation, "other-credentials") +
            flag_given(invocation, "no-other-credentials") >
        1)
        return diag_set(diag, "give only one of --require, --other-credentials and "
                              "--no-other-credentials");
    return true;
}

/* With no new value, such a command changes only which requests the hosts take. */
static bool may_keep_value(const struct invocation *invocation)
{
    return (flag_given(invocation, "other-credentials") ||
            flag_given(invocation, "no-other-credentials")) &&
           !flag_given(invocation, "host") && !flag_given(invocation, "from-env") &&
           !flag_given(invocation, "from-file");
}

static bool read_value(const struct invocation *invocation, struct buffer *out, struct diag *diag)
{
    const char *variable = flag_value(invocation, "from-env");
    const char *path =
        flag_given(invocation, "from-file") ? flag_value(invocation, "from-file") : "-";

    if (variable && !getenv(variable))
        return diag_set(diag,
                        "the variable that --from-env names is not set; give its name without "
                        "a $, and export it (sudo drops it, unless told --preserve-env)");
    if (variable)
        buffer_append(out, slice_of(getenv(variable)));
    else if (strcmp(path, "-") != 0 || !isatty(STDIN_FILENO))
        return file_read_input(path, SOURCE_MAX, out, diag);
    else if (!may_keep_value(invocation))
        buffer_append(out, slice_of(getpass("Value (not shown): ")));
    return true;
}

/* A line copied from a .env file, or a quoted word, would be sent just as it stands. */
static bool check_bare(const char *name, struct slice value, struct diag *diag)
{
    struct slice rest = value;

    if (slice_starts_with(rest, SLICE("export ")))
        rest = slice_skip(rest, strlen("export "));
    if (slice_starts_with(rest, slice_of(name)) &&
        slice_starts_with(slice_skip(rest, strlen(name)), SLICE("=")))
        return diag_set(diag, "the value starts with %s=; give only what follows that", name);
    if (value.length > 1 && (value.data[0] == '"' || value.data[0] == '\'') &&
        value.data[value.length - 1] == value.data[0])
        return diag_set(diag, "the value stands in quotes; give only what is between them");
    return true;
}

/* Refuses a host that is tunnelled undecrypted, and points out one that is not allowed. */
static bool check_hosts(const struct ruleset *rules, const json_t *hosts, struct diag *diag)
{
    bool ok = true;

    for (size_t i = 0; ok && i < json_array_size(hosts); i++) {
        const char *text = json_string_value(json_array_get(hosts, i));
        struct pattern *pattern = must(secret_parse_host(slice_of(text), diag));
        struct host host;

        ok = advice_check_secret(rules, pattern, diag);
        if (ok && host_parse(pattern->host, &host, NULL) &&
            !judge_name_has_ports(rules, &host, clock_wall_ms()))
            notice("a secret allows no host by itself; `egressctl%s%s allow-host %s` does",
                   strcmp(rules->sandbox, DEFAULT_SANDBOX) ? " -s " : "",
                   strcmp(rules->sandbox, DEFAULT_SANDBOX) ? rules->sandbox : "", text);
        pattern_free(pattern);
    }
    return ok;
}

static void append_hosts(struct buffer *out, const json_t *entry)
{
    const json_t *hosts = json_object_get(entry, "hosts");

    for (size_t i = 0; i < json_array_size(hosts); i++)
        buffer_printf(out, "%s%s", i ? "," : "", json_string_value(json_array_get(hosts, i)));
}

static json_t *describe(const char *name, const json_t *entry)
{
    enum secret_admits admits = secret_entry_admits(entry);

    return must(json_pack("{s:s, s:O, s:b, s:b, s:O}", "name", name, "hosts",
                          json_object_get(entry, "hosts"), "require", admits == ADMITS_SECRET,
                          "other_credentials", admits == ADMITS_OTHERS, "placeholder",
                          json_object_get(entry, "placeholder")));
}

/* A stored secret keeps its setting, but --require goes with the hosts that it was given with. */
static enum secret_admits choose_admits(const struct invocation *invocation, const json_t *old)
{
    if (flag_given(invocation, "require"))
        return ADMITS_SECRET;
    if (flag_given(invocation, "other-credentials"))
        return ADMITS_OTHERS;
    if (!old || flag_given(invocation, "no-other-credentials") ||
        (flag_given(invocation, "host") && secret_entry_admits(old) == ADMITS_SECRET))
        return ADMITS_OWN;
    return secret_entry_admits(old);
}

/* Without --host, an existing secret keeps its hosts. */
static bool put(const struct invocation *invocation, struct secrets *stored, struct slice value,
                const json_t *hosts, struct diag *diag)
{
    const char *name = invocation->operands[0];
    const json_t *old = json_object_get(entries_of(stored), name);

    if (json_array_size(hosts) == 0)
        hosts = json_object_get(old, "hosts");
    if (!hosts)
        return diag_set(diag, "say which hosts may receive it: --host api.example.com");
    if (value.length == 0 && may_keep_value(invocation))
        value = slice_of(message_text(old, "value"));
    return secret_document_put(stored->document, name, value, hosts, choose_admits(invocation, old),
                               diag);
}

static int store_secret(const struct invocation *invocation, struct slice value,
                        const json_t *hosts, struct diag *diag)
{
    const struct state *state = &invocation->state;
    const char *name = invocation->operands[0];
    struct secrets *stored = NULL;
    struct ruleset *rules = NULL;
    struct buffer summary = {0};
    const json_t *entry;
    int lock = change_begin_in(state, invocation->sandbox, CHANGE_POLICY, diag),
        status = EXIT_REFUSED;

    if (lock < 0 || !(stored = secrets_file_load(state, invocation->sandbox, diag)) ||
        !(rules = policy_file_ruleset(state, invocation->sandbox, NULL, diag)))
        goto out;
    if (!put(invocation, stored, value, hosts, diag)) {
        status = EXIT_USAGE;
        goto out;
    }
    entry = json_object_get(entries_of(stored), name);
    if (!check_hosts(rules, json_object_get(entry, "hosts"), diag))
        goto out;
    buffer_printf(&summary, "secret set %s%s --host ", name,
                  admits_words[secret_entry_admits(entry)].flag);
    append_hosts(&summary, entry);
    if (!secrets_file_save(state, invocation->sandbox, stored->document, buffer_text(&summary),
                           diag))
        goto out;
    status = EXIT_DONE;
    if (invocation->json)
        print_json(describe(name, entry));
    else
        printf("%s=%s\n", name, message_text(entry, "placeholder"));
out:
    file_close(lock);
    policy_file_ruleset_free(rules);
    secrets_free(stored);
    buffer_free(&summary);
    return status;
}

int run_secret_set(struct invocation *invocation)
{
    const char *name = invocation->operands[0];
    json_t *hosts = must(json_array());
    struct buffer bytes = {0}, storage = {0};
    struct slice value = {0};
    struct diag diag;
    int status = EXIT_USAGE;

    if (!secret_check_name(name, &diag) || !collect_hosts(invocation, hosts, &diag))
        goto out;
    if (!read_value(invocation, &bytes, &diag))
        status = EXIT_REFUSED;
    else if (text_decode(buffer_slice(&bytes), &storage, &value, &diag) &&
             check_bare(name, slice_trim(value), &diag))
        status = store_secret(invocation, slice_trim(value), hosts, &diag);
    if (status == EXIT_DONE && slice_trim(value).length && slice_trim(value).length < WEAKLY_SHORT)
        warning("so short a value may turn up in responses by chance, and be masked there");
out:
    json_decref(hosts);
    buffer_free(&bytes);
    buffer_free(&storage);
    return status == EXIT_DONE ? status : fail(status, "%s", diag.text);
}

static void print_table(json_t *entries)
{
    static const char *const headings[] = {"NAME",        "HOSTS", "REQUIRED", "OTHER CREDENTIALS",
                                           "PLACEHOLDER", NULL};
    struct grid *grid = grid_new(headings);
    const char *name;
    json_t *entry;

    json_object_foreach (entries, name, entry) {
        struct buffer hosts = {0};

        append_hosts(&hosts, entry);
        grid_cell(grid, COLOUR_NONE, "%s", name);
        grid_cell(grid, COLOUR_NONE, "%s", buffer_text(&hosts));
        grid_cell(grid, COLOUR_NONE, "%s", admits_words[secret_entry_admits(entry)].required);
        grid_cell(grid, COLOUR_NONE, "%s", admits_words[secret_entry_admits(entry)].others);
        grid_cell(grid, COLOUR_DIM, "%s", message_text(entry, "placeholder"));
        buffer_free(&hosts);
    }
    grid_print(grid, stdout);
}

int run_secret_ls(struct invocation *invocation)
{
    struct diag diag;
    struct secrets *stored = secrets_file_load(&invocation->state, invocation->sandbox, &diag);
    const char *name;
    json_t *entry;

    if (!stored)
        return fail(EXIT_REFUSED, "%s", diag.text);
    if (invocation->json) {
        json_t *list = must(json_array());

        json_object_foreach (entries_of(stored), name, entry)
            json_array_append_new(list, describe(name, entry));
        print_json(list);
    } else if (stored->count) {
        print_table(entries_of(stored));
    } else {
        puts("No secrets; `egressctl secret set --help` shows how to add one.");
    }
    secrets_free(stored);
    return EXIT_DONE;
}

int run_secret_rm(struct invocation *invocation)
{
    const struct state *state = &invocation->state;
    struct buffer summary = {0};
    struct diag diag;
    int lock = change_begin_in(state, invocation->sandbox, CHANGE_POLICY, &diag);
    struct secrets *stored =
        lock >= 0 ? secrets_file_load(state, invocation->sandbox, &diag) : NULL;
    bool ok = stored != NULL;

    buffer_append(&summary, SLICE("secret rm"));
    for (char **name = invocation->operands; ok && *name; name++) {
        ok = secret_check_name(*name, &diag) &&
             (json_object_del(entries_of(stored), *name) == 0 ||
              diag_set(&diag, "the sandbox %s has no secret %s; `egressctl secret ls` lists them",
                       invocation->sandbox, *name));
        buffer_printf(&summary, " %s", *name);
    }
    ok = ok && secrets_file_save(state, invocation->sandbox, stored->document,
                                 buffer_text(&summary), &diag);
    file_close(lock);
    secrets_free(stored);
    buffer_free(&summary);
    return ok ? EXIT_DONE : fail(EXIT_REFUSED, "%s", diag.text);
}
