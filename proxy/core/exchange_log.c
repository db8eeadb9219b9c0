/* What the log says about an exchange. */
#include "proxy/core/exchange_private.h"

#include "proxy/core/gate.h"

static struct slice path_for_log(const struct exchange *exchange)
{
    const struct flow *flow = &exchange->flow;

    if (flow->inspection && inspect_hides_path(flow->inspection))
        return SLICE("");
    return flow->worker->settings->log_queries ? exchange->request.target
                                               : http_path(&exchange->request);
}

struct record exchange_record(const struct exchange *exchange, enum record_event event)
{
    const struct flow *flow = &exchange->flow;
    struct record record = client_record(flow->client, event);

    record.host = host_slice(&flow->destination.host);
    record.port = flow->destination.port;
    record.address = flow->address;
    record.verdict = gate_outcome(&flow->verdict);
    record.reason = flow->verdict.reason;
    record.rule = slice_of(flow->verdict.rule);
    record.method = exchange->request.method;
    record.path = path_for_log(exchange);
    return record;
}

/* A client that has its whole answer may well neither wait for the end of the stream, nor send the
 * rest of its request. */
static bool left_satisfied(const struct exchange *exchange)
{
    const struct lane *download = &exchange->flow.lanes[DOWNLOAD];

    return exchange->flow.refusal.reason == REASON_CLIENT_CLOSED &&
           (download->ended ||
            (exchange->whole_download && download->bytes == exchange->whole_download));
}

void exchange_log_end(const struct exchange *exchange)
{
    const struct flow *flow = &exchange->flow;
    const struct refusal *refusal = &flow->refusal;
    struct record record = exchange_record(exchange, EVENT_REQUEST);

    record.status = (uint16_t)exchange->status;
    record.bytes_up = flow->lanes[UPLOAD].bytes;
    record.bytes_down = flow->lanes[DOWNLOAD].bytes;
    record.ms = (uint64_t)(loop_now_ms(flow->worker->loop) - flow->began_ms);
    if (flow->inspection)
        record.detail = inspect_finding(flow->inspection);
    if (refusal->reason != REASON_NONE && !left_satisfied(exchange)) {
        record.reason = refusal->reason;
        record.fix = fix_pack(&refusal->fix);
        if (record.detail.length == 0 || reason_is_refusal(refusal->reason))
            record.detail = slice_of(refusal->message);
    }
    if (reason_is_refusal(refusal->reason))
        record.verdict = OUTCOME_BLOCK;
    log_queue_emit(flow->worker->log_queue, &record);
}
