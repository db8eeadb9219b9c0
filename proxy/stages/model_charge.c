#include "proxy/stages/model_charge.h"

#include <stdlib.h>

#include "api/models/models.h"
#include "common/clock.h"

enum {
    CONTEXT_MAX = 1 << 20,   /* tokens of input that a request may refer to */
    OUTPUT_ASSUMED = 128000, /* where neither the request nor the table has a limit */
    BYTES_PER_TOKEN = 4,     /* as is usual */
};

static struct spending spending_of(const struct model_turn *turn, const struct token_counts *counts,
                                   bool is_priority)
{
    return (struct spending){token_counts_total(counts),
                             turn->is_priced ? price_cost(&turn->price, counts, is_priority) : 0};
}

static uint64_t most_output(const struct model_turn *turn)
{
    const struct model_request *request = turn->request;
    uint64_t own = turn->price.max_output;

    if (!request->generates)
        return 0;
    if (request->takes_limit && request->output_limit)
        return request->output_limit;
    return own ? own : OUTPUT_ASSUMED;
}

unsigned model_turn_tools(const struct model_turn *turn, const struct model_request *request)
{
    size_t count;
    const struct tool_use *uses = model_request_tools(request, &count);
    unsigned kept = 0;

    for (size_t i = 0; i < count; i++)
        if (!model_edits_remove(&turn->edits, uses[i].item.span.start))
            kept |= 1U << uses[i].tool;
    return kept;
}

/* No token is shorter than a byte, and the dearest input is that which Anthropic caches for long.
 */
static struct token_counts worst_case(const struct model_turn *turn)
{
    const struct model_request *request = turn->request;
    bool runs_tools = model_turn_tools(turn, request);
    uint64_t input = request->length + (request->has_hidden_input || runs_tools ? CONTEXT_MAX : 0);
    struct token_counts counts = {.output = most_output(turn) * request->choices};

    if (request->form == FORM_ANTHROPIC)
        counts.cache_write = counts.cache_write_1h = input;
    else if (request->form == FORM_RESPONSES)
        counts.cache_write = input;
    else
        counts.input = input;
    return counts;
}

/* What `tokens` more of output for each choice add. */
static struct spending output_spending(const struct model_turn *turn, uint64_t tokens)
{
    struct token_counts counts = turn->worst;

    counts.output = 0;

    uint64_t of_input = spending_of(turn, &counts, turn->is_priority).cost;

    counts.output = tokens * turn->request->choices;
    return (struct spending){counts.output,
                             spending_of(turn, &counts, turn->is_priority).cost - of_input};
}

static bool lower_output(void *context, struct spending left, struct spending *worst)
{
    struct model_turn *turn = context;
    const struct model_request *request = turn->request;
    uint64_t fits = 0, too_many = most_output(turn) + 1;

    while (too_many - fits > 1) {
        uint64_t middle = fits + (too_many - fits) / 2;
        struct spending spending = output_spending(turn, middle);

        *(spending.tokens <= left.tokens && spending.cost <= left.cost ? &fits : &too_many) =
            middle;
    }
    if (request->takes_limit && fits < most_output(turn)) {
        if (fits < model_least_output(request)) {
            *worst = output_spending(turn, model_least_output(request));
            return false;
        }
        model_edits_limit_output(&turn->edits, request, fits);
        turn->worst.output = fits * request->choices;
    }
    *worst = spending_of(turn, &turn->worst, turn->is_priority);
    return true;
}

static bool check_priced(const struct model_turn *turn, struct refusal *refusal)
{
    if (!turn->is_priced) {
        refusal_set(refusal, REASON_CANNOT_METER,
                    "there is a limit on cost, and the model %.100s has no price; the fix guesses "
                    "one, so put in the provider's own dollars a million tokens",
                    turn->model);
        if (turn->model[0] != '-')
            FIX_SET(&refusal->fix, NULL, "price", "set", turn->model, "--input", "15", "--output",
                    "75");
        return false;
    }
    if (!turn->is_priority || turn->price.priority > 0)
        return true;
    refusal_set(refusal, REASON_CANNOT_METER,
                "there is a limit on cost, and the model %.100s has no price for priority; the fix "
                "guesses a high factor",
                turn->model);
    FIX_SET(&refusal->fix, NULL, "price", "set", turn->model, "--priority", "6");
    return false;
}

enum hold_result model_turn_begin(struct model_turn *turn, struct flow *flow,
                                  const struct api_actions *actions, struct refusal *refusal)
{
    struct slice model = actions->at->facts[MODEL_NAME];
    enum hold_result result = HOLD_TAKEN;

    if (!turn->model)
        turn->model = slice_dup(model);
    turn->request = actions->details;
    turn->is_priority = turn->request->is_priority;
    turn->is_priced =
        prices_find(flow->worker->snapshot->prices, model, clock_wall_ms(), &turn->price);
    turn->worst = worst_case(turn);
    if (meter_limits(&flow->meter, LIMIT_COST) && !check_priced(turn, refusal))
        return HOLD_REFUSED;
    if (flow_has_model_limit(flow))
        result =
            hold_take(&turn->hold, &flow->meter, spending_of(turn, &turn->worst, turn->is_priority),
                      lower_output, turn, refusal);
    else
        turn->worst = (struct token_counts){.input = turn->request->length / BYTES_PER_TOKEN};
    turn->is_open = result == HOLD_TAKEN;
    if (!turn->is_open && turn->hold.count)
        hold_settle(&turn->hold, &flow->meter, (struct spending){0});
    return result;
}

/* The provider never gave the final counts. What it has said of the input is still right. */
static struct token_counts estimate(const struct model_turn *turn)
{
    struct token_counts counts = turn->reply.has_counts ? turn->reply.counts : turn->worst;

    if (counts.output < turn->worst.output)
        counts.output = turn->worst.output;
    return counts;
}

void model_turn_end(struct model_turn *turn, const struct flow *flow, enum turn_end how)
{
    const struct model_reply *reply = &turn->reply;
    bool is_exact = reply->has_counts && (reply->is_over || how == TURN_WHOLE);

    if (!turn->is_open)
        return;
    turn->is_open = false;
    if (!reply->has_counts && (how == TURN_UNBILLED || (reply->has_error && !reply->has_output))) {
        hold_settle(&turn->hold, &flow->meter, (struct spending){0});
        return;
    }

    struct token_counts counts = is_exact ? reply->counts : estimate(turn);
    struct spending used =
        spending_of(turn, &counts, reply->names_tier ? reply->is_priority : turn->is_priority);

    hold_settle(&turn->hold, &flow->meter, used);
    turn->usage = (struct model_usage){
        slice_of(turn->model), counts.input, counts.output,   counts.cache_read,
        counts.cache_write,    used.cost,    turn->is_priced, !is_exact || reply->has_error};
}

void model_turn_free(struct model_turn *turn)
{
    free(turn->model);
    model_edits_free(&turn->edits);
    *turn = (struct model_turn){0};
}
