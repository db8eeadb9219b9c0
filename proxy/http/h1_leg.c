#include "proxy/http/h1_leg.h"

#include "proxy/wire/http1.h"

size_t h1_leg_receive(struct h1_leg *h1, struct slice bytes)
{
    struct flow *flow = h1->leg.flow;
    struct slice rest = bytes, data;
    bool welcome = true;
    enum parse state;

    do {
        state = http1_body_read(&h1->body, &rest, &data);
        if (flow && data.length)
            welcome = flow_data(flow, h1->incoming, data);
    } while (state == PARSE_MORE && data.length && welcome);

    if (h1->body.state == BODY_COUNTED && h1->body.remaining < STREAM_BULK_PART)
        stream_read_promptly(h1->stream);
    if (state == PARSE_DONE && flow)
        flow_end(flow, h1->incoming, &h1->body.trailers, true);
    else if (!welcome)
        stream_pause(h1->stream);
    return bytes.length - rest.length;
}

void h1_leg_send_head(struct h1_leg *h1, struct buffer *text, enum framing framing)
{
    h1->framing = framing;
    h1->sent_all = false;
    stream_write(h1->stream, buffer_slice(text));
}

bool h1_leg_send_data(struct leg *leg, struct slice bytes)
{
    struct h1_leg *h1 = h1_leg_of(leg);
    char size[CHUNK_START_SIZE];

    if (h1->framing == FRAMING_NONE)
        return true;
    if (h1->framing != FRAMING_MARKED)
        return stream_write(h1->stream, bytes);

    struct slice chunk[] = {http1_chunk_start(bytes.length, size), bytes, SLICE("\r\n")};

    return stream_write_parts(h1->stream, chunk, COUNT_OF(chunk));
}

void h1_leg_send_end(struct leg *leg, const struct http_fields *trailers, bool clean)
{
    struct h1_leg *h1 = h1_leg_of(leg);

    h1->sent_all = true;
    h1->sent_clean = clean;
    if (h1->framing == FRAMING_MARKED && clean) {
        struct buffer *text = io_scratch(leg->flow->worker->io);

        buffer_append(text, SLICE("0\r\n"));
        http1_write_trailers(text, trailers);
        stream_write(h1->stream, buffer_slice(text));
    }
}

void h1_leg_credit(struct leg *leg)
{
    stream_resume(h1_leg_of(leg)->stream);
}
