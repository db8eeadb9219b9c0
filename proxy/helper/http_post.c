#include "proxy/helper/http_post.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>

#include "common/net/resolver_files.h"
#include "common/store/alert_file.h"
#include "common/store/file.h"
#include "common/text.h"
#include "proxy/io/resolver.h"
#include "proxy/io/tls_context.h"

struct post {
    const json_t *request;
    int64_t timeout_ms;
    struct curl_slist *fields, *proxy_fields, *addresses;
    struct loop *loop;
    struct lookup lookup;
};

static const char *text_at(const json_t *list, size_t index)
{
    const char *text = json_string_value(json_array_get(list, index));

    return text ? text : "";
}

static struct curl_slist *list_lines(const json_t *lines)
{
    struct curl_slist *list = NULL;

    for (size_t i = 0; i < json_array_size(lines); i++)
        list = must(curl_slist_append(list, text_at(lines, i)));
    return list;
}

static void configure_resolver(const struct post *post, struct resolver *resolver)
{
    const json_t *listed = json_object_get(post->request, "resolvers");
    struct endpoint *servers = xcalloc(json_array_size(listed) + 1, sizeof(*servers));
    struct buffer resolv_conf = {0}, hosts = {0};

    for (size_t i = 0; i < json_array_size(listed); i++)
        endpoint_parse(slice_of(text_at(listed, i)), DNS_PORT, &servers[i], NULL);
    file_read(AT_FDCWD, RESOLV_CONF, RESOLVER_FILE_MAX, &resolv_conf, NULL);
    file_read(AT_FDCWD, HOSTS_FILE, RESOLVER_FILE_MAX, &hosts, NULL);
    resolver_configure(resolver, &(struct resolver_config){
                                     .servers = servers,
                                     .server_count = json_array_size(listed),
                                     .resolv_conf = buffer_slice(&resolv_conf),
                                     .hosts = buffer_slice(&hosts),
                                     .timeout_ms = post->timeout_ms / 2,
                                 });
    buffer_free(&resolv_conf);
    buffer_free(&hosts);
    free(servers);
}

static void on_resolved(struct lookup *lookup)
{
    loop_stop(CONTAINER_OF(lookup, struct post, lookup)->loop);
}

/* libcurl would ask the C library, which does not know --resolver. So it is given the addresses of
 * the one host that it connects to. */
static bool resolve(struct post *post, const char *url, struct diag *diag)
{
    struct webhook_url peer;
    struct buffer entry = {0};
    char text[AUTHORITY_TEXT_SIZE];

    if (!webhook_url_parse(slice_of(url), &peer, diag))
        return false;
    if (host_is_address(&peer.host))
        return true;
    post->loop = must(loop_new());
    post->lookup.done = on_resolved;

    struct resolver *resolver = resolver_new(post->loop);

    configure_resolver(post, resolver);
    resolver_lookup(resolver, NULL, &peer.host, &post->lookup);
    loop_run(post->loop);
    resolver_free(resolver);
    loop_free(post->loop);
    if (post->lookup.count == 0)
        return diag_set(diag, "%s", post->lookup.error);
    buffer_append(&entry, slice_of(authority_format(&peer.host, peer.port, text)));
    for (size_t i = 0; i < post->lookup.count; i++)
        buffer_printf(&entry, post->lookup.addresses[i].family == AF_INET6 ? "%c[%s]" : "%c%s",
                      i ? ',' : ':', address_format(&post->lookup.addresses[i], text));
    post->addresses = must(curl_slist_append(NULL, buffer_text(&entry)));
    buffer_free(&entry);
    return true;
}

/* libcurl compares the name itself, and would fall back on the subject of a certificate that lists
 * no name or address. */
static int require_alternative_name(int verified, X509_STORE_CTX *chain)
{
    if (!verified || X509_STORE_CTX_get_error_depth(chain) != 0)
        return verified;

    GENERAL_NAMES *names =
        X509_get_ext_d2i(X509_STORE_CTX_get0_cert(chain), NID_subject_alt_name, NULL, NULL);
    bool named = false;

    for (int i = 0; i < sk_GENERAL_NAME_num(names); i++)
        named |= sk_GENERAL_NAME_value(names, i)->type == GEN_DNS ||
                 sk_GENERAL_NAME_value(names, i)->type == GEN_IPADD;
    GENERAL_NAMES_free(names);
    if (!named)
        X509_STORE_CTX_set_error(chain, X509_V_ERR_HOSTNAME_MISMATCH);
    return named;
}

