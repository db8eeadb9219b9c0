#include "rules/scan_exceptions.h"

#include <stdlib.h>

static bool is_name(struct slice name)
{
    for (size_t i = 0; i < name.length; i++)
        if (name.data[i] <= ' ' || name.data[i] > '~')
            return false;
    return name.length > 0;
}

static bool parse(struct slice text, struct scan_exception *exception, struct diag *diag)
{
    struct slice host = text, name = slice_trim(slice_split(&host, '='));

    if (!is_name(name) || !host.length)
        return diag_quote(diag, text, "is not PATTERN=HOST, as in private-key=api.example.com");
    exception->host = pattern_parse(slice_trim(host), PATTERN_WEB_PORTS, diag);
    exception->name = exception->host ? slice_dup(name) : NULL;
    return exception->host != NULL;
}

bool scan_exceptions_read(const json_t *list, struct scan_exceptions *exceptions, struct diag *diag)
{
    size_t count = json_array_size(list);

    if (!json_is_array(list) || count > SCAN_EXCEPTIONS_MAX)
        return diag_set(diag, "the scan's exceptions must be a list of at most %d, in [ ]",
                        SCAN_EXCEPTIONS_MAX);
    exceptions->at = xcalloc(count, sizeof(*exceptions->at));
    for (size_t i = 0; i < count; i++, exceptions->count++)
        if (!parse(slice_of(json_string_value(json_array_get(list, i))), &exceptions->at[i], diag))
            return false;
    return true;
}

void scan_exceptions_free(struct scan_exceptions *exceptions)
{
    for (size_t i = 0; i < exceptions->count; i++) {
        free(exceptions->at[i].name);
        pattern_free(exceptions->at[i].host);
    }
    free(exceptions->at);
}

bool scan_exceptions_add(json_t *policy, const char *text, struct diag *diag)
{
    struct scan_exception exception = {0};

    if (!parse(slice_of(text), &exception, diag))
        return false;
    json_object_update_missing_new(policy, json_pack("{s[]}", "scan_except"));

    json_t *list = json_object_get(policy, "scan_except");
    json_t *entry = must(json_sprintf("%s=%s", exception.name, pattern_text(exception.host)));
    size_t at = 0;

    while (at < json_array_size(list) && !json_equal(json_array_get(list, at), entry))
        at++;
    if (at == json_array_size(list))
        json_array_append(list, entry);
    json_decref(entry);
    free(exception.name);
    pattern_free(exception.host);
    return at < SCAN_EXCEPTIONS_MAX ||
           diag_set(diag, "the scan can have at most %d exceptions", SCAN_EXCEPTIONS_MAX);
}

static bool has(const struct scan_exceptions *all, const struct scan_exception *wanted)
{
    for (size_t i = 0; i < all->count; i++)
        if (strcmp(all->at[i].name, wanted->name) == 0 &&
            strcmp(pattern_text(all->at[i].host), pattern_text(wanted->host)) == 0)
            return true;
    return false;
}

bool scan_exceptions_are_among(const struct scan_exceptions *some,
                               const struct scan_exceptions *all)
{
    for (size_t i = 0; i < some->count; i++)
        if (!has(all, &some->at[i]))
            return false;
    return true;
}

void ruleset_list_scan_exceptions(const struct ruleset *rules, const struct host *host,
                                  uint16_t port, struct buffer *out)
{
    for (; rules; rules = rules->parent) {
        const struct scan_exceptions *exceptions = policy_scan_exceptions(rules->policy);

        if (rules->parent && ruleset_scan_mode(rules->parent) == SCAN_BLOCK)
            continue;
        for (size_t i = 0; i < exceptions->count; i++)
            if (pattern_match(exceptions->at[i].host, host, port) == MATCH_YES)
                buffer_printf(out, "%s\n", exceptions->at[i].name);
    }
}
