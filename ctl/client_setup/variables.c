#include "ctl/client_setup/variables.h"

#include <ctype.h>
#include <stdlib.h>
#include <unistd.h>

/* Some clients choke on brackets or ranges here. */
#define NOT_PROXIED "localhost,127.0.0.1,::1"
/* Without it, Maven 3.9 ignores Java's proxy settings. */
#define MAVEN_USES_PROXY "-Daether.connector.http.useSystemProperties"

/* Those that are not `always` set outrank the others in some client, so they are replaced if the
 * caller has them. npm and Yarn read a name in any case. */
struct variable {
    const char *name;
    bool always;
};

static const struct variable proxy_variables[] = {
    {"http_proxy", true},
    {"https_proxy", true},
    {"HTTP_PROXY", true},
    {"HTTPS_PROXY", true},
    {PROXY_VARIABLE, true},
    {"YARN_HTTPS_PROXY", true},
    {"all_proxy", false},
    {"grpc_proxy", false},
    {"npm_config_proxy", false},
    {"npm_config_https_proxy", false},
    {"pnpm_config_proxy", false},
    {"pnpm_config_http_proxy", false},
    {"pnpm_config_https_proxy", false},
    {"YARN_PROXY", false},
    {"YARN_HTTP_PROXY", false}, /* Yarn has no list of exceptions, and a local registry is http */
    {"GLOBAL_AGENT_HTTP_PROXY", false},
    {"GLOBAL_AGENT_HTTPS_PROXY", false},
    {"PIP_PROXY", false},
    {"CARGO_HTTP_PROXY", false},
    {0},
};

static const struct variable no_proxy_variables[] = {
    {"no_proxy", true},
    {"NO_PROXY", true},
    {"no_grpc_proxy", false},
    {"npm_config_noproxy", false},
    {"npm_config_no_proxy", false},
    {"pnpm_config_no_proxy", false},
    {"GLOBAL_AGENT_NO_PROXY", false},
    {0},
};

