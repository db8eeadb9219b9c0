#include "proxy/supervisor/alerts/webhook.h"

#include "common/store/alert_file.h"
#include "common/text.h"
#include "proxy/core/parent_proxy.h"

enum {
    CALL_MS = 10000,
    JOB_MS = 2 * CALL_MS, /* with the helper's start and its lookup */
    LONGEST_RETRY_AFTER_S = 3600,
};

/* A receiver on loopback is this machine's, not the parent's. */
static const struct parent_proxy *choose_parent(const struct settings *settings,
                                                const struct webhook_url *url)
{
    struct destination receiver = {.host = url->host, .port = url->port};

    return address_is_loopback(&url->host.address) ? NULL : parent_for(settings, &receiver);
}

static json_t *format_url(const struct webhook_url *url)
{
    char authority[AUTHORITY_TEXT_SIZE];

    return json_sprintf("%s://%s%s%.*s", url->tls ? "https" : "http",
                        authority_format(&url->host, url->port, authority),
                        slice_starts_with(url->target, SLICE("/")) ? "" : "/",
                        SLICE_ARGS(url->target));
}

static json_t *list_fields(const struct webhook_url *url)
{
    /* An empty value keeps libcurl from adding that field. */
    json_t *fields = json_pack("[ssss]", "User-Agent: egressd/" PACKAGE_VERSION,
                               "Content-Type: application/json", "Connection: close", "Expect:");
    struct buffer value = {0};

    if (url->userinfo.length) {
        text_basic_credentials(&value, url->userinfo);
        json_array_append_new(fields, json_sprintf("Authorization: %s", buffer_text(&value)));
    }
    buffer_free(&value);
    return fields;
}

static void add_parent(json_t *request, const struct parent_proxy *parent)
{
    struct webhook_url url = {.tls = parent->tls, .host = parent->host, .port = parent->port};

    json_object_set_new(request, "proxy", format_url(&url));
    if (parent->authorization)
        json_object_set_new(
            request, "proxy_fields",
            json_pack("[o]", json_sprintf("Proxy-Authorization: %s", parent->authorization)));
}

/* In base64, since a path need not be UTF-8. */
static json_t *list_roots(const struct settings *settings)
{
    json_t *roots = must(json_array());

    for (size_t i = 0; i < settings->upstream_ca_count; i++) {
        struct buffer path = {0};

        text_base64(&path, slice_of(settings->upstream_cas[i]));
        json_array_append_new(roots, json_string(buffer_text(&path)));
        buffer_free(&path);
    }
    return roots;
}

struct helper_job *webhook_post(struct loop *loop, const struct settings *settings, const char *url,
                                struct slice body, helper_done *done, void *context)
{
    struct webhook_url receiver;
    json_t *resolvers = must(json_array());
    char text[ENDPOINT_TEXT_SIZE];

    webhook_url_parse(slice_of(url), &receiver, NULL);
    for (size_t i = 0; i < settings->resolver_count; i++)
        json_array_append_new(resolvers,
                              json_string(endpoint_format(&settings->resolvers[i], text)));

    const struct parent_proxy *parent = choose_parent(settings, &receiver);
    json_t *request =
        must(json_pack("{ss so so so so si}", "op", "post", "url", format_url(&receiver), "fields",
                       list_fields(&receiver), "resolvers", resolvers, "roots",
                       list_roots(settings), "timeout_ms", CALL_MS));

    if (parent)
        add_parent(request, parent);
    return helper_run(loop, request, body, JOB_MS, done, context);
}

struct webhook_result webhook_result(const char *url, const struct message *reply)
{
    json_int_t status = json_integer_value(json_object_get(reply->json, "status")),
               wait_s = json_integer_value(json_object_get(reply->json, "retry_after"));
    struct webhook_result result = {.delivered = status / 100 == 2};
    struct webhook_url receiver;

    if (status) {
        result.worth_retrying = status >= 500 || status == 408 || status == 429;
        diag_set(&result.error, "%s answered %d",
                 json_is_true(json_object_get(reply->json, "by_proxy")) ? "the parent proxy" : "it",
                 (int)status);
    } else {
        result.worth_retrying = !json_is_true(json_object_get(reply->json, "permanent"));
        diag_set(&result.error, "%s", message_text(reply->json, "error"));
    }
    if (wait_s > 0)
        result.retry_after_ms =
            1000 * (wait_s < LONGEST_RETRY_AFTER_S ? wait_s : LONGEST_RETRY_AFTER_S);
    webhook_url_parse(slice_of(url), &receiver, NULL);
    diag_prefix(&result.error, "%s", receiver.host.text);
    return result;
}
