/* A batch from a worker, which the supervisor must not trust: whatever it unpacks becomes exactly
 * one line that readers accept, and never one that only the supervisor may write. */
#include "tests/fuzz/fuzz.h"

#include "log/batch_layout.h"
#include "log/chain.h"
#include "log/line_parser.h"

static void check_line(struct log_chain *chain, const struct record *record)
{
    struct log_parser parser = {0};
    struct log_entry entry;
    struct buffer out = {0};

    log_chain_extend(chain, record, &out);

    struct slice line = slice_take(buffer_slice(&out), buffer_length(&out) - 1);

    REQUIRE(is_printable(line) && line.length < RECORD_LINE_MAX);
    REQUIRE(log_line_parse(&parser, line, &entry) == LOG_LINE_OK);
    REQUIRE(entry.seq == chain->seq && entry.record.event == record->event);
    REQUIRE(entry.record.verdict == record->verdict && entry.record.reason == record->reason);
    log_parser_free(&parser);
    buffer_free(&out);
}

static void check_packing(const struct record *record)
{
    struct buffer packed = {0}, before = {0}, after = {0};
    struct record again;

    log_batch_pack(record, &packed);

    struct slice bytes = buffer_slice(&packed);

    REQUIRE(bytes.length <= LOG_PACKED_MAX);
    REQUIRE(log_batch_unpack(&bytes, &again) && bytes.length == 0);
    record_format(record, &before);
    record_format(&again, &after);
    REQUIRE(buffers_equal(&before, &after));
    buffer_free(&packed);
    buffer_free(&before);
    buffer_free(&after);
}

/* Converting from this release's own layout changes nothing. */
static void check_conversion(struct slice input)
{
    struct buffer converted = {0};
    struct slice rest = input;
    struct record record;
    bool converts = log_batch_convert(log_batch_layout(), &rest, &converted);

    if (log_batch_unpack(&input, &record))
        REQUIRE(converts && rest.length == input.length &&
                log_batch_unpack((struct slice[]){buffer_slice(&converted)}, &record));
    buffer_free(&converted);
}

static void fuzz(struct slice input)
{
    struct log_chain chain = {.head = log_hash_origin()};
    struct record record;

    check_conversion(input);
    while (log_batch_unpack(&input, &record)) {
        REQUIRE(record.event != EVENT_CHANGE && record.event != EVENT_DAEMON);
        record.time_ms = 1900000000000;
        check_line(&chain, &record);
        check_packing(&record);
    }
    log_chain_free(&chain);
}