/* For the receiver and for the parent proxy alike. The proxy process reports an unusable file. */
static CURLcode set_up_tls(CURL *curl, void *context, void *argument)
{
    const struct post *post = argument;
    const json_t *roots = json_object_get(post->request, "roots");

    (void)curl;
    tls_trust_system(context);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, require_alternative_name);
    for (size_t i = 0; i < json_array_size(roots); i++) {
        struct buffer path = {0};

        if (text_from_base64(&path, slice_of(text_at(roots, i))))
            tls_trust_file(context, buffer_text(&path), NULL);
        buffer_free(&path);
    }
    return CURLE_OK;
}

/* The status is all that counts, so the transfer ends where the body begins. */
static size_t refuse_body(const char *data, size_t size, size_t count, void *argument)
{
    (void)data;
    (void)size;
    (void)count;
    (void)argument;
    return 0;
}

static bool set_options(CURL *curl, struct post *post, struct slice body)
{
    /* Each gives 0 for success. An empty proxy and list of exceptions overrule the environment. */
    return !(curl_easy_setopt(curl, CURLOPT_URL, message_text(post->request, "url")) ||
             curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https") ||
             curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L) ||
             curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) ||
             curl_easy_setopt(curl, CURLOPT_HTTPHEADER, post->fields) ||
             curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE, (long)body.length) ||
             curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.length ? body.data : "") ||
             curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, refuse_body) ||
             curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)post->timeout_ms) ||
             curl_easy_setopt(curl, CURLOPT_RESOLVE, post->addresses) ||
             curl_easy_setopt(curl, CURLOPT_PROXY, message_text(post->request, "proxy")) ||
             curl_easy_setopt(curl, CURLOPT_NOPROXY, "") ||
             curl_easy_setopt(curl, CURLOPT_PROXYHEADER, post->proxy_fields) ||
             curl_easy_setopt(curl, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2) ||
             curl_easy_setopt(curl, CURLOPT_PROXY_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2) ||
             curl_easy_setopt(curl, CURLOPT_CAINFO, NULL) ||
             curl_easy_setopt(curl, CURLOPT_CAPATH, NULL) ||
             curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, NULL) ||
             curl_easy_setopt(curl, CURLOPT_PROXY_CAPATH, NULL) ||
             curl_easy_setopt(curl, CURLOPT_CA_CACHE_TIMEOUT, 0L) ||
             curl_easy_setopt(curl, CURLOPT_SSL_CTX_FUNCTION, set_up_tls) ||
             curl_easy_setopt(curl, CURLOPT_SSL_CTX_DATA, post));
}

static json_t *perform(CURL *curl)
{
    char cause[CURL_ERROR_SIZE] = "";
    long status = 0, tunnel_status = 0;
    curl_off_t retry_after = 0;

    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, cause);

    CURLcode result = curl_easy_perform(curl);

    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(curl, CURLINFO_HTTP_CONNECTCODE, &tunnel_status);
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);

    bool by_proxy = tunnel_status >= 300, bad = result == CURLE_PEER_FAILED_VERIFICATION;

    if (by_proxy || status >= 200)
        return json_pack("{si sI sb}", "status", (int)(by_proxy ? tunnel_status : status),
                         "retry_after", (json_int_t)retry_after, "by_proxy", by_proxy);

    json_t *reply = message_error("%s%s", bad ? "certificate refused: " : "",
                                  *cause   ? cause
                                  : result ? curl_easy_strerror(result)
                                           : "the connection ended without an answer");

    json_object_set_new(reply, "permanent", json_boolean(bad));
    return reply;
}

json_t *http_post(const struct message *request)
{
    const char *proxy = message_text(request->json, "proxy");
    struct post post = {
        .request = request->json,
        .timeout_ms = json_integer_value(json_object_get(request->json, "timeout_ms")),
        .fields = list_lines(json_object_get(request->json, "fields")),
        .proxy_fields = list_lines(json_object_get(request->json, "proxy_fields")),
    };
    bool usable = curl_global_sslset(CURLSSLBACKEND_OPENSSL, NULL, NULL) == CURLSSLSET_OK &&
                  curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
    CURL *curl = must(curl_easy_init());
    struct diag diag;
    json_t *reply;

    if (!resolve(&post, *proxy ? proxy : message_text(request->json, "url"), &diag))
        reply = message_error("%s", diag.text);
    else if (!usable || !set_options(curl, &post, buffer_slice(&request->bytes)))
        reply = message_error("libcurl must be 7.87 or later, and built with OpenSSL");
    else
        reply = perform(curl);
    curl_easy_cleanup(curl);
    curl_global_cleanup();
    curl_slist_free_all(post.fields);
    curl_slist_free_all(post.proxy_fields);
    curl_slist_free_all(post.addresses);
    return reply;
}
