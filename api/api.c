#include "api/api.h"

#include "api/git.h"
#include "api/graphql.h"
#include "api/mcp.h"
#include "api/models/models.h"
#include "api/package.h"
#include "common/text.h"

static const struct api *const apis[] = {
    &git_api,    &graphql_api,      &mcp_api,           &anthropic_api,       &openai_api,
    &gemini_api, &npm_registry.api, &pypi_registry.api, &crates_registry.api,
};

const struct api *api_at(size_t index)
{
    return index < COUNT_OF(apis) ? apis[index] : NULL;
}

const struct api *api_named(struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(apis); i++)
        if (slice_equals_nocase(name, slice_of(apis[i]->name)))
            return apis[i];
    return NULL;
}

int api_fact_index(const struct api *api, struct slice name)
{
    for (int i = 0; i < API_FACTS_MAX && api->facts[i].name; i++)
        if (slice_equals(name, slice_of(api->facts[i].name)))
            return i;
    return -1;
}

const struct api_option *api_option_for_key(const struct api *api, const char *key)
{
    for (const struct api_option *option = api->options; option && option->key; option++)
        if (strcmp(option->key, key) == 0)
            return option;
    return NULL;
}

const struct api_option *api_option_for_flag(const char *flag)
{
    for (size_t i = 0; i < COUNT_OF(apis); i++)
        for (const struct api_option *option = apis[i]->options; option && option->key; option++)
            if (strcmp(option->flag, flag) == 0)
                return option;
    return NULL;
}

unsigned api_bit(const struct api *api)
{
    unsigned index = 0;

    while (apis[index] != api)
        index++;
    return 1U << index;
}

unsigned api_likeliest(unsigned set)
{
    unsigned claiming = 0;

    for (size_t i = 0; i < COUNT_OF(apis); i++)
        claiming |= apis[i]->claims ? 1U << i : 0;
    return set & claiming ? set & claiming : set;
}

static const struct api *first_of(unsigned set)
{
    return apis[__builtin_ctz(set)];
}

static bool has_one(unsigned set)
{
    return (set & (set - 1)) == 0;
}

struct api_plan api_plan(unsigned set, const struct api_request *request)
{
    struct api_plan largest = {0};

    set = api_likeliest(set);
    for (unsigned rest = set; rest; rest &= rest - 1) {
        struct api_plan plan = first_of(rest)->plan(request);
        largest = plan.limit > largest.limit ? plan : largest;
    }
    if (!has_one(set))
        largest.has_enough = NULL;
    return largest;
}

void api_read_ahead(unsigned set, const struct api_request *request, struct api_actions *actions)
{
    set = api_likeliest(set);
    if (has_one(set) && first_of(set)->read_ahead) {
        actions->api = first_of(set);
        actions->api->read_ahead(request, actions);
    }
}

static bool read_as(const struct api *api, const struct api_request *request,
                    struct api_actions *actions, struct diag *diag)
{
    actions->api = api;
    if (api->read(request, actions, diag) &&
        (actions->count || diag_set(diag, "it asks for nothing")))
        return true;
    actions->count = 0;
    return false;
}

bool api_read(unsigned set, const struct api_request *request, struct api_actions *actions,
              struct diag *diag)
{
    set = api_likeliest(set);
    read_as(first_of(set), request, actions, diag);
    while ((set &= set - 1)) {
        struct api_actions other = {0};

        if (read_as(first_of(set), request, &other, NULL) && actions->count) {
            diag_set(diag, "it is also a request of %s", other.api->title);
            api_actions_free(&other);
            actions->count = 0;
            break;
        }
        api_actions_free(other.count ? actions : &other);
        if (other.count)
            *actions = other;
    }
    return actions->count > 0;
}

bool api_header(const struct api_request *request, const char *name, struct slice *value,
                struct diag *diag)
{
    *value = (struct slice){0};
    return !request->header || request->is_message ||
           request->header(request->context, slice_of(name), value) <= 1 ||
           diag_set(diag, "it has two %s headers", name);
}

bool api_media_type(const struct api_request *request, struct slice *type, struct diag *diag)
{
    struct slice rest;

    if (!api_header(request, "Content-Type", &rest, diag))
        return false;
    *type = slice_trim(slice_split(&rest, ';'));
    while (rest.length) {
        struct slice value = slice_split(&rest, ';'), name = slice_trim(slice_split(&value, '='));
        value = slice_trim(value);
        if (slice_equals_nocase(slice_take(name, strlen("charset")), SLICE("charset")) &&
            !slice_equals_nocase(value, SLICE("utf-8")) &&
            !slice_equals_nocase(value, SLICE("\"utf-8\"")) &&
            !slice_equals_nocase(value, SLICE("utf8")))
            return diag_quote(diag, value, "is its character set, and only UTF-8 can be read");
    }
    return true;
}

void api_reply_sentence(const struct api_reply *reply, struct buffer *out)
{
    buffer_printf(out, "Blocked by egress policy: %s%s%s", reply->message,
                  reply->fix[0] ? "; to allow it: " : "", reply->fix);
}

void api_reply_members(const struct api_reply *reply, struct buffer *out)
{
    buffer_printf(out, "\"reason\":\"%s\"", reply->reason);
    if (reply->fix[0]) {
        buffer_append(out, SLICE(",\"fix\":"));
        text_json(out, slice_of(reply->fix));
    }
}
