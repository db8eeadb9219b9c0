/* A request to a model, or its reply. The first byte picks the API and the tools that stay. An
 * edited request is still JSON, has no tool that was to go, and has the lower limit. */
#include "tests/fuzz/fuzz.h"

#include "api/models/edits.h"
#include "api/models/reply.h"

enum { LIMIT = 2000 };

static bool read_request(struct model_request *request, enum model_form form, struct slice text)
{
    *request = (struct model_request){.form = form};
    model_request_feed(request, slice_take(text, pick(text, text.length + 1)), false);
    model_request_feed(request, text, true);
    return model_request_finish(request, text, NULL);
}

static void append(void *out, struct slice bytes)
{
    buffer_append(out, bytes);
}

static void edit(const struct model_request *request, struct slice text, unsigned kept)
{
    struct model_edits edits = {0}, further = {0};
    struct model_request again;
    struct buffer out = {0};
    size_t split = pick(text, text.length + 1);

    model_edits_remove_tools(&edits, request, kept);
    model_edits_limit_output(&edits, request, LIMIT);
    model_edits_ask_for_usage(&edits, request);
    model_edits_apply(&edits, slice_take(text, split), append, &out);
    model_edits_apply(&edits, slice_skip(text, split), append, &out);
    REQUIRE(buffer_length(&out) == model_edits_length(&edits, text.length));
    REQUIRE(read_request(&again, request->form, buffer_slice(&out)));
    REQUIRE(again.output_limit == LIMIT && !model_edits_ask_for_usage(&further, &again));
    REQUIRE(!model_edits_remove_tools(&further, &again, kept));
    model_edits_free(&edits);
    model_request_free(&again);
    buffer_free(&out);
}

static void fuzz(struct slice input)
{
    unsigned choice = input.length ? (uint8_t)input.data[0] : 0;
    struct slice text = slice_skip(input, 1);
    struct model_reply reply = {0};
    struct model_request request;

    model_reply_read(&reply, choice % 4, text);
    REQUIRE(token_counts_total(&reply.counts) >= reply.counts.output);
    if (read_request(&request, choice % 4, text) && request.model.end)
        edit(&request, text, choice / 4 % 4);
    model_request_free(&request);
}
