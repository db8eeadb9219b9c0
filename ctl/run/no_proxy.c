#include "ctl/run/no_proxy.h"

#include <fcntl.h>
#include <stdlib.h>

#include "common/net/resolver_files.h"
#include "common/store/file.h"
#include "ctl/jail/local_names.h"
#include "ctl/jail/network.h"
#include "ctl/rules/policy_file.h"
#include "rules/rule.h"

enum { HOSTS_MAX = 16 << 20 };

/* Whoever allows an alias of loopback by name means the host's service of that name. */
static bool is_allowed_by_name(const struct ruleset *rules, const char *name)
{
    for (; rules; rules = rules->parent) {
        size_t count;
        const struct rule *rule = policy_rules(rules->policy, &count);

        for (; count > 0; count--, rule++)
            if (rule->action != RULE_BLOCK && slice_equals(rule->pattern->host, slice_of(name)))
                return true;
    }
    return false;
}

/* Nearly every machine has these, and they are not worth reading the policy for. */
static bool is_usual(const char *name)
{
    return strstr(name, "localhost") || strcmp(name, "ip6-loopback") == 0 ||
           strcmp(name, "127.0.0.1") == 0 || strcmp(name, "127.0.1.1") == 0 ||
           strcmp(name, "::1") == 0;
}

static void add_aliases(struct slice hosts, const struct run_options *options, struct paths *names)
{
    struct paths aliases = {0};
    struct ruleset *rules = NULL;

    local_names_of_loopback(hosts, &aliases);
    for (size_t i = 0; i < aliases.count; i++) {
        const char *name = aliases.at[i];

        if (!rules && !is_usual(name) && !paths_have(names, name))
            rules = policy_file_ruleset_under(&options->flags.state, options->flags.sandbox,
                                              options->policy, NULL);
        if (is_usual(name) || !is_allowed_by_name(rules, name))
            paths_take(names, xstrdup(name));
    }
    policy_file_ruleset_free(rules);
    paths_free(&aliases);
}

static void append_to(json_t *variables, const char *name, const char *more)
{
    char *value = xasprintf("%s%s", json_string_value(json_object_get(variables, name)), more);

    json_object_set_new(variables, name, json_string_nocheck(value));
    free(value);
}

void no_proxy_extend(json_t *variables, const struct run_options *options)
{
    static const char *const addresses[] = {"0.0.0.0", JAIL_ADDRESS_V4, "::", JAIL_ADDRESS_V6};
    struct buffer hosts = {0}, plain = {0}, java = {0};
    struct paths names = {0};

    for (size_t i = 0; i < COUNT_OF(addresses); i++)
        paths_take(&names, xstrdup(addresses[i]));
    file_read(AT_FDCWD, HOSTS_FILE, HOSTS_MAX, &hosts, NULL);
    local_names_of_machine(buffer_slice(&hosts), &names);
    add_aliases(buffer_slice(&hosts), options, &names);

    /* Java takes wildcards, and the others a range or the end of a name, if anything. */
    buffer_printf(&plain, ",127.0.0.0/8");
    buffer_printf(&java, " -Dhttp.nonProxyHosts=*.localhost|127.*");
    for (size_t i = 0; i < names.count; i++) {
        buffer_printf(&plain, ",%s", names.at[i]);
        buffer_printf(&java, strchr(names.at[i], ':') ? "|[%s]" : "|%s", names.at[i]);
    }
    json_t *usual = json_incref(json_object_get(variables, "no_proxy")), *value;
    const char *variable;

    json_object_foreach (variables, variable, value)
        if (json_equal(value, usual))
            append_to(variables, variable, buffer_text(&plain));
    json_decref(usual);
    append_to(variables, "JAVA_TOOL_OPTIONS", buffer_text(&java));
    buffer_free(&hosts);
    buffer_free(&plain);
    buffer_free(&java);
    paths_free(&names);
}
