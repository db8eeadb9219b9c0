#include "proxy/supervisor/config_options.h"

#include <fcntl.h>
#include <stdlib.h>

#include "common/control/socket.h"
#include "common/net/resolver_files.h"
#include "common/store/json_file.h"
#include "common/text.h"
#include "common/units.h"
#include "rules/host_pattern.h"

enum { SYNTHETIC_PREFIX_MAX = 30 };

char *options_locate(const struct config *config, const char *path)
{
    return config->folder && *path != '/' ? xasprintf("%s/%s", config->folder, path)
                                          : xstrdup(path);
}

static bool check_filled(const char *text, struct diag *diag)
{
    return *text || diag_set(diag, "the value is empty");
}

static bool take_state(void *config, const char *text, struct diag *diag)
{
    ((struct config *)config)->state_path = text;
    return check_filled(text, diag);
}

static bool take_config(void *config, const char *text, struct diag *diag)
{
    ((struct config *)config)->file = text;
    return check_filled(text, diag);
}

static bool take_listen(void *config, const char *text, struct diag *diag)
{
    return ports_add_text(&((struct config *)config)->ports[PORT_PROXY], text, diag);
}

static bool take_transparent(void *config, const char *text, struct diag *diag)
{
    return ports_add_text(&((struct config *)config)->ports[PORT_TRANSPARENT], text, diag);
}

static bool take_dns(void *config, const char *text, struct diag *diag)
{
    return ports_add_text(&((struct config *)config)->ports[PORT_DNS], text, diag);
}

static bool take_metrics(void *config, const char *text, struct diag *diag)
{
    return endpoint_parse(slice_of(text), 0, &((struct config *)config)->metrics, diag);
}

static bool take_workers(void *config, const char *text, struct diag *diag)
{
    uint64_t count;

    if (!slice_to_number(slice_of(text), &count) || count < 1 || count > WORKERS_MAX)
        return diag_quote(diag, slice_of(text), "is not a number from 1 to 64");
    ((struct config *)config)->settings.workers = (unsigned)count;
    return true;
}

static bool take_user(void *config, const char *text, struct diag *diag)
{
    ((struct config *)config)->user = xstrdup(text);
    return check_filled(text, diag);
}

static bool take_policy_file(void *config, const char *text, struct diag *diag)
{
    ((struct config *)config)->policy_file = options_locate(config, text);
    return check_filled(text, diag);
}

static bool take_log(void *config, const char *text, struct diag *diag)
{
    ((struct config *)config)->log_flag = xstrdup(text);
    return check_filled(text, diag);
}

static bool take_resolver(void *config, const char *text, struct diag *diag)
{
    struct settings *settings = &((struct config *)config)->settings;

    settings->resolvers =
        xreallocarray(settings->resolvers, settings->resolver_count + 1, sizeof(struct endpoint));
    return endpoint_parse(slice_of(text), DNS_PORT,
                          &settings->resolvers[settings->resolver_count++], diag);
}

static bool take_upstream_ca(void *config, const char *text, struct diag *diag)
{
    struct settings *settings = &((struct config *)config)->settings;

    settings->upstream_cas =
        xreallocarray(settings->upstream_cas, settings->upstream_ca_count + 1, sizeof(char *));
    settings->upstream_cas[settings->upstream_ca_count++] = options_locate(config, text);
    return check_filled(text, diag);
}

/* No diagnostic quotes the whole URL, which may hold a password. */
static bool take_upstream_proxy(void *config, const char *text, struct diag *diag)
{
    struct parent_proxy *parent = &((struct config *)config)->settings.parent;
    const char *scheme_end = strstr(text, "://"), *start = scheme_end ? scheme_end + 3 : text;
    const char *at = strrchr(start, '@');
    struct slice scheme = {text, (size_t)(start - text)}, rest = slice_of(at ? at + 1 : start);

    parent->tls = slice_equals_nocase(scheme, SLICE("https://"));
    if (scheme.length && !parent->tls && !slice_equals_nocase(scheme, SLICE("http://")))
        return diag_set(diag, "the URL must start with http:// or https://");
    if (!authority_parse(slice_split(&rest, '/'), &parent->host, &parent->port, diag))
        return false;
    if (rest.length)
        return diag_set(diag, "the URL of a proxy has no path: http://[USER:PASSWORD@]HOST:PORT");
    if (!parent->port)
        parent->port = parent->tls ? 443 : 80;
    if (at) {
        struct buffer value = {0};

        text_basic_credentials(&value, (struct slice){start, (size_t)(at - start)});
        parent->authorization = xstrdup(buffer_text(&value));
        buffer_free(&value);
    }
    return true;
}

static bool take_exception(void *config, const char *text, struct diag *diag)
{
    struct parent_proxy *parent = &((struct config *)config)->settings.parent;
    struct pattern *pattern = pattern_parse(slice_of(text), PATTERN_ALL_PORTS, diag);

    if (!pattern)
        return false;
    parent->exceptions =
        xreallocarray(parent->exceptions, parent->exception_count + 1, sizeof(struct pattern *));
    parent->exceptions[parent->exception_count++] = pattern;
    return true;
}

static bool take_synthetic(void *config, const char *text, struct diag *diag)
{
    struct cidr *range = &((struct config *)config)->settings.synthetic;

    return cidr_parse(slice_of(text), range, diag) &&
           ((range->base.family == AF_INET && range->prefix <= SYNTHETIC_PREFIX_MAX) ||
            diag_quote(diag, slice_of(text), "is not an IPv4 range of /30 or wider"));
}

