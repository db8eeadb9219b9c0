#include "api/models/edits.h"

#include <inttypes.h>
#include <stdio.h>

enum { THINKING_LEAST = 1024, RESPONSES_LEAST = 16 };

/* They are kept in the order of the text, and none overlaps another. */
struct edit {
    struct span span;
    char text[80];
};

static struct edit *edits_of(const struct model_edits *edits, size_t *count)
{
    *count = buffer_length(&edits->list) / sizeof(struct edit);
    return (struct edit *)(void *)edits->list.data;
}

/* It takes the place of those that lie within it. */
static void add(struct model_edits *edits, struct span span, const char *text)
{
    size_t count, at, end;

    buffer_reserve(&edits->list, sizeof(struct edit));

    struct edit *all = edits_of(edits, &count);

    for (end = count; end > 0 && all[end - 1].span.start >= span.end;)
        end--;
    for (at = end;
         at > 0 && all[at - 1].span.start >= span.start && all[at - 1].span.end > span.start;)
        at--;
    memmove(&all[at + 1], &all[end], (count - end) * sizeof(*all));
    all[at].span = span;
    snprintf(all[at].text, sizeof(all[at].text), "%s", text);
    edits->list.end = (at + 1 + count - end) * sizeof(*all);
}

bool model_edits_remove(const struct model_edits *edits, uint32_t offset)
{
    size_t count;
    const struct edit *all = edits_of(edits, &count);

    for (size_t i = 0; i < count; i++)
        if (all[i].span.start <= offset && offset < all[i].span.end)
            return true;
    return false;
}

/* With the comma before it; or, if nothing is left before it, the one after. */
static void remove_item(struct model_edits *edits, const struct item *item)
{
    bool leads = !item->previous_end || model_edits_remove(edits, item->span.start - 1);

    add(edits,
        leads
            ? (struct span){item->span.start, item->next_start ? item->next_start : item->span.end}
            : (struct span){item->previous_end, item->span.end},
        "");
}

unsigned model_edits_remove_tools(struct model_edits *edits, const struct model_request *request,
                                  unsigned kept)
{
    size_t count;
    const struct tool_use *uses = model_request_tools(request, &count);
    uint32_t holder = 0, taken = 0;
    unsigned removed = 0;

    for (const struct tool_use *use = uses; count && use < uses + count; use++) {
        if (kept >> use->tool & 1)
            continue;
        taken = use->holder.span.start == holder ? taken + 1 : 1;
        holder = use->holder.span.start;
        /* Gemini refuses a tool that has no member. */
        remove_item(edits, taken == use->members ? &use->holder : &use->item);
        removed |= 1U << use->tool;
    }
    return removed;
}

static void insert(struct model_edits *edits, uint32_t offset, const char *member, bool is_alone)
{
    char text[sizeof(((struct edit *)NULL)->text)];

    snprintf(text, sizeof(text), "%.76s%s", member, is_alone ? "" : ",");
    add(edits, (struct span){offset, offset}, text);
}

static void insert_setting(struct model_edits *edits, const struct model_request *request,
                           const char *key, const struct settings_member *in, const char *member)
{
    char text[sizeof(((struct edit *)NULL)->text)];
    int start = snprintf(text, sizeof(text), "\"%s\":", key);

    snprintf(text + start, sizeof(text) - (size_t)start, "{%s}", member);
    if (in->is_object)
        insert(edits, in->value.start + 1, member, in->is_empty);
    else if (in->value.end)
        add(edits, in->value, text + start);
    else
        insert(edits, request->body_start, text, false);
}

uint64_t model_least_output(const struct model_request *request)
{
    if (request->thinking.end)
        return THINKING_LEAST + 1;
    return request->form == FORM_RESPONSES ? RESPONSES_LEAST : 1;
}

void model_edits_limit_output(struct model_edits *edits, const struct model_request *request,
                              uint64_t tokens)
{
    static const char *const keys[] = {
        [FORM_ANTHROPIC] = "max_tokens",
        [FORM_CHAT] = "max_completion_tokens",
        [FORM_RESPONSES] = "max_output_tokens",
        [FORM_GEMINI] = "maxOutputTokens",
    };
    char member[48];
    int start = snprintf(member, sizeof(member),
                         "\"%s\":", request->is_completion ? "max_tokens" : keys[request->form]);

    snprintf(member + start, sizeof(member) - (size_t)start, "%" PRIu64, tokens);
    for (size_t i = 0; i < COUNT_OF(request->limits); i++)
        if (request->limits[i].end)
            add(edits, request->limits[i], member + start);
    if (!request->limits[0].end && request->form == FORM_GEMINI)
        insert_setting(edits, request, "generationConfig", &request->generation, member);
    else if (!request->limits[0].end && !request->limits[1].end)
        insert(edits, request->body_start, member, false);
    if (request->thinking_tokens >= tokens) {
        snprintf(member, sizeof(member), "%" PRIu64, tokens - 1);
        add(edits, request->thinking, member);
    }
}

bool model_edits_ask_for_usage(struct model_edits *edits, const struct model_request *request)
{
    if (request->form != FORM_CHAT || !request->streams || request->wants_usage)
        return false;
    if (request->include_usage.end)
        add(edits, request->include_usage, "true");
    else
        insert_setting(edits, request, "stream_options", &request->stream_options,
                       "\"include_usage\":true");
    return true;
}

uint64_t model_edits_length(const struct model_edits *edits, uint64_t length)
{
    size_t count;
    const struct edit *all = edits_of(edits, &count);

    for (size_t i = 0; i < count; i++)
        length = length + strlen(all[i].text) - (all[i].span.end - all[i].span.start);
    return length;
}

void model_edits_apply(struct model_edits *edits, struct slice part,
                       void (*emit)(void *context, struct slice bytes), void *context)
{
    size_t count;
    const struct edit *all = edits_of(edits, &count);

    while (part.length) {
        const struct edit *edit = edits->next < count ? &all[edits->next] : NULL;
        bool inside = edit && edits->offset >= edit->span.start;
        struct slice run =
            edit ? slice_take(part, (inside ? edit->span.end : edit->span.start) - edits->offset)
                 : part;

        if (!inside)
            emit(context, run);
        edits->offset += (uint32_t)run.length;
        part = slice_skip(part, run.length);
        if (inside && edits->offset == edit->span.end) {
            emit(context, slice_of(edit->text));
            edits->next++;
        }
    }
}

void model_edits_free(struct model_edits *edits)
{
    buffer_free(&edits->list);
    *edits = (struct model_edits){0};
}
