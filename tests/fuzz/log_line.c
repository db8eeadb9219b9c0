/* One line of the audit log: the quick scanner reads it as jansson does. */
#include "tests/fuzz/fuzz.h"

#include "log/line_parser.h"

static enum log_line describe(struct slice line, struct buffer *out)
{
    struct log_parser parser = {0};
    struct log_entry entry;
    enum log_line result = log_line_parse(&parser, line, &entry);

    if (result == LOG_LINE_OK) {
        int64_t first_ms = entry.record.time_ms;

        /* The second reading takes the time from the parser's memory of the first. */
        REQUIRE(log_line_parse(&parser, line, &entry) == result);
        REQUIRE(entry.record.time_ms == first_ms);
        record_format(&entry.record, out);
        REQUIRE(is_printable(buffer_slice(out)));
        buffer_append_number(out, entry.seq);
        buffer_append_number(out, (uint64_t)first_ms);
        buffer_append(out, entry.prev);
        buffer_append(out, entry.client);
        buffer_append(out, entry.address);
    }
    log_parser_free(&parser);
    return result;
}

static void fuzz(struct slice input)
{
    struct buffer indented = {0}, quick = {0}, general = {0};

    buffer_append_byte(&indented, '\t'); /* which the scanner leaves to jansson */
    buffer_append(&indented, input);
    REQUIRE(describe(input, &quick) == describe(buffer_slice(&indented), &general));
    REQUIRE(buffers_equal(&quick, &general));
    buffer_free(&indented);
    buffer_free(&quick);
    buffer_free(&general);
}
