#include "proxy/stages/provider_tools.h"

#include "api/models/models.h"
#include "common/clock.h"
#include "proxy/sandbox/sandbox_secrets.h"
#include "proxy/stages/api_exchange.h"
#include "rules/rule.h"

struct permission {
    unsigned tools;
    const struct rule *rule; /* one of those that give it */
};

static void add_rule(const struct rule *rule, const char *sandbox, void *context)
{
    struct permission *permission = context;

    (void)sandbox;

    permission->tools |= ((const struct model_settings *)rule->scope->settings)->provider_tools;
    if (!permission->rule || permission->rule->action == RULE_ASK)
        permission->rule = rule;
}

/* The fix is the same rule again, with the tools added. An ask rule takes none, and has no fix,
 * since an allow rule would replace it. */
static bool refuse_tools(const struct exchange *exchange, const struct permission *permission,
                         unsigned tools, struct refusal *refusal)
{
    bool asks = permission->rule->action == RULE_ASK;

    refusal_set(
        refusal, REASON_PROVIDER_TOOL,
        "the request needs %s, a tool that the provider would run beyond the policy's reach%s",
        provider_tool_name((enum provider_tool)__builtin_ctz(tools)),
        asks ? "; only an allow rule takes --provider-tool" : "");
    if (asks)
        return false;
    rule_write_fix(permission->rule, NULL, exchange->flow.client->sandbox->name, clock_wall_ms(),
                   &refusal->fix);
    for (; tools; tools &= tools - 1)
        FIX_ADD(&refusal->fix, "--provider-tool",
                provider_tool_name((enum provider_tool)__builtin_ctz(tools)));
    return false;
}

/* The tools that it cannot do without. */
static unsigned tools_needed(const struct model_request *request, unsigned kept)
{
    size_t count;
    const struct tool_use *uses = model_request_tools(request, &count);
    unsigned listed = 0;

    for (size_t i = 0; i < count; i++)
        listed |= (unsigned)uses[i].is_listed << uses[i].tool;
    return (request->chosen | (request->client_tools || listed & kept ? 0 : listed)) & ~kept;
}

/* Only what every parser of URLs takes for the same host. */
static bool parse_url(struct slice url, struct destination *to, struct api_request *request)
{
    struct slice scheme = slice_split(&url, ':');
    bool tls = slice_equals_nocase(scheme, SLICE("https"));

    if ((!tls && !slice_equals_nocase(scheme, SLICE("http"))) ||
        !slice_starts_with(url, SLICE("//")))
        return false;
    url = slice_skip(url, 2);
    url = slice_split(&url, '#');
    for (size_t i = 0; i < url.length; i++)
        if (url.data[i] <= ' ' || url.data[i] > '~' || url.data[i] == '\\')
            return false;
    request->query = url;
    url = slice_split(&request->query, '?');

    struct slice rest = url, authority = slice_split(&rest, '/');

    request->path = url.length > authority.length ? slice_skip(url, authority.length) : SLICE("/");
    if (!authority_parse(authority, &to->host, &to->port, NULL))
        return false;
    to->port = to->port ? to->port : tls ? 443 : 80;
    request->host = host_slice(&to->host);
    return true;
}

/* A file that was uploaded to Gemini has a URL on the same host. */
static bool is_uploaded_file(const struct exchange *exchange, const struct destination *to,
                             struct slice path)
{
    return host_equals(&to->host, &exchange->flow.destination.host) &&
           slice_starts_with(path, SLICE("/v1beta/files/")) && !memchr(path.data, '.', path.length);
}

static bool check_url(const struct exchange *exchange, const struct fetched_url *url,
                      struct refusal *refusal)
{
    const struct sandbox *sandbox = exchange->flow.client->sandbox;
    struct api_request request = {.method = url->is_mcp ? SLICE("POST") : SLICE("GET")};
    struct destination to = {0};
    struct api_actions actions = {0};
    struct buffer masked = {0};
    struct refusal why = {0};
    struct slice text = slice_of(url->text);

    sandbox_mask_url(sandbox, &text, &masked);

    bool parsed = parse_url(text, &to, &request);
    struct request_facts facts = {request.method, request.path, .has_body = url->is_mcp};
    struct question question = {&sandbox->rules, &to, &facts, clock_wall_ms()};
    struct verdict verdict =
        parsed ? judge_whole(&question, &request, &actions, &why) : (struct verdict){0};
    bool allowed =
        parsed && (verdict.action == ACTION_ALLOW || is_uploaded_file(exchange, &to, request.path));

    if (!parsed)
        refusal_set(&why, REASON_PROVIDER_TOOL, "it is not a plain http or https URL");
    else if (verdict.action == ACTION_ASK || why.reason)
        refusal_set(&why, REASON_PROVIDER_TOOL, "a rule must see what is sent to %s", to.host.text);
    else if (!allowed)
        judge_explain(&question, &verdict, NULL, NULL, &why);
    refusal_set(refusal, why.reason, "the provider would fetch a URL, and %s", why.message);
    refusal->fix = why.fix;
    api_actions_free(&actions);
    buffer_free(&masked);
    return allowed;
}

bool provider_tools_check(struct exchange *exchange, const struct api_actions *actions,
                          struct model_edits *edits, unsigned *removed, struct refusal *refusal)
{
    const struct model_request *request = actions->details;
    struct permission permission = {0};
    size_t count;
    const struct fetched_url *urls = model_request_urls(request, &count);

    if (!count && !request->chosen && !buffer_length(&request->tools))
        return true;
    api_visit_rules(exchange, actions, add_rule, &permission);
    if (!permission.rule)
        return true;
    if (tools_needed(request, permission.tools))
        return refuse_tools(exchange, &permission, tools_needed(request, permission.tools),
                            refusal);
    *removed = model_edits_remove_tools(edits, request, permission.tools);
    for (size_t i = 0; i < count; i++)
        if (!model_edits_remove(edits, urls[i].offset) && !check_url(exchange, &urls[i], refusal))
            return false;
    return true;
}
