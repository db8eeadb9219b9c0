/* Moves a flow's bytes. They pass straight from source to sink when they can, and are held when the
 * sink is not ready or a rate limit says so. Every byte is charged before it is forwarded. */
#include "proxy/core/flow_private.h"

#include "common/units.h"
#include "proxy/core/chain.h"

enum {
    EARLY_BYTES_MAX = 64 * 1024, /* read from a source before its sink is ready */
};

void flow_pump_later(struct flow *flow)
{
    loop_defer(flow->worker->loop, &flow->task);
}

static void note_moved(struct flow *flow, enum direction direction, size_t size)
{
    flow->lanes[direction].bytes += size;
    flow->moved_ms = loop_now_ms(flow->worker->loop);
}

bool flow_charge(struct flow *flow, enum direction direction, size_t size)
{
    if (!meter_take_all(&flow->meter, direction, size, &flow->refusal))
        return flow_close(flow);
    note_moved(flow, direction, size);
    return true;
}

size_t flow_spend(struct flow *flow, enum direction direction, size_t size)
{
    size_t granted = meter_take(&flow->meter, direction, size, &flow->refusal);

    note_moved(flow, direction, granted);
    if (granted < size)
        flow_close(flow);
    return granted;
}

static void keep_for_rewind(struct flow *flow, struct lane *lane, struct slice bytes)
{
    if (buffer_length(&lane->sent) + bytes.length > lane->rewind_limit ||
        !share_has_plenty(flow->share, RESOURCE_MEMORY))
        flow_forget_upload(flow);
    else
        io_queue(flow->share, &lane->sent, bytes);
}

/* Returns how many bytes went on. */
static size_t forward(struct flow *flow, enum direction direction, struct slice bytes)
{
    struct lane *lane = &flow->lanes[direction];
    struct leg *sink = flow->sources[!direction];
    int64_t wait_ms = 0;

    if (!lane->open || bytes.length == 0)
        return 0;

    size_t due = meter_pace(&flow->meter, bytes.length, &wait_ms);

    if (due < bytes.length)
        flow_wake_within(flow, wait_ms);
    if (due == 0)
        return 0;
    bytes.length = flow_spend(flow, direction, due);
    if (lane->rewind_limit)
        keep_for_rewind(flow, lane, bytes);
    if (bytes.length)
        lane->congested = !sink->ops->data(sink, bytes);
    return bytes.length;
}

bool flow_lane_has_room(const struct flow *flow, enum direction direction)
{
    const struct lane *lane = &flow->lanes[direction];

    return !lane->congested && buffer_length(&lane->held) <= (lane->open ? 0 : EARLY_BYTES_MAX);
}

static bool has_room(const struct flow *flow, enum direction direction)
{
    if (flow->chain && !flow->lanes[direction].ended)
        return chain_has_room(flow->chain, direction);
    return flow_lane_has_room(flow, direction);
}

void flow_accept(struct flow *flow, enum direction direction, struct slice bytes)
{
    struct lane *lane = &flow->lanes[direction];

    if (buffer_length(&lane->held) == 0)
        bytes = slice_skip(bytes, forward(flow, direction, bytes));
    io_queue(flow->share, &lane->held, bytes);
}

/* When a sandbox's slow peers hold too much memory, its flows that ask for more are the ones to go.
 */
bool flow_is_within_memory(struct flow *flow)
{
    return flow_take_memory(flow, 0);
}

static void stop_source(struct flow *flow, struct lane *lane)
{
    lane->stopped = true;
    flow_is_within_memory(flow);
}

bool flow_data(struct flow *flow, enum direction direction, struct slice bytes)
{
    struct lane *lane = &flow->lanes[direction];

    if (flow->closed)
        return false;
    if (lane->ending)
        return true;
    if (flow->chain)
        chain_data(flow->chain, direction, bytes);
    else
        flow_accept(flow, direction, bytes);
    if (!has_room(flow, direction))
        stop_source(flow, lane);
    else if (buffer_length(&lane->held))
        flow_is_within_memory(flow);
    return !lane->stopped && !flow->closed;
}

