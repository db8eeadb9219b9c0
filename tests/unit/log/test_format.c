/* A record's three forms: packed for the supervisor, a line of JSON, and parsed again. */
#include "log/batch.h"
#include "log/chain.h"
#include "log/line_parser.h"
#include "log/settings.h"
#include "tests/unit/bytes.h"

#define ZEROS "0000000000000000000000000000000000000000000000000000000000000000"
#define START "{\"v\":1,\"seq\":1,\"time\":\"2001-09-09T01:46:40.123Z\","

static struct record full_record(void)
{
    return (struct record){
        .event = EVENT_REQUEST,
        .time_ms = 1000000000123,
        .sandbox = SLICE("box"),
        .conn = 7,
        .client = {address_of("::1"), 5000},
        .via = VIA_SOCKS5,
        .host = SLICE("a.test"),
        .port = 443,
        .address = address_of("192.0.2.1"),
        .mode = MODE_INTERCEPT,
        .verdict = OUTCOME_WOULD_BLOCK,
        .reason = REASON_NOT_ALLOWED,
        .rule = SLICE("r1"),
        .method = SLICE("GET"),
        .path = SLICE("/x"),
        .status = 200,
        .bytes_down = 9,
        .ms = 3,
        .kind = SLICE("k"),
        .detail = SLICE("d"),
        .fix = SLICE("f\ng h\n"),
        .user = SLICE("u"),
        .count = 2,
    };
}

static const char full_line[] = START
    "\"event\":\"request\",\"sandbox\":\"box\",\"conn\":7,\"client\":\"[::1]:5000\","
    "\"via\":\"socks5\",\"host\":\"a.test\",\"port\":443,\"address\":\"192.0.2.1\","
    "\"mode\":\"intercept\",\"verdict\":\"would_block\",\"reason\":\"not_allowed\",\"rule\":\"r1\","
    "\"method\":\"GET\",\"path\":\"/x\",\"status\":200,\"bytes_up\":0,\"bytes_down\":9,\"ms\":3,"
    "\"kind\":\"k\",\"detail\":\"d\",\"fix\":\"egressctl f 'g h'\",\"fix_args\":[\"f\",\"g h\"],"
    "\"user\":\"u\",\"count\":2,\"prev\":\"" ZEROS "\"}";

static struct slice first_line(const struct record *record, struct buffer *out)
{
    struct log_chain chain = {.head = log_hash_origin()};

    log_chain_extend(&chain, record, out);
    log_chain_free(&chain);
    return slice_trim(buffer_slice(out));
}

static enum log_line classify(struct slice line)
{
    struct log_parser parser = {0};
    struct log_entry entry;
    enum log_line result = log_line_parse(&parser, fenced(line), &entry);

    log_parser_free(&parser);
    return result;
}

TEST(every_member_survives_packing_formatting_and_parsing)
{
    struct record record = full_record(), unpacked;
    struct buffer packed = {0}, line = {0};
    struct log_parser parser = {0};
    struct log_entry entry;

    log_batch_pack(&record, &packed);

    struct slice bytes = buffer_slice(&packed);

    assert_true(log_batch_unpack(&bytes, &unpacked));
    assert_int_equal(bytes.length, 0);
    unpacked.time_ms = record.time_ms;
    assert_slice(first_line(&unpacked, &line), slice_of(full_line));
    buffer_clear(&line);

    assert_int_equal(log_line_parse(&parser, slice_of(full_line), &entry), LOG_LINE_OK);
    assert_slice(entry.client, SLICE("[::1]:5000"));
    entry.record.client = record.client;
    assert_true(address_parse(entry.address, &entry.record.address));
    assert_slice(first_line(&entry.record, &line), slice_of(full_line));
    log_parser_free(&parser);
    buffer_free(&packed);
    buffer_free(&line);
}

