#include "ctl/limits/flags.h"

#include <stdio.h>

#include "common/text.h"

const struct flag limit_flags[] = {
    {.name = "bytes", .value = "SIZE", .help = "cap upload and download together"},
    {.name = "upload", .value = "SIZE", .help = "cap what the sandbox sends"},
    {.name = "download", .value = "SIZE", .help = "cap what it receives"},
    {.name = "requests", .value = "N", .help = "cap the number of requests and tunnels"},
    {.name = "duration", .value = "TIME", .help = "end all traffic this long after the first"},
    {.name = "cost", .value = "DOLLARS", .help = "cap what requests to models cost"},
    {.name = "tokens", .value = "N", .help = "cap their tokens, of all kinds together"},
    {.name = "connections", .value = "N", .help = "cap the requests and tunnels open at one time"},
    {.name = "rate", .value = "SIZE/s", .help = "slow traffic to this, both ways together"},
    {.name = "host", .value = "PATTERN", .help = "limit only the traffic to these hosts"},
    {.name = "per", .value = "hour|day", .help = "count afresh in each UTC hour or day"},
    {0},
};

const struct flag limit_max_flags[] = {
    {.name = "max-bytes", .value = "SIZE", .help = "cap upload and download together"},
    {.name = "max-upload", .value = "SIZE", .help = "cap what the command sends"},
    {.name = "max-download", .value = "SIZE", .help = "cap what it receives"},
    {.name = "max-requests", .value = "N", .help = "cap the number of requests and tunnels"},
    {.name = "max-cost", .value = "DOLLARS", .help = "cap what requests to models cost"},
    {.name = "max-tokens", .value = "N", .help = "cap their tokens, of all kinds together"},
    {.name = "max-duration", .value = "TIME", .help = "end the command after this long"},
    {0},
};

/* Puts the cap of each flag that is called `prefix` and a kind. */
static bool put_caps(const struct invocation *invocation, const char *prefix,
                     const struct pattern *host, enum limit_window window, struct limit_set *set,
                     struct diag *diag)
{
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++) {
        char name[32];
        uint64_t cap;

        snprintf(name, sizeof name, "%s%s", prefix, limit_kind_name(kind));
        if (!flag_given(invocation, name))
            continue;
        if (!limit_parse(kind, slice_of(flag_value(invocation, name)), &cap, diag))
            return diag_prefix(diag, "--%s", name);
        /* Connections and rates hold at each moment, so a window means nothing to them. */
        limit_set_put(set, host, kind < LIMIT_CONNECTIONS ? window : WINDOW_NONE, kind, cap);
    }
    return true;
}

bool limit_flags_apply_max(const struct invocation *invocation, json_t *policy,
                           int64_t *duration_ms, struct diag *diag)
{
    struct limit_set *set = must(limit_set_compile(json_object_get(policy, "limits"), NULL));
    bool ok = put_caps(invocation, "max-", NULL, WINDOW_NONE, set, diag);
    const struct limit_scope *whole = limit_set_find(set, 0);

    *duration_ms = whole && whole->caps[LIMIT_DURATION] != LIMIT_NONE
                       ? (int64_t)whole->caps[LIMIT_DURATION]
                       : -1;
    json_object_del(policy, "limits");
    if (set->count)
        json_object_set_new(policy, "limits", limit_set_to_json(set, true));
    limit_set_free(set);
    return ok;
}

static bool gives_any(const struct invocation *invocation, enum limit_kind end)
{
    for (enum limit_kind kind = 0; kind < end; kind++)
        if (flag_given(invocation, limit_kind_name(kind)))
            return true;
    return false;
}

static bool read_window(const struct invocation *invocation, enum limit_window *window,
                        struct diag *diag)
{
    *window = WINDOW_NONE;
    if (!flag_given(invocation, "per"))
        return true;
    if (!limit_window_parse(slice_of(flag_value(invocation, "per")), window, diag))
        return diag_prefix(diag, "--per");
    return gives_any(invocation, LIMIT_CONNECTIONS) ||
           diag_set(diag, "--per goes with --bytes, --upload, --download, --requests, --duration, "
                          "--cost or --tokens");
}

bool limit_flags_apply(const struct invocation *invocation, struct limit_set *set,
                       struct buffer *summary, struct diag *diag)
{
    const char *host_text = flag_value(invocation, "host");
    struct pattern *host = NULL;
    enum limit_window window;

    if (!gives_any(invocation, LIMIT_KINDS))
        return diag_set(diag, "say what to limit, as in `egressctl limit --upload 10MB`");
    if (!read_window(invocation, &window, diag))
        return false;
    if (host_text && !(host = pattern_parse(slice_of(host_text), PATTERN_ALL_PORTS, diag)))
        return diag_prefix(diag, "--host");

    bool ok = put_caps(invocation, "", host, window, set, diag);

    pattern_free(host);
    buffer_append(summary, SLICE("limit"));
    for (size_t i = 0; i < invocation->argument_count; i++) {
        buffer_printf(summary, " --%s ", invocation->arguments[i].flag->name);
        text_shell_word(summary, slice_of(invocation->arguments[i].value));
    }
    return ok && (set->count <= LIMIT_SCOPES_MAX ||
                  diag_set(diag,
                           "a sandbox can have limits for at most %d pairs of host and "
                           "window; a wildcard can cover several hosts",
                           LIMIT_SCOPES_MAX));
}
