/* What the log says about an exchange. */
#include "proxy/core/exchange_private.h"

#include "proxy/core/advice.h"
#include "proxy/core/chain.h"
#include "proxy/core/gate.h"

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
    record.path = flow->worker->settings->log_queries ? exchange->request.target
                                                      : http_path(&exchange->request);
    return record;
}

uint64_t exchange_log(const struct exchange *exchange, struct record *record, bool ahead)
{
    if (exchange->flow.chain)
        chain_log(exchange->flow.chain, record);
    return worker_log(exchange->flow.worker, exchange->flow.client->sandbox, record, ahead);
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
    struct refusal advice;

    record.status = (uint16_t)exchange->status;
    record.bytes_up = flow->lanes[UPLOAD].bytes;
    record.bytes_down = flow->lanes[DOWNLOAD].bytes;
    record.ms = (uint64_t)(loop_now_ms(flow->worker->loop) - flow->began_ms);
    if (refusal->reason != REASON_NONE && !left_satisfied(exchange)) {
        record.reason = refusal->reason;
        record.fix = fix_pack(&refusal->fix);
        record.detail = slice_of(refusal->message);
    } else if (advice_for_dropped_upgrade(flow, &advice)) {
        record.fix = fix_pack(&advice.fix);
        record.detail = slice_of(advice.message);
    }
    /* One that never passed its stages was not allowed, whatever ended it. */
    if (reason_is_refusal(refusal->reason) ||
        (exchange->phase == PHASE_IN_STAGES && refusal->reason != REASON_NONE))
        record.verdict = OUTCOME_BLOCK;
    exchange_log(exchange, &record, false);
}
