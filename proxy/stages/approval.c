/* Keeps a request that a rule asks about until a person decides. Nothing of it has left, and its
 * name is not resolved. */
#include "proxy/stages/stages.h"

#include "proxy/stages/approval_queue.h"

struct held_request {
    struct stage stage;
    struct approval approval;
    bool approved;
};

static struct held_request *held_of(struct stage *stage)
{
    return CONTAINER_OF(stage, struct held_request, stage);
}

static enum stage_need need(const struct exchange *exchange)
{
    return exchange->flow.verdict.action == ACTION_ASK ? STAGE_REQUIRED : STAGE_UNNEEDED;
}

static void on_decided(struct approval *approval, const struct refusal *refusal)
{
    struct held_request *held = CONTAINER_OF(approval, struct held_request, approval);

    held->approved = !refusal;
    if (refusal)
        stage_refuse(&held->stage, refusal);
    else
        stage_resume(&held->stage, UPLOAD);
}

static enum stage_result hold(struct stage *stage, struct http_head *request,
                              struct body_plan *plan)
{
    (void)request;
    held_of(stage)->approval.decided = on_decided;
    plan->use = BODY_HOLD_START;
    plan->limit = MESSAGE_LIMIT_DEFAULT;
    return STAGE_NEXT;
}

static enum stage_result await_decision(struct stage *stage, struct slice body, bool last)
{
    struct held_request *held = held_of(stage);
    struct refusal refusal;

    if (held->approved)
        return STAGE_NEXT;
    if (need(stage->exchange) == STAGE_UNNEEDED) {
        stage_step_aside(stage);
        return STAGE_NEXT;
    }
    if (!held->approval.pending &&
        !approval_ask(&held->approval, stage->exchange, stage->exchange->flow.actions, &refusal))
        return stage_refuse(stage, &refusal);
    return approval_preview(&held->approval, body) && !last ? STAGE_MORE : STAGE_WAIT;
}

/* A person can still decide about a body that cannot be shown. */
static enum stage_result show_as_sent(struct stage *stage, enum body_fault fault,
                                      const struct refusal *why)
{
    (void)stage, (void)fault, (void)why;
    return STAGE_MORE;
}

static void review(struct stage *stage)
{
    struct approval *approval = &held_of(stage)->approval;

    if (approval->pending && need(stage->exchange) == STAGE_UNNEEDED) {
        approval_withdraw(approval);
        stage_resume(stage, UPLOAD);
    }
}

static void withdraw(struct stage *stage)
{
    approval_withdraw(&held_of(stage)->approval);
}

const struct stage_ops approval_stage = {
    .name = "approval",
    .size = sizeof(struct held_request),
    .need = need,
    .request = {.head = hold, .data = await_decision, .unreadable = show_as_sent},
    .review = review,
    .close = withdraw,
};
