/* A body's way through one stage: decoded, shown, held or replaced, as the stage's plan says. */
#include "proxy/core/chain_private.h"

#include <stdio.h>

#include "common/units.h"
#include "proxy/core/exchange_private.h"

/* The compressed bytes that may wait behind what a watching stage keeps. */
enum { WATCH_HELD_MAX = 1024 * 1024 };

static bool is_held(const struct passage *passage)
{
    return passage->plan.use == BODY_HOLD || passage->plan.use == BODY_HOLD_START;
}

enum stage_result passage_report(struct passage *passage, enum body_fault fault,
                                 const char *problem, struct refusal *why)
{
    refusal_set(why, passage->direction == UPLOAD ? REASON_UNREADABLE_REQUEST : REASON_BAD_RESPONSE,
                "%s cannot read %s: %s", passage->stage->ops->name, passage->plan.name, problem);
    return passage->ops->unreadable ? passage->ops->unreadable(passage->stage, fault, why)
                                    : STAGE_ANSWERED;
}

static void stop_decoding(struct passage *passage)
{
    decoder_free(passage->decoder);
    passage->decoder = NULL;
    passage->read = passage->shown = 0;
    buffer_free(&passage->decoded);
    buffer_free(&passage->emitted);
}

static void stop_reading(struct passage *passage)
{
    if (is_held(passage))
        passage_release_head(passage);
    stop_decoding(passage);
    passage->plan.use = BODY_SKIP;
}

static void give_up(struct passage *passage, enum body_fault fault, const char *problem)
{
    struct refusal why;
    enum stage_result result = passage_report(passage, fault, problem, &why);
    bool may_go_on = passage->plan.use != BODY_EDIT;

    if (may_go_on && result == STAGE_NEXT)
        stop_reading(passage);
    else if (may_go_on && result == STAGE_MORE && !passage->shows_as_sent)
        stop_decoding(passage);
    else
        stage_refuse(passage->stage, &why);
    passage->shows_as_sent = true;
}

static void give_up_beyond(struct passage *passage, const char *what, size_t limit)
{
    char size[SIZE_TEXT_SIZE], problem[128];

    snprintf(problem, sizeof(problem), "%s %s", what, size_format(limit, size));
    give_up(passage, BODY_TOO_LARGE, problem);
}

enum coding head_coding(const struct http_head *head)
{
    enum coding coding = CODING_IDENTITY;

    for (size_t i = 0; head->framing != FRAMING_NONE && i < head->fields.count; i++)
        if (slice_equals_nocase(head->fields.items[i].name, SLICE("content-encoding")))
            coding = coding_add(coding, head->fields.items[i].value);
    return coding;
}

/* The body that goes on is not the one that was sent. */
static void forget_body(struct http_head *head)
{
    static const char *const names[] = {"content-encoding", "content-length", "content-md5",
                                        "content-digest",   "repr-digest",    "digest"};

    for (size_t i = 0; i < COUNT_OF(names); i++)
        http_fields_remove(&head->fields, slice_of(names[i]));
    if (head->framing == FRAMING_LENGTH)
        head->framing = FRAMING_MARKED;
}

void passage_begin_body(struct passage *passage)
{
    struct http_head *head = passage_head(passage);
    struct body_plan *plan = &passage->plan;

    if (head->status == 101)
        plan->use = BODY_SKIP;

    enum coding coding = plan->use == BODY_SKIP ? CODING_IDENTITY : head_coding(head);

    passage->state = PASSAGE_IN_BODY;
    passage->resumed = plan->use == BODY_HOLD_START;
    if (!is_held(passage))
        passage_release_head(passage);
    if (coding == CODING_UNKNOWN) {
        give_up(passage, BODY_MALFORMED, "its coding is not one of gzip, deflate, zstd and br");
    } else if (plan->use == BODY_HOLD && head->length > plan->limit &&
               head->framing == FRAMING_LENGTH) {
        give_up_beyond(passage, "it is larger than", plan->limit);
    } else if (coding != CODING_IDENTITY) {
        passage->decoder = decoder_new(coding);
        plan->sniffs = plan->keeps_length = false;
    }
    if (plan->use == BODY_EDIT && !plan->keeps_length && head->framing != FRAMING_NONE)
        forget_body(head);
    if (is_held(passage) && passage->direction == UPLOAD)
        exchange_invite_body(passage->stage->exchange);
}

/* False while the first bytes could still turn out either way. */
static bool sniff(struct passage *passage)
{
    enum coding coding = coding_sniff(buffer_slice(&passage->input));

    if (coding == CODING_UNKNOWN && !passage->input_ended)
        return false;
    if (coding != CODING_UNKNOWN && coding != CODING_IDENTITY)
        passage->decoder = decoder_new(coding);
    passage->plan.sniffs = false;
    return true;
}

static bool has_unread(const struct passage *passage)
{
    return passage->read < buffer_length(&passage->input) ||
           (passage->decoder && decoder_has_output(passage->decoder));
}

