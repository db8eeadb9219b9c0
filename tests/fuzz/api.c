/* The readers of APIs. The input is a line "API METHOD TARGET" and then a body; the method MESSAGE
 * makes it a WebSocket's, and ANSWER the origin's. A request gives actions or a cause, the same
 * however it came in parts, and its actions survive the log. */
#include "tests/fuzz/fuzz.h"

#include "api/api.h"
#include "api/github.h"
#include "content/json_check.h"

static bool allows(void *context, const struct api_action *action)
{
    (void)context;
    return action->facts[1].length % 2;
}

static void remember(void *context, struct slice id, struct slice meaning)
{
    (void)context;
    REQUIRE(id.length && meaning.length);
}

static void read_answer(const struct api *api, const struct api_request *request)
{
    struct api_actions asked = {.api = api};
    struct api_answer answer = {&asked, request->body, {0}, allows, remember, NULL};
    struct api_action action = {{SLICE("query"), SLICE("repository"), SLICE("a/b")},
                                SLICE("repository")};

    api_actions_add(&asked, &action, NULL);
    api->read_answer(&answer);
    REQUIRE(!buffer_length(&answer.edited) || json_check(buffer_slice(&answer.edited), 0, NULL));
    buffer_free(&answer.edited);
    api_actions_free(&asked);
}

/* As the proxy would, a byte at a time. */
static bool read_in_parts(unsigned set, struct api_request request, struct api_actions *actions)
{
    struct api_plan plan = api_plan(set, &request);
    struct slice whole = request.body;
    size_t progress[2] = {0};

    for (size_t length = 0; length < whole.length; length++) {
        request.body = slice_take(whole, length);
        if (plan.has_enough && plan.has_enough(request.body, progress))
            return api_read(set, &request, actions, NULL);
        api_read_ahead(set, &request, actions);
    }
    request.body = whole;
    return api_read(set, &request, actions, NULL);
}

static void require_same(const struct api_actions *a, const struct api_actions *b)
{
    REQUIRE(a->count == b->count);
    for (size_t i = 0; i < a->count; i++)
        REQUIRE(api_action_equals(&a->at[i], &b->at[i]));
}

static void read_request(const struct api *api, const struct api_request *request)
{
    struct api_actions whole = {0}, parts = {0}, logged = {0};
    struct api_reply reply = {.reason = "blocked", .message = "no", .fix = ""};
    struct buffer packed = {0};
    struct diag diag = {.text = ""};
    bool read = api_read(api_bit(api), request, &whole, &diag);

    REQUIRE(read == (whole.count > 0) && (read || diag.text[0]));
    REQUIRE(read_in_parts(api_bit(api), *request, &parts) == read);
    require_same(&whole, &parts);
    api_actions_pack(&whole, SIZE_MAX, &packed);
    REQUIRE(api_actions_unpack(&logged, slice_of(api->name), buffer_slice(&packed)));
    require_same(&whole, &logged);
    if (api->refuse)
        api->refuse(request, &whole, &reply);
    buffer_free(&reply.body);
    buffer_free(&packed);
    api_actions_free(&whole);
    api_actions_free(&parts);
    api_actions_free(&logged);
}

static void fuzz(struct slice input)
{
    struct slice line = slice_split(&input, '\n');
    const struct api *api = api_named(slice_split(&line, ' '));
    struct api_request request = {.host = SLICE(GITHUB_API_HOST), .body = input};

    request.method = slice_split(&line, ' ');
    request.path = slice_split(&line, '?');
    request.query = line;
    request.has_body = input.length > 0;
    request.is_message = slice_equals(request.method, SLICE("MESSAGE"));
    if (api && api->read_answer && slice_equals(request.method, SLICE("ANSWER")))
        read_answer(api, &request);
    else if (api)
        read_request(api, &request);
}
