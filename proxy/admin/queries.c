#include "proxy/admin/queries.h"

#include "common/message.h"

static json_t *answer_census(const struct query_context *context, const json_t *request)
{
    struct census census = {0};

    (void)request;
    workers_count(context->workers, &census);
    return json_pack("{s{sI sI sI sI sI sI}}", "census", "clients", (json_int_t)census.clients,
                     "exchanges", (json_int_t)census.exchanges, "tunnels",
                     (json_int_t)census.tunnels, "sockets", (json_int_t)census.sockets, "pooled",
                     (json_int_t)census.pooled, "buffered_bytes",
                     (json_int_t)census.buffered_bytes);
}

static const struct {
    const char *op;
    json_t *(*answer)(const struct query_context *context, const json_t *request);
} queries[] = {
    {"census", answer_census},
};

json_t *queries_answer(const struct query_context *context, const json_t *request)
{
    const char *op = message_text(request, "op");

    for (size_t i = 0; i < COUNT_OF(queries); i++)
        if (strcmp(op, queries[i].op) == 0)
            return must(queries[i].answer(context, request));
    return message_error("the daemon knows no request '%s'; restart it if it was upgraded", op);
}
