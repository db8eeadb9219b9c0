/* `secret set`, `secret ls` and `secret rm`. No message here may quote a value, nor an argument
 * that could be one. */
#include <stdlib.h>

#include "common/clock.h"
#include "common/control/message.h"
#include "common/store/file.h"
#include "common/units.h"
#include "ctl/cli/output.h"
#include "ctl/daemon/state_change.h"
#include "ctl/rules/policy_file.h"
#include "ctl/rules/rule_warnings.h"
#include "ctl/secrets/commands.h"
#include "ctl/secrets/secret_source.h"
#include "ctl/secrets/secrets_file.h"
#include "rules/judge.h"
#include "secrets/login_file.h"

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
    if (flag_given(invocation, "require") + flag_given(invocation, "other-credentials") +
            flag_given(invocation, "no-other-credentials") >
        1)
        return diag_set(diag, "give only one of --require, --other-credentials and "
                              "--no-other-credentials");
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

/* What the sandbox was told at the last login or refresh, so that it has only placeholders. */
static json_t *describe_login(const struct invocation *invocation, const char *name,
                              const json_t *entry)
{
    json_t *tokens = login_file_load(&invocation->state, invocation->sandbox, name, entry);
    char time[TIME_TEXT_SIZE];

    if (!tokens)
        return json_null();

    json_t *login =
        must(json_pack("{ss sO*}", "time",
                       time_format(json_integer_value(json_object_get(tokens, "stored")), time),
                       "answer", json_object_get(tokens, "answer")));

    json_decref(tokens);
    return login;
}

static json_t *describe(const struct invocation *invocation, const char *name, const json_t *entry)
{
    static const char *const optional[] = {"in_query", "command", "ttl_ms", "oauth",
                                           "refresh_placeholder"};
    enum secret_admits admits = secret_entry_admits(entry);
    json_t *json = must(json_pack(
        "{s:s, s:O, s:b, s:b, s:O}", "name", name, "hosts", json_object_get(entry, "hosts"),
        "require", admits == ADMITS_SECRET, "other_credentials", admits == ADMITS_OTHERS,
        "placeholder", json_object_get(entry, "placeholder")));

    for (size_t i = 0; i < COUNT_OF(optional); i++)
        json_object_set(json, optional[i], json_object_get(entry, optional[i]));
    if (json_object_get(entry, "aws"))
        json_object_set_new(json, "aws", json_true());
    if (json_object_get(entry, "oauth"))
        json_object_set_new(json, "login", describe_login(invocation, name, entry));
    return json;
}