/* Reads one more part of the input. False if that cannot be done, which has been dealt with. */
static bool read_part(struct passage *passage)
{
    struct slice unread = slice_skip(buffer_slice(&passage->input), passage->read);
    size_t decoded = buffer_length(&passage->decoded);
    enum decode result = DECODE_OK;

    if (passage->decoder)
        result = decoder_step(passage->decoder, &unread, &passage->decoded);
    else
        unread = slice_skip(unread, is_held(passage) ? unread.length : IO_READ_SIZE);
    passage->read = buffer_length(&passage->input) - unread.length;
    passage->stage->exchange->flow.chain->work += buffer_length(&passage->decoded) - decoded;

    if (result == DECODE_TOO_LARGE)
        give_up_beyond(passage, "decoded, it is more than 100 times its size plus",
                       DECODER_ALLOWANCE);
    else if (result == DECODE_MALFORMED)
        give_up(passage, BODY_MALFORMED, "it is not in the coding that its head names");
    else if (passage->decoder && passage->input_ended && !has_unread(passage) &&
             !decoder_is_complete(passage->decoder))
        give_up(passage, BODY_MALFORMED, "it ends in the middle of its coding");
    else
        return true;
    return false;
}

static bool holds_too_much(const struct passage *passage)
{
    return passage->read > passage->plan.limit ||
           buffer_length(&passage->decoded) > passage->plan.limit;
}

static void replace_body(struct passage *passage)
{
    struct http_head *head = passage_head(passage);
    const struct lane *lane = &passage->stage->exchange->flow.lanes[passage->direction];

    if (head->status && head->framing == FRAMING_NONE)
        return;
    forget_body(head);
    if (!lane->trailers.count)
        http_head_set_length(head, buffer_length(&passage->emitted));
    buffer_free(&passage->input);
    buffer_move(&passage->input, &passage->emitted, buffer_length(&passage->emitted));
}

static void settle_held(struct passage *passage, enum stage_result result, bool last)
{
    if (result == STAGE_MORE && last) {
        give_up(passage, BODY_MALFORMED, "it ends too soon");
    } else if (result == STAGE_MORE && holds_too_much(passage)) {
        give_up_beyond(passage, "it is larger than", passage->plan.limit);
    } else if (passage_note(passage, result)) {
        if (passage->has_emitted && last)
            replace_body(passage);
        stop_reading(passage);
    }
}

/* Compressed bytes go on once all that they decode to is clear. */
static void release_decoded(struct passage *passage)
{
    passage->decoded_total += buffer_length(&passage->decoded);
    if (passage->decoded_total - passage->kept >= passage->mark_total) {
        passage_release(passage, passage->mark);
        passage->mark = 0;
    }
    if (!passage->mark && decoder_is_drained(passage->decoder)) {
        passage->mark = passage->read;
        passage->mark_total = passage->decoded_total;
    }
    if (!passage->kept) {
        passage_release(passage, passage->mark);
        passage->mark = 0;
    }
    if (passage->read > WATCH_HELD_MAX)
        give_up_beyond(passage, "what waits to be decoded is more than", WATCH_HELD_MAX);
}

static void settle_streamed(struct passage *passage, enum stage_result result, bool last)
{
    struct flow *flow = &passage->stage->exchange->flow;
    bool edited = passage->plan.use == BODY_EDIT;

    passage_note(passage, result);
    if (result == STAGE_WAIT || flow->closed)
        return;
    if (edited) {
        buffer_move(&passage->next->input, &passage->emitted, buffer_length(&passage->emitted));
        buffer_consume(&passage->input, passage->read);
        passage->read = 0;
    } else if (last) {
        passage_release(passage, passage->read);
    } else if (passage->decoder) {
        release_decoded(passage);
    } else {
        passage_release(passage, passage->read > passage->kept ? passage->read - passage->kept : 0);
    }
    passage->shown = passage->read;
    buffer_clear(&passage->decoded);

    /* Trailers that have not come by now never reach the stages after this one. */
    if (result == STAGE_ANSWERED && edited && passage->direction == DOWNLOAD) {
        http_fields_free(&flow->lanes[DOWNLOAD].trailers);
        flow->lanes[DOWNLOAD].ending = flow->lanes[DOWNLOAD].clean = last = true;
    }
    if (last)
        passage->state = PASSAGE_AT_TRAILERS;
}

static bool skip_body(struct passage *passage)
{
    size_t size = buffer_length(&passage->input);

    passage_release(passage, size);
    if (passage->input_ended)
        passage->state = PASSAGE_AT_TRAILERS;
    return size || passage->input_ended;
}

bool passage_step_body(struct passage *passage)
{
    if (passage->plan.use == BODY_SKIP)
        return skip_body(passage);
    if ((!has_unread(passage) && !passage->input_ended && !passage->resumed) ||
        (passage->plan.sniffs && !sniff(passage)))
        return false;
    if (!read_part(passage))
        return true;
    if (passage->plan.use == BODY_HOLD && holds_too_much(passage)) {
        give_up_beyond(passage, "it is larger than", passage->plan.limit);
        return true;
    }

    bool last = passage->input_ended && !has_unread(passage);
    struct slice sent = slice_take(buffer_slice(&passage->input), passage->read);
    struct slice bytes =
        passage->decoder ? buffer_slice(&passage->decoded) : slice_skip(sent, passage->shown);

    passage->resumed = passage->has_emitted = false;
    buffer_clear(&passage->emitted);

    enum stage_result result = passage->ops->data(passage->stage, bytes, last);

    if (is_held(passage))
        settle_held(passage, result, last);
    else
        settle_streamed(passage, result, last);
    return true;
}
