/* Which stages an exchange has: each is opened when the request's head gets to it, or when a change
 * of policy calls for it. */
#include "proxy/core/chain_private.h"

#include "proxy/core/exchange_private.h"

uint32_t stages_used_by(const struct stage_ops *const *stages, const struct sandbox *sandbox)
{
    uint32_t used = 0;

    for (size_t i = 0; stages[i]; i++)
        if (stages[i]->used_by && stages[i]->used_by(sandbox))
            used |= UINT32_C(1) << i;
    return used;
}

static enum stage_need need_of(const struct exchange *exchange, size_t index)
{
    const struct stage_ops *ops = exchange->flow.worker->stages[index];

    if (ops->used_by && !(exchange->flow.client->sandbox->stages >> index & 1))
        return STAGE_UNNEEDED;
    return ops->need(exchange);
}

/* The new stage takes the exit's place for the request, and is the first to see the response. */
static void append_stage(struct chain *chain, size_t index)
{
    const struct stage_ops *ops = chain->exchange->flow.worker->stages[index];
    struct stage *stage = xcalloc(1, ops->size);
    struct passage *passages = xcalloc(2, sizeof(*passages)), *exit = &chain->exits[UPLOAD];
    struct passage **place = &chain->first[UPLOAD];

    *stage = (struct stage){.ops = ops, .exchange = chain->exchange, .passages = passages};
    while (*place != exit)
        place = &(*place)->next;
    *place = &passages[UPLOAD];
    passages[UPLOAD] = *exit;
    passages[UPLOAD].stage = stage;
    passages[UPLOAD].ops = &ops->request;
    passages[UPLOAD].next = exit;
    *exit = (struct passage){.direction = UPLOAD};
    passages[DOWNLOAD] = (struct passage){.stage = stage,
                                          .ops = &ops->response,
                                          .next = chain->first[DOWNLOAD],
                                          .direction = DOWNLOAD};
    chain->first[DOWNLOAD] = &passages[DOWNLOAD];
    chain->present |= UINT32_C(1) << index;
    if (ops->open)
        ops->open(stage);
}

/* Asks the stages in `*unasked` in turn. Returns the first that is needed, or -1. */
static int find_needed(const struct exchange *exchange, uint32_t *unasked)
{
    for (int i = 0; exchange->flow.worker->stages[i]; i++) {
        bool ask = *unasked >> i & 1;

        *unasked &= ~(UINT32_C(1) << i);
        if (ask && need_of(exchange, (size_t)i) != STAGE_UNNEEDED)
            return i;
    }
    return -1;
}

bool chain_open_next(struct chain *chain)
{
    int index = find_needed(chain->exchange, &chain->unasked);

    if (index >= 0)
        append_stage(chain, (size_t)index);
    return index >= 0;
}

bool chain_start(struct exchange *exchange)
{
    uint32_t unasked = UINT32_MAX;
    int index = find_needed(exchange, &unasked);

    if (index < 0)
        return false;

    struct chain *chain = chain_new(exchange);

    chain->unasked = unasked;
    chain->exits[UPLOAD].state = PASSAGE_AT_HEAD;
    append_stage(chain, (size_t)index);
    chain_pump(chain, UPLOAD);
    return true;
}

/* The request has passed its stages, and has one more to pass after all. */
static void recall_request(struct chain *chain)
{
    struct passage *exit = &chain->exits[UPLOAD];
    struct buffer body = {0};

    exchange_recall(chain->exchange, &body);
    buffer_move(&body, &exit->input, buffer_length(&exit->input));
    buffer_free(&exit->input);
    exit->input = body;
    exit->state = PASSAGE_AT_HEAD;
}

static void require_stage(struct exchange *exchange, size_t index)
{
    struct flow *flow = &exchange->flow;

    if (exchange->was_sent) {
        flow_abort(flow, REASON_REVOKED, "requests to %s now need %s", flow->destination.host.text,
                   flow->worker->stages[index]->name);
        return;
    }

    struct chain *chain = flow->chain ? flow->chain : chain_new(exchange);

    /* What it finds may call for those after it. */
    chain->unasked |= UINT32_MAX << index & ~chain->present;
    if (exchange->phase != PHASE_IN_STAGES)
        recall_request(chain);
}

void chain_review(struct exchange *exchange)
{
    struct flow *flow = &exchange->flow;
    uint32_t settled = 0;

    if (flow->chain) {
        for (const struct passage *at = flow->chain->first[UPLOAD]; at->stage; at = at->next)
            if (at->stage->ops->review)
                at->stage->ops->review(at->stage);
        settled = flow->chain->present | flow->chain->unasked;
    }
    for (size_t i = 0; flow->worker->stages[i] && !flow->closed; i++)
        if (!(settled >> i & 1) && need_of(exchange, i) == STAGE_REQUIRED)
            require_stage(exchange, i);
}

void chain_log(struct chain *chain, struct record *record)
{
    for (const struct passage *at = chain->first[UPLOAD]; at->stage; at = at->next)
        if (at->stage->ops->log)
            at->stage->ops->log(at->stage, record);
}