/* For the log. A command is left out, since it may hold a password. */
static void append_source(struct buffer *out, const json_t *entry)
{
    if (json_object_get(entry, "aws"))
        buffer_append(out, SLICE(" --aws"));
    if (json_object_get(entry, "command"))
        buffer_append(out, SLICE(" --from-command ..."));
    if (json_object_get(entry, "oauth"))
        buffer_printf(out, " --oauth %s", message_text(entry, "oauth"));
    if (json_object_get(entry, "in_query"))
        buffer_printf(out, " --in-query %s", message_text(entry, "in_query"));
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

/* Without --host, an existing secret keeps its hosts; without `source`, that too. */
static bool put(const struct invocation *invocation, struct secrets *stored, const json_t *source,
                const json_t *hosts, struct diag *diag)
{
    const char *name = invocation->operands[0];
    const json_t *old = json_object_get(entries_of(stored), name);

    if (json_array_size(hosts) == 0)
        hosts = json_object_get(old, "hosts");
    if (!hosts)
        return diag_set(diag, "say which hosts may receive it: --host api.example.com");

    json_t *whole = must(json_deep_copy(source ? source : old));
    bool ok = secret_source_add_settings(invocation, whole, old, diag) &&
              secret_document_put_source(stored->document, name, whole, hosts,
                                         choose_admits(invocation, old), diag);

    json_decref(whole);
    return ok;
}

static bool check_token_host(const struct ruleset *rules, const json_t *entry, struct diag *diag)
{
    struct secret_login login = {0};

    if (!secret_parse_token_url(slice_of(message_text(entry, "oauth")), &login, NULL))
        return true;

    json_t *hosts = must(json_pack("[s]", pattern_text(login.host)));
    bool ok = check_hosts(rules, hosts, diag);

    json_decref(hosts);
    pattern_free(login.host);
    return ok;
}

static int store_secret(const struct invocation *invocation, const json_t *source,
                        const json_t *hosts, struct diag *diag)
{
    const struct state *state = &invocation->state;
    const char *name = invocation->operands[0];
    struct secrets *stored = NULL;
    struct ruleset *rules = NULL;
    struct buffer summary = {0};
    const json_t *entry;
    json_t *old_url = NULL;
    int lock = change_begin_in(state, invocation->sandbox, CHANGE_POLICY, diag),
        status = EXIT_REFUSED;

    if (lock < 0 || !(stored = secrets_file_load(state, invocation->sandbox, diag)) ||
        !(rules = policy_file_ruleset(state, invocation->sandbox, NULL, diag)))
        goto out;
    old_url = json_incref(json_object_get(json_object_get(entries_of(stored), name), "oauth"));
    if (!put(invocation, stored, source, hosts, diag)) {
        status = EXIT_USAGE;
        goto out;
    }
    entry = json_object_get(entries_of(stored), name);
    if (!check_hosts(rules, json_object_get(entry, "hosts"), diag) ||
        !check_token_host(rules, entry, diag))
        goto out;
    buffer_printf(&summary, "secret set %s%s", name, admits_words[secret_entry_admits(entry)].flag);
    append_source(&summary, entry);
    buffer_append(&summary, SLICE(" --host "));
    append_hosts(&summary, entry);
    if (!secrets_file_save(state, invocation->sandbox, stored->document, buffer_text(&summary),
                           diag) ||
        (old_url && !json_equal(old_url, json_object_get(entry, "oauth")) &&
         !login_file_remove(state, invocation->sandbox, name, diag)))
        goto out;
    status = EXIT_DONE;
    if (invocation->json)
        print_json(describe(invocation, name, entry));
    else
        printf("%s=%s\n", name, message_text(entry, "placeholder"));
out:
    file_close(lock);
    json_decref(old_url);
    policy_file_ruleset_free(rules);
    secrets_free(stored);
    buffer_free(&summary);
    return status;
}

int run_secret_set(struct invocation *invocation)
{
    json_t *hosts = must(json_array()), *source = NULL;
    struct diag diag;
    int status = EXIT_USAGE;

    if (secret_check_name(invocation->operands[0], &diag) &&
        collect_hosts(invocation, hosts, &diag))
        status = secret_source_read(invocation, &source, &diag);
    if (status == EXIT_DONE)
        status = store_secret(invocation, source, hosts, &diag);
    json_decref(hosts);
    json_decref(source);
    return status == EXIT_DONE ? status : fail_with(status, &diag);
}

static void add_source_cell(struct grid *grid, const json_t *described)
{
    const json_t *login = json_object_get(described, "login");
    const json_t *ttl_ms = json_object_get(described, "ttl_ms");
    const char *parameter = message_text(described, "in_query");
    char ttl[DURATION_TEXT_SIZE];

    grid_cell(grid, COLOUR_NONE, "%s%s%s%s%s", json_object_get(described, "aws") ? "AWS, " : "",
              ttl_ms                ? "command every "
              : json_is_null(login) ? "no login yet"
              : login               ? "login"
                                    : "stored",
              ttl_ms ? duration_format(json_integer_value(ttl_ms), ttl) : "",
              *parameter ? ", in query " : "", parameter);
}

static void print_table(const struct invocation *invocation, json_t *entries)
{
    static const char *const headings[] = {
        "NAME", "HOSTS", "REQUIRED", "OTHER CREDENTIALS", "PLACEHOLDER", "VALUE FROM", NULL};
    struct grid *grid = grid_new(headings);
    const char *name;
    json_t *entry;

    json_object_foreach (entries, name, entry) {
        json_t *described = describe(invocation, name, entry);
        struct buffer hosts = {0};

        append_hosts(&hosts, entry);
        grid_cell(grid, COLOUR_NONE, "%s", name);
        grid_cell(grid, COLOUR_NONE, "%s", buffer_text(&hosts));
        grid_cell(grid, COLOUR_NONE, "%s", admits_words[secret_entry_admits(entry)].required);
        grid_cell(grid, COLOUR_NONE, "%s", admits_words[secret_entry_admits(entry)].others);
        grid_cell(grid, COLOUR_DIM, "%s", message_text(entry, "placeholder"));
        add_source_cell(grid, described);
        json_decref(described);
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
        return fail_with(EXIT_REFUSED, &diag);
    if (invocation->json) {
        json_t *list = must(json_array());

        json_object_foreach (entries_of(stored), name, entry)
            json_array_append_new(list, describe(invocation, name, entry));
        print_json(list);
    } else if (stored->count) {
        print_table(invocation, entries_of(stored));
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
              diag_refuse(&diag, ERROR_NOT_FOUND,
                          "the sandbox %s has no secret %s; `egressctl secret ls` lists them",
                          invocation->sandbox, *name));
        buffer_printf(&summary, " %s", *name);
    }
    ok = ok && secrets_file_save(state, invocation->sandbox, stored->document,
                                 buffer_text(&summary), &diag);
    for (char **name = invocation->operands; ok && *name; name++)
        ok = login_file_remove(state, invocation->sandbox, *name, &diag);
    file_close(lock);
    secrets_free(stored);
    buffer_free(&summary);
    return ok ? EXIT_DONE : fail_with(EXIT_REFUSED, &diag);
}
