#include "proxy/worker/control_queries.h"

#include "common/control/message.h"
#include "proxy/stages/approval_queue.h"

static void report_shares(struct worker *worker, void *report)
{
    shares_report(worker->shares, report);
}

static json_t *answer_census(const struct query_context *context, const json_t *request)
{
    struct object_counts counts = {0};
    json_t *shares = must(json_object());

    (void)request;
    workers_count(context->workers, &counts);
    workers_call(context->workers, report_shares, shares);
    return json_pack("{so s{sI sI sI sI sI sI}}", "shares", shares, "census", "clients",
                     (json_int_t)counts.clients, "exchanges", (json_int_t)counts.exchanges,
                     "tunnels", (json_int_t)counts.tunnels, "sockets", (json_int_t)counts.sockets,
                     "pooled", (json_int_t)counts.pooled, "buffered_bytes",
                     (json_int_t)counts.buffered_bytes);
}

static json_t *answer_pending(const struct query_context *context, const json_t *request)
{
    (void)context;
    (void)request;
    return json_pack("{so}", "pending", approval_list());
}

static json_t *answer_decision(const struct query_context *context, const json_t *request)
{
    struct decision decision = {
        .id = message_text(request, "id"),
        .user = message_text(request, "user"),
        .approve = strcmp(message_text(request, "op"), "approve") == 0,
    };

    workers_call(context->workers, approval_decide, &decision);
    if (decision.found)
        return json_object();

    json_t *reply =
        message_error("no request %.40s is waiting: it was decided, it timed out, or its client "
                      "left; `egressctl pending` lists those that are",
                      decision.id);

    json_object_set_new(reply, "code", json_string(error_code_name(ERROR_NOT_FOUND)));
    return reply;
}

static const struct {
    const char *op;
    json_t *(*answer)(const struct query_context *context, const json_t *request);
} queries[] = {
    {"census", answer_census},
    {"pending", answer_pending},
    {"approve", answer_decision},
    {"deny", answer_decision},
};

json_t *control_queries_answer(const struct query_context *context, const json_t *request)
{
    const char *op = message_text(request, "op");

    for (size_t i = 0; i < COUNT_OF(queries); i++)
        if (strcmp(op, queries[i].op) == 0)
            return must(queries[i].answer(context, request));
    return message_error("the daemon knows no request '%s'; restart it if it was upgraded", op);
}