TEST(the_link_is_sha256)
{
    struct log_hasher hasher = {0};
    struct log_hash hash;

    log_hash_line(&hasher, SLICE("abc"), &hash);
    assert_string_equal(hash.text,
                        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    log_hasher_free(&hasher);
}

TEST(hostile_text_stays_one_printable_line)
{
    struct record record = {.path = SLICE("/\"\n\\\x1b[2J\xff\0.")};
    struct log_parser parser = {0};
    struct log_entry entry;
    struct buffer out = {0};
    struct slice line = first_line(&record, &out);

    for (size_t i = 0; i < line.length; i++)
        assert_in_range(line.data[i], ' ', '~');
    assert_int_equal(log_line_parse(&parser, line, &entry), LOG_LINE_OK);
    assert_slice(entry.record.path, SLICE("/\"\n\\\x1b[2J\xef\xbf\xbd\0."));
    log_parser_free(&parser);
    buffer_free(&out);
}

TEST(the_worst_record_fits_its_bounds)
{
    static char text[3 * RECORD_PATH_MAX];
    struct slice big = {text, sizeof(text)};
    struct record record = full_record();
    struct buffer out = {0};

    memset(text, 1, sizeof(text));
    record.sandbox = record.host = record.rule = record.method = record.path = big;
    record.kind = record.detail = record.fix = record.user = big;
    record.conn = UINT64_MAX;
    log_batch_pack(&record, &out);
    assert_true(buffer_length(&out) <= LOG_PACKED_MAX);
    buffer_clear(&out);
    assert_int_equal(classify(first_line(&record, &out)), LOG_LINE_OK);
    assert_true(buffer_length(&out) <= RECORD_LINE_MAX);
    buffer_free(&out);
}

static bool unpacks(const struct record *record, size_t missing)
{
    struct buffer packed = {0};
    struct record unpacked;

    log_batch_pack(record, &packed);

    struct slice bytes =
        fenced(slice_take(buffer_slice(&packed), buffer_length(&packed) - missing));
    bool result = log_batch_unpack(&bytes, &unpacked);

    buffer_free(&packed);
    return result;
}

TEST(a_worker_is_not_believed)
{
    struct record good = full_record();
    const struct record bad[] = {
        {.event = EVENT_CHANGE},  {.event = EVENT_DAEMON}, {.event = (enum record_event)99},
        {.via = (enum via)9},     {.mode = (enum mode)9},  {.verdict = (enum outcome)9},
        {.reason = REASON_COUNT}, {.address.family = 99},  {.client.address.family = 99},
    };

    assert_true(unpacks(&good, 0));
    for (size_t missing = 1; missing < 100; missing++)
        assert_false(unpacks(&good, missing));
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(unpacks(&bad[i], 0));
}

TEST(lines_are_told_apart)
{
    static const struct {
        const char *line;
        enum log_line result;
    } cases[] = {
        {START "\"event\":\"dns\"}", LOG_LINE_OK},
        {START " \"event\" : \"dns\", \"later\": [{\"x\": 1.5}], \"host\": null}\r", LOG_LINE_OK},
        {"{\"v\":1,\"time\":\"2001-09-09T03:46:40+02:00\",\"event\":\"dns\"}", LOG_LINE_OK},
        {"{\"v\":2,\"seq\":\"other\"}", LOG_LINE_NEWER},
        {START "\"event\":\"party\"}", LOG_LINE_DAMAGED},
        {START "\"event\":\"dns\",}", LOG_LINE_DAMAGED},
        {START "\"event\":\"dns\"}}", LOG_LINE_DAMAGED},
        {START "\"event\":\"dns\",\"port\":65536}", LOG_LINE_DAMAGED},
        {START "\"event\":\"dns\",\"port\":01}", LOG_LINE_DAMAGED},
        {START "\"event\":\"dns\",\"ms\":-1}", LOG_LINE_DAMAGED},
        {START "\"event\":\"dns\",\"host\":5}", LOG_LINE_DAMAGED},
        {START "\"event\":\"dns\",\"host\":\"\x1b\"}", LOG_LINE_DAMAGED},
        {START "\"event\":\"dns\",\"host\":\"\xff\"}", LOG_LINE_DAMAGED},
        {"{\"v\":1,\"time\":\"2001-13-09T01:46:40.123Z\",\"event\":\"dns\"}", LOG_LINE_DAMAGED},
        {"[1]", LOG_LINE_DAMAGED},
    };
    struct buffer cut = {0};

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        require(classify(slice_of(cases[i].line)) == cases[i].result, "%s", cases[i].line);
    for (size_t length = 0; length < strlen(full_line); length++) {
        buffer_clear(&cut);
        buffer_append(&cut, slice_take(slice_of(full_line), length));
        assert_int_equal(classify(buffer_slice(&cut)), LOG_LINE_DAMAGED);
        buffer_append_byte(&cut, '}');

        json_t *json = json_loads(buffer_text(&cut), 0, NULL);

        assert_true(json || classify(buffer_slice(&cut)) == LOG_LINE_DAMAGED);
        json_decref(json);
    }
    buffer_free(&cut);
}

static bool parse_settings(const char *text, struct log_settings *settings, struct diag *diag)
{
    json_t *json = json_loads(text, JSON_DECODE_ANY, NULL);
    bool parsed = log_settings_parse(json, settings, diag);

    json_decref(json);
    log_settings_free(settings);
    return parsed;
}

TEST(settings_name_the_key_at_fault)
{
    static const char *const bad[][2] = {
        {"{\"rotate\": 1}", "log.rotate: unknown key"},
        {"{\"rotate_size\": \"big\"}", "log.rotate_size"},
        {"{\"rotate_size\": 10}", "the least is 4KiB"},
        {"{\"rotate_size\": \"2GiB\"}", "larger than log.keep_size"},
        {"{\"keep_size\": true}", "log.keep_size: expected a size"},
        {"{\"keep_for\": 30}", "log.keep_for: expected a duration"},
        {"{\"allow_gaps\": \"yes\"}", "log.allow_gaps: expected true or false"},
        {"7", "log: expected a path"},
    };
    struct log_settings settings;
    struct diag diag;

    assert_true(parse_settings(
        "{\"keep_size\": \"1MB\", \"keep_for\": \"none\", \"queries\": true}", &settings, &diag));
    assert_int_equal(settings.rotate_bytes, 250000);
    assert_int_equal(settings.keep_ms, 0);
    assert_true(settings.queries && !settings.allow_gaps);
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_false(parse_settings(bad[i][0], &settings, &diag));
        assert_contains(diag.text, bad[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_member_survives_packing_formatting_and_parsing),
        cmocka_unit_test(the_link_is_sha256),
        cmocka_unit_test(hostile_text_stays_one_printable_line),
        cmocka_unit_test(the_worst_record_fits_its_bounds),
        cmocka_unit_test(a_worker_is_not_believed),
        cmocka_unit_test(lines_are_told_apart),
        cmocka_unit_test(settings_name_the_key_at_fault),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
