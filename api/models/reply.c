#include "api/models/reply.h"

#include "content/json_text.h"

/* Far more than any reply has, and small enough to multiply by a price. */
#define COUNT_MAX (UINT64_C(1) << 36)

/* Leaves `*count` alone if there is no such number: a later event may repeat only some. */
static bool take_count(struct slice object, const char *key, uint64_t *count)
{
    uint64_t number;

    if (!slice_to_number(json_text_member(object, key), &number))
        return false;
    *count = number < COUNT_MAX ? number : COUNT_MAX;
    return true;
}

static void take_tier(struct model_reply *reply, struct slice tier)
{
    if (json_text_type(tier) != JSON_TOKEN_STRING)
        return;
    reply->names_tier = true;
    reply->is_priority =
        json_text_equals(tier, SLICE("priority")) || json_text_equals(tier, SLICE("fast"));
}

static bool take_anthropic_counts(struct slice usage, struct token_counts *counts)
{
    take_count(usage, "cache_read_input_tokens", &counts->cache_read);
    take_count(usage, "cache_creation_input_tokens", &counts->cache_write);
    take_count(json_text_member(usage, "cache_creation"), "ephemeral_1h_input_tokens",
               &counts->cache_write_1h);
    take_count(usage, "input_tokens", &counts->input);
    return take_count(usage, "output_tokens", &counts->output);
}

/* With compaction, the totals leave out steps that "iterations" lists. */
static void read_anthropic(struct model_reply *reply, struct slice usage)
{
    struct slice steps = json_text_member(usage, "iterations");
    struct token_counts sum = {0};

    reply->has_counts |= take_anthropic_counts(usage, &reply->counts);
    take_count(json_text_member(usage, "server_tool_use"), "web_search_requests",
               &reply->counts.searches);
    take_tier(reply, json_text_member(usage, "speed"));
    for (struct slice step; json_text_next_element(&steps, &step) && sum.input < COUNT_MAX;) {
        struct token_counts counts = {0};

        take_anthropic_counts(step, &counts);
        sum.input += counts.input;
        sum.output += counts.output;
        sum.cache_read += counts.cache_read;
        sum.cache_write += counts.cache_write;
        sum.cache_write_1h += counts.cache_write_1h;
    }
    sum.searches = reply->counts.searches;
    if (token_counts_total(&sum) > token_counts_total(&reply->counts))
        reply->counts = sum;
}

static void leave_out_cached(struct token_counts *counts)
{
    uint64_t cached = counts->cache_read + counts->cache_write;

    counts->input -= cached < counts->input ? cached : counts->input;
}

static uint64_t count_searches(struct slice output)
{
    uint64_t count = 0;

    for (struct slice item; json_text_next_element(&output, &item);)
        count += json_text_equals(json_text_member(item, "type"), SLICE("web_search_call"));
    return count;
}

static void read_openai(struct model_reply *reply, struct slice response, bool is_chat)
{
    struct slice usage = json_text_member(response, "usage");
    struct slice details =
        json_text_member(usage, is_chat ? "prompt_tokens_details" : "input_tokens_details");
    struct token_counts counts = {0};

    if (!take_count(usage, is_chat ? "prompt_tokens" : "input_tokens", &counts.input))
        return;
    take_count(usage, is_chat ? "completion_tokens" : "output_tokens", &counts.output);
    take_count(details, "cached_tokens", &counts.cache_read);
    take_count(details, "cache_write_tokens", &counts.cache_write);
    counts.searches = count_searches(json_text_member(response, "output"));
    leave_out_cached(&counts);
    take_tier(reply, json_text_member(response, "service_tier"));
    reply->counts = counts;
    reply->has_counts = true;
}

static void read_gemini(struct model_reply *reply, struct slice response)
{
    struct slice usage = json_text_member(response, "usageMetadata");
    struct token_counts counts = {0};
    uint64_t thoughts = 0, of_tools = 0;

    if (!take_count(usage, "promptTokenCount", &counts.input))
        return;
    take_count(usage, "candidatesTokenCount", &counts.output);
    take_count(usage, "cachedContentTokenCount", &counts.cache_read);
    take_count(usage, "thoughtsTokenCount", &thoughts);
    take_count(usage, "toolUsePromptTokenCount", &of_tools);
    leave_out_cached(&counts);
    counts.output += thoughts;
    counts.input += of_tools;
    reply->counts = counts;
    reply->has_counts = true;
}

static void read_object(struct model_reply *reply, enum model_form form, struct slice object)
{
    struct slice type = json_text_member(object, "type");
    struct slice inner = json_text_member(object, form == FORM_ANTHROPIC ? "message" : "response");

    if (json_text_type(inner) != JSON_TOKEN_OBJECT)
        inner = object;
    if (form == FORM_ANTHROPIC)
        read_anthropic(reply, json_text_member(inner, "usage"));
    else if (form == FORM_GEMINI)
        read_gemini(reply, inner);
    else
        read_openai(reply, inner, form == FORM_CHAT);
    reply->was_created |= json_text_equals(type, SLICE("response.created"));
    reply->has_error |= json_text_equals(type, SLICE("error")) ||
                        (json_text_equals(type, SLICE("response.failed")) && reply->was_created &&
                         !reply->has_counts);
    reply->is_over |= reply->has_error || json_text_equals(type, SLICE("message_stop")) ||
                      json_text_equals(type, SLICE("response.completed")) ||
                      json_text_equals(type, SLICE("response.incomplete")) ||
                      json_text_equals(type, SLICE("response.failed"));
}

static bool mentions(struct slice text, const char *word)
{
    return text.length && memmem(text.data, text.length, word, strlen(word));
}

bool model_reply_read(struct model_reply *reply, enum model_form form, struct slice text)
{
    text = slice_trim(text);
    reply->is_over |= slice_equals(text, SLICE("[DONE]"));
    if (form == FORM_RESPONSES && !reply->has_output)
        reply->has_output = mentions(text, "\"output_index\"");
    /* Most events are a few words of the answer, and need no parsing. */
    if ((!mentions(text, "\"usage") && !mentions(text, "\"message_stop\"") &&
         !mentions(text, "\"error\"")) ||
        !json_check(text, 0, NULL))
        return false;
    read_object(reply, form, text);
    for (struct slice rest = text, chunk; json_text_next_element(&rest, &chunk);)
        read_object(reply, form, chunk);

    struct slice choices = json_text_member(text, "choices"), choice;

    return form == FORM_CHAT &&
           json_text_type(json_text_member(text, "usage")) == JSON_TOKEN_OBJECT &&
           !json_text_next_element(&choices, &choice);
}