static const struct variable bundle_variables[] = {
    {"SSL_CERT_FILE", true},
    {"CURL_CA_BUNDLE", true},
    {"REQUESTS_CA_BUNDLE", true},
    {"NODE_EXTRA_CA_CERTS", true},
    {"GIT_SSL_CAINFO", true},
    {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", true},
    {"AWS_CA_BUNDLE", true},
    {"CARGO_HTTP_CAINFO", true},
    {"DENO_CERT", true},
    {"HTTPLIB2_CA_CERTS", true},
    {"PIP_CERT", false},
    {"npm_config_cafile", false},
    {"pnpm_config_cafile", false},
    {"YARN_CAFILE", false},
    {"YARN_CA_FILE_PATH", false},
    {"YARN_HTTPS_CA_FILE_PATH", false},
    {"BUNDLE_SSL_CA_CERT", false},
    {"COMPOSER_CAFILE", false},
    {"CONDA_SSL_VERIFY", false},
    {"NIX_SSL_CERT_FILE", false},
    {"CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE", false},
    {0},
};

/* Paths need not be UTF-8. */
static void set(json_t *variables, const char *name, const char *value)
{
    json_object_set_new(variables, name, must(json_string_nocheck(value)));
}

static bool is_among(struct slice name, const struct variable *table)
{
    while (table->name && !slice_equals_nocase(name, slice_of(table->name)))
        table++;
    return table->name != NULL;
}

bool variable_is_proxy_setting(struct slice name)
{
    return is_among(name, proxy_variables) || is_among(name, no_proxy_variables) ||
           slice_equals_nocase(name, SLICE("ftp_proxy"));
}

static void set_all(json_t *variables, const struct variable *table, bool inherits,
                    const char *value)
{
    for (const struct variable *variable = table; variable->name; variable++)
        if (variable->always)
            set(variables, variable->name, value);
    for (char **entry = environ; inherits && *entry; entry++) {
        struct slice rest = slice_of(*entry), name = slice_split(&rest, '=');

        if (is_among(name, table))
            json_object_setn_new(variables, name.data, name.length,
                                 must(json_string_nocheck(value)));
    }
}

static void set_path(json_t *variables, const char *name, const char *folder, enum trust_file file)
{
    char *path = xasprintf("%s/%s", folder, trust_file_name(file));

    set(variables, name, path);
    free(path);
}

static void append_url_escaped(struct buffer *out, const char *text)
{
    for (; *text; text++) {
        if (isalnum((unsigned char)*text) || strchr("-._~", *text))
            buffer_append_byte(out, *text);
        else
            buffer_printf(out, "%%%02X", (unsigned char)*text);
    }
}

static void set_proxy(json_t *variables, const struct proxy_access *proxy, bool inherits)
{
    char authority[AUTHORITY_TEXT_SIZE];
    struct buffer url = {0};

    buffer_append(&url, SLICE("http://"));
    if (proxy->token) {
        buffer_printf(&url, "%s:", proxy->user);
        append_url_escaped(&url, proxy->token);
        buffer_append_byte(&url, '@');
    }
    buffer_append(&url, slice_of(authority_format(&proxy->host, proxy->port, authority)));
    set_all(variables, proxy_variables, inherits, buffer_text(&url));
    set_all(variables, no_proxy_variables, inherits, NOT_PROXIED);
    set(variables, "NODE_USE_ENV_PROXY", "1");
    buffer_free(&url);
}

/* The JVM splits its options at white space outside quotes of either kind. */
static struct slice next_java_option(const char **rest)
{
    const char *start = *rest + strspn(*rest, " \t\r\n"), *end = start;

    for (char quote = 0; *end && (quote || !isspace((unsigned char)*end)); end++) {
        if (*end == quote)
            quote = 0;
        else if (!quote && (*end == '"' || *end == '\''))
            quote = *end;
    }
    *rest = end;
    return (struct slice){start, (size_t)(end - start)};
}

static bool is_replaced(struct slice option)
{
    static const char *const prefixes[] = {"-Dhttp.proxy", "-Dhttps.proxy", "-Dhttp.nonProxyHosts",
                                           MAVEN_USES_PROXY, "-Djavax.net.ssl.trustStore"};

    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (slice_starts_with(option, slice_of(prefixes[i])))
            return true;
    return false;
}

/* Appends those of `theirs`, which may be NULL, that are not ours to set, with a space after each.
 * Returns false if that was all of them. */
static bool filter_java_options(const char *theirs, struct buffer *options)
{
    bool filtered = false;

    for (struct slice option; theirs && (option = next_java_option(&theirs)).length;) {
        if (is_replaced(option))
            filtered = true;
        else
            buffer_printf(options, "%.*s ", SLICE_ARGS(option));
    }
    return filtered;
}

/* Java reads these after JAVA_TOOL_OPTIONS, so a proxy or a store in them would win. */
static void filter_later_java_options(json_t *variables)
{
    static const char *const names[] = {"_JAVA_OPTIONS", "JDK_JAVA_OPTIONS", "JAVA_OPTS",
                                        "MAVEN_OPTS",    "GRADLE_OPTS",      "SBT_OPTS"};

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct buffer options = {0};

        if (filter_java_options(getenv(names[i]), &options))
            set(variables, names[i], buffer_text(&options));
        buffer_free(&options);
    }
}

static void set_java(json_t *variables, const struct proxy_access *proxy,
                     const struct trust_place *place)
{
    const char *quote = strpbrk(place->folder, " '") ? "\"" : "";
    struct buffer options = {0};

    if (place->inherits) {
        filter_java_options(getenv("JAVA_TOOL_OPTIONS"), &options);
        filter_later_java_options(variables);
    }
    if (proxy)
        buffer_printf(&options,
                      "-Dhttp.proxyHost=%s -Dhttp.proxyPort=%u "
                      "-Dhttps.proxyHost=%s -Dhttps.proxyPort=%u " MAVEN_USES_PROXY "=true ",
                      proxy->host.text, proxy->port, proxy->host.text, proxy->port);
    buffer_printf(&options,
                  "-Djavax.net.ssl.trustStore=%s%s/%s%s -Djavax.net.ssl.trustStoreType=PKCS12",
                  quote, place->folder, trust_file_name(TRUST_JAVA_STORE), quote);
    set(variables, "JAVA_TOOL_OPTIONS", buffer_text(&options));
    buffer_free(&options);
}

json_t *trust_variables(const struct proxy_access *proxy, const struct trust_place *place,
                        struct diag *diag)
{
    if (!trust_place_check(place, diag))
        return NULL;

    json_t *variables = must(json_object());
    char *bundle = xasprintf("%s/%s", place->folder, trust_file_name(TRUST_BUNDLE));

    if (proxy)
        set_proxy(variables, proxy, place->inherits);
    set_all(variables, bundle_variables, place->inherits, bundle);
    set_java(variables, proxy, place);
    set_path(variables, "WGETRC", place->folder, TRUST_WGETRC);
    set_path(variables, "APT_CONFIG", place->folder, TRUST_APT_CONFIG);
    free(bundle);
    return variables;
}