static bool take_on_demand(void *config, const char *text, struct diag *diag)
{
    uint64_t fd;

    if (!slice_to_number(slice_of(text), &fd) || fd > INT32_MAX ||
        fcntl((int)fd, F_SETFD, FD_CLOEXEC) != 0)
        return diag_quote(diag, slice_of(text), "is not an open descriptor");
    ((struct config *)config)->first_client = (int)fd;
    return true;
}

const struct setting options[] = {
    {"state", NULL, "DIR", "the state directory; else $EGRESS_STATE", take_state, false},
    {"config", NULL, "FILE", "the settings; default STATE/" SETTINGS_FILE, take_config, false},
    {"listen", "listen", "ADDR:PORT", "HTTP and SOCKS5 port; default " DEFAULT_LISTEN, take_listen,
     true},
    {"transparent", "transparent", "ADDR:PORT", "where a firewall sends captured TCP",
     take_transparent, true},
    {"dns", "dns", "ADDR:PORT", "where a firewall sends DNS", take_dns, true},
    {"workers", "workers", "N", "threads; default one a core, at most 4", take_workers, false},
    {"user", "user", "NAME", "run as this user once the ports are open", take_user, false},
    {"resolver", "resolvers", "ADDR[:PORT]", "name server; default those of resolv.conf",
     take_resolver, true},
    {"upstream-ca", "upstream_ca", "FILE", "roots to trust besides the system's", take_upstream_ca,
     true},
    {"upstream-proxy", "upstream_proxy", "URL", "a proxy through which everything leaves",
     take_upstream_proxy, false},
    {"no-upstream-proxy", "no_upstream_proxy", "PATTERN", "hosts to dial directly all the same",
     take_exception, true},
    {"policy-file", "policy_file", "FILE", "the default sandbox's policy, reread as it changes",
     take_policy_file, false},
    {"log", NULL, "FILE|-", "the audit log; default STATE/log/audit.jsonl", take_log, false},
    {"metrics", "metrics", "ADDR:PORT", "serve /metrics and /healthz", take_metrics, false},
    {"on-demand", NULL, "FD", "how egressctl run starts a daemon for itself", take_on_demand,
     false},
    {NULL, "synthetic", NULL, NULL, take_synthetic, false},
    {0},
};

static bool read_timeout(const json_t *object, const char *key, const char *text, int64_t *ms,
                         struct diag *diag)
{
    if (!json_file_text(object, key, &text, NULL))
        return diag_set(diag, "\"%s\" must be a duration in quotes, such as \"%s\"", key, text);
    if (!duration_parse(slice_of(text), ms, diag))
        return diag_prefix(diag, "\"%s\"", key);
    return *ms > 0 || diag_set(diag, "\"%s\" must be longer than 0", key);
}

static bool read_timeouts(json_t *object, struct timeouts *timeouts, struct diag *diag)
{
    return (!object || json_file_check_keys(object,
                                            "head, client_idle, dns, connect, stall, tunnel_idle, "
                                            "pool_idle, approval, shutdown, drain",
                                            diag)) &&
           read_timeout(object, "head", "30s", &timeouts->head_ms, diag) &&
           read_timeout(object, "client_idle", "15m", &timeouts->client_idle_ms, diag) &&
           read_timeout(object, "dns", "10s", &timeouts->dns_ms, diag) &&
           read_timeout(object, "connect", "30s", &timeouts->connect_ms, diag) &&
           read_timeout(object, "stall", "30m", &timeouts->stall_ms, diag) &&
           read_timeout(object, "tunnel_idle", "24h", &timeouts->tunnel_idle_ms, diag) &&
           read_timeout(object, "pool_idle", "60s", &timeouts->pool_idle_ms, diag) &&
           read_timeout(object, "approval", "2m", &timeouts->approval_ms, diag) &&
           read_timeout(object, "shutdown", "5s", &timeouts->shutdown_ms, diag) &&
           read_timeout(object, "drain", "30m", &timeouts->drain_ms, diag);
}

static bool read_limits(json_t *object, struct size_limits *limits, struct diag *diag)
{
    const struct {
        const char *key;
        size_t *value, usual, least, most;
    } rows[] = {
        {"head_bytes", &limits->head_bytes, 64 << 10, 1 << 10, 1 << 20},
        {"connections", &limits->connections, 20000, 1, 10000000},
        {"sandbox_connections", &limits->sandbox_connections, 12000, 1, 10000000},
        {"h2_streams", &limits->h2_streams, 256, 1, 65536},
        {"pooled_connections", &limits->pooled_connections, 1024, 0, 1000000},
        {"buffered_bytes", &limits->buffered_bytes, 256 << 20, 64 << 10, SIZE_MAX / 2},
    };

    if (object && !json_file_check_keys(object,
                                        "head_bytes, connections, sandbox_connections, h2_streams, "
                                        "pooled_connections, buffered_bytes",
                                        diag))
        return false;
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const json_t *given = json_object_get(object, rows[i].key);
        uint64_t value = json_is_integer(given) ? (uint64_t)json_integer_value(given)
                         : given                ? UINT64_MAX
                                                : rows[i].usual;

        if (json_is_string(given) && !size_parse(slice_of(json_string_value(given)), &value, diag))
            return diag_prefix(diag, "\"%s\"", rows[i].key);
        if (value < rows[i].least || value > rows[i].most)
            return diag_set(diag, "\"%s\" must be a whole number from %zu to %zu", rows[i].key,
                            rows[i].least, rows[i].most);
        *rows[i].value = (size_t)value;
    }
    return true;
}

bool options_read_bounds(struct settings *settings, const json_t *file, struct diag *diag)
{
    if (!read_timeouts(json_object_get(file, "timeouts"), &settings->timeouts, diag))
        return diag_prefix(diag, "\"timeouts\"");
    return read_limits(json_object_get(file, "limits"), &settings->limits, diag) ||
           diag_prefix(diag, "\"limits\"");
}