static void pump(struct flow *flow, enum direction direction)
{
    struct lane *lane = &flow->lanes[direction];

    if (!lane->congested)
        io_dequeue(flow->share, &lane->held, forward(flow, direction, buffer_slice(&lane->held)));
    if (flow->chain)
        chain_pump(flow->chain, direction);
    if (flow->closed)
        return;

    struct leg *source = flow->sources[direction], *sink = flow->sources[!direction];

    if (lane->stopped && has_room(flow, direction)) {
        lane->stopped = false;
        if (source)
            source->ops->credit(source);
    }
    if (lane->open && lane->ending && !lane->ended && buffer_length(&lane->held) == 0 &&
        (!flow->chain || chain_is_done(flow->chain, direction)) &&
        (!lane->trailers.count ||
         flow_charge(flow, direction, http_fields_size(&lane->trailers)))) {
        lane->ended = true;
        sink->ops->end(sink, &lane->trailers, lane->clean);
    }
}

void flow_pump(struct flow *flow)
{
    for (enum direction direction = UPLOAD; direction <= DOWNLOAD && !flow->closed; direction++)
        pump(flow, direction);
    if (flow->lanes[UPLOAD].ended && flow->lanes[DOWNLOAD].ended)
        flow_close(flow);
}

void flow_open(struct flow *flow, enum direction direction)
{
    flow->lanes[direction].open = true;
    flow_pump(flow);
}

void flow_end(struct flow *flow, enum direction direction, struct http_fields *trailers, bool clean)
{
    struct lane *lane = &flow->lanes[direction];

    if (flow->closed || lane->ending)
        return;
    if (trailers) {
        lane->trailers = *trailers;
        *trailers = (struct http_fields){0};
    }
    lane->ending = true;
    lane->clean = clean;
    lane->stopped = false;
    flow_pump(flow);
}

void flow_drained(struct flow *flow, enum direction direction)
{
    flow->lanes[direction].congested = false;
    flow->moved_ms = loop_now_ms(flow->worker->loop);
    flow_pump_later(flow);
}

size_t flow_allowance(struct flow *flow, enum direction direction, size_t most)
{
    const struct lane *lane = &flow->lanes[direction];
    int64_t wait_ms;

    if (flow->closed || flow->chain || !lane->open || !flow_lane_has_room(flow, direction))
        return 0;
    return meter_pace(&flow->meter, most, &wait_ms);
}

void flow_congested(struct flow *flow, enum direction direction)
{
    flow->lanes[direction].congested = true;
    stop_source(flow, &flow->lanes[direction]);
}

void flow_abandon_upload(struct flow *flow)
{
    struct lane *lane = &flow->lanes[UPLOAD];

    io_discard(flow->share, &lane->held);
    lane->ending = lane->ended = true;
    flow_pump_later(flow);
}

bool flow_rewind_upload(struct flow *flow)
{
    struct lane *lane = &flow->lanes[UPLOAD];

    if (!lane->rewind_limit)
        return false;
    io_queue(flow->share, &lane->sent, buffer_slice(&lane->held));
    io_discard(flow->share, &lane->held);
    lane->held = lane->sent;
    lane->sent = (struct buffer){0};
    lane->ended = false;
    return true;
}

void flow_keep_upload(struct flow *flow, uint32_t limit)
{
    struct lane *lane = &flow->lanes[UPLOAD];

    if (lane->rewind_limit && lane->rewind_limit < limit)
        lane->rewind_limit = limit;
}

void flow_forget_upload(struct flow *flow)
{
    flow->lanes[UPLOAD].rewind_limit = 0;
    io_discard(flow->share, &flow->lanes[UPLOAD].sent);
}
