#include "tests/unit/bytes.h"

#include "proxy/wire/dns.h"

#define HEADER "ID\1\0\0\1\0\0\0\0\0\0"
#define EDNS_HEADER "ID\1\0\0\1\0\0\0\0\0\1"
#define QUESTION "\3WwW\4test\0\0\1\0\1"

static struct dns_query parsed(struct slice message)
{
    struct dns_query query;

    assert_true(dns_parse_query(fenced(message), &query));
    return query;
}

TEST(answers_with_the_question_as_it_was_asked)
{
    struct dns_query query = parsed(SLICE(HEADER QUESTION));
    struct dns_reply reply = {.address = address_of("198.18.0.2"), .ttl_seconds = 60};
    struct buffer out = {0};

    assert_null(query.error);
    assert_string_equal(query.name.text, "www.test");
    dns_write_reply(&out, &query, &reply);
    assert_drained(&out, SLICE("ID\x81\x80\0\1\0\1\0\0\0\0" QUESTION
                               "\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4\xc6\x12\0\2"));
}

TEST(only_type_a_of_class_in_gets_an_address)
{
    struct dns_query query = parsed(SLICE(HEADER "\1a\0\0\x1c\0\1"));
    struct dns_reply reply = {.address = address_of("198.18.0.2")};
    struct buffer out = {0};

    dns_write_reply(&out, &query, &reply);
    assert_drained(&out, SLICE("ID\x81\x80\0\1\0\0\0\0\0\0\1a\0\0\x1c\0\1"));
    assert_false(parsed(SLICE(HEADER "\1a\0\0\1\0\3")).wants_ipv4);
}

TEST(speaks_edns_version_0_and_echoes_no_option)
{
    struct dns_query query =
        parsed(SLICE(EDNS_HEADER QUESTION "\0\0\x29\x10\0\0\0\0\0\0\6\0\x0a\0\2hi"));
    struct buffer out = {0};

    dns_write_reply(&out, &query, &(struct dns_reply){.code = query.code});
    assert_drained(&out, SLICE("ID\x81\x80\0\1\0\0\0\0\0\1" QUESTION "\0\0\x29\4\xd0\0\0\0\0\0\0"));

    query = parsed(SLICE(EDNS_HEADER QUESTION "\0\0\x29\x10\0\0\1\0\0\0\0"));
    dns_write_reply(&out, &query, &(struct dns_reply){.code = query.code});
    assert_drained(&out, SLICE("ID\x81\x80\0\1\0\0\0\0\0\1" QUESTION "\0\0\x29\4\xd0\1\0\0\0\0\0"));

    assert_int_equal(parsed(SLICE(EDNS_HEADER QUESTION "\0\0\x29\x10")).code, DNS_FORMAT_ERROR);
    assert_false(parsed(SLICE(EDNS_HEADER QUESTION "\3key\0\0\xfa")).has_edns);
}

TEST(a_question_need_not_be_a_host_name)
{
    const struct slice messages[] = {
        SLICE(HEADER "\0\0\1\0\1"),
        SLICE(HEADER "\6a.test\0\0\1\0\1"),
        SLICE(HEADER "\3a\0b\4test\0\0\1\0\1"),
        SLICE(HEADER "\3a b\0\0\1\0\1"),
        SLICE(HEADER "\003127\0010\0010\0011\0\0\1\0\1"),
        SLICE(HEADER "\3::1\0\0\1\0\1"),
    };

    for (size_t i = 0; i < COUNT_OF(messages); i++) {
        struct dns_query query = parsed(messages[i]);

        assert_null(query.error);
        assert_int_equal(query.name.length, 0);
    }
}

static struct dns_query query_with_labels(const int lengths[])
{
    struct buffer message = {0};

    buffer_append(&message, SLICE(HEADER));
    for (; *lengths; lengths++)
        buffer_printf(&message, "%cx%0*d", *lengths, *lengths - 1, 0);
    buffer_append(&message, SLICE("\0\0\1\0\1"));

    struct dns_query query = parsed(buffer_slice(&message));

    buffer_free(&message);
    return query;
}

TEST(names_and_labels_have_their_limits)
{
    assert_int_equal(query_with_labels((int[]){63, 63, 63, 61, 0}).name.length, 253);
    assert_int_equal(query_with_labels((int[]){63, 63, 63, 62, 0}).code, DNS_FORMAT_ERROR);
    assert_int_equal(query_with_labels((int[]){63, 63, 63, 61, 2, 0}).code, DNS_FORMAT_ERROR);
    assert_int_equal(query_with_labels((int[]){64, 0}).code, DNS_FORMAT_ERROR);
}

TEST(malformed_queries_get_an_error_or_silence)
{
    struct slice good = SLICE(HEADER QUESTION);
    struct dns_query query;
    struct buffer out = {0};

    for (size_t n = 0; n < good.length; n++) {
        assert_int_equal(dns_parse_query(fenced(slice_take(good, n)), &query), n >= 12);
        assert_true(n < 12 || (query.code == DNS_FORMAT_ERROR && !query.name.length));
    }
    assert_false(dns_parse_query(SLICE("ID\x81\0\0\1\0\0\0\0\0\0" QUESTION), &query));
    assert_int_equal(parsed(SLICE(HEADER "\xc0\x0c\0\1\0\1")).code, DNS_FORMAT_ERROR);
    assert_int_equal(parsed(SLICE("ID\1\0\0\2\0\0\0\0\0\0" QUESTION QUESTION)).code,
                     DNS_FORMAT_ERROR);

    query = parsed(SLICE("ID\x28\0\0\1\0\0\0\0\0\0" QUESTION)); /* UPDATE */
    dns_write_reply(&out, &query, &(struct dns_reply){.code = query.code});
    assert_drained(&out, SLICE("ID\xa8\x84\0\0\0\0\0\0\0\0"));
}

TEST(frames_are_found_however_the_stream_is_split)
{
    struct buffer stream = {0};
    struct slice message;
    size_t used;

    dns_write_frame(&stream, SLICE(HEADER QUESTION));
    size_t size = buffer_length(&stream);
    dns_write_frame(&stream, SLICE(HEADER));

    for (size_t n = 0; n <= buffer_length(&stream); n++) {
        struct slice bytes = fenced(slice_take(buffer_slice(&stream), n));

        assert_int_equal(dns_parse_frame(bytes, &message, &used),
                         n < size ? PARSE_MORE : PARSE_DONE);
        assert_true(n < size || (used == size && slice_equals(message, SLICE(HEADER QUESTION))));
    }
    assert_int_equal(dns_parse_frame(SLICE("\0\x0b"), &message, &used), PARSE_ERROR);
    assert_int_equal(dns_parse_frame(SLICE("\x04\xd1"), &message, &used), PARSE_ERROR);
    buffer_free(&stream);
}

TEST(names_types)
{
    char text[DNS_TYPE_TEXT_SIZE];

    assert_string_equal(dns_type_name(65, text), "HTTPS");
    assert_string_equal(dns_type_name(3, text), "TYPE3");
    assert_string_equal(dns_type_name(65535, text), "TYPE65535");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(answers_with_the_question_as_it_was_asked),
        cmocka_unit_test(only_type_a_of_class_in_gets_an_address),
        cmocka_unit_test(speaks_edns_version_0_and_echoes_no_option),
        cmocka_unit_test(a_question_need_not_be_a_host_name),
        cmocka_unit_test(names_and_labels_have_their_limits),
        cmocka_unit_test(malformed_queries_get_an_error_or_silence),
        cmocka_unit_test(frames_are_found_however_the_stream_is_split),
        cmocka_unit_test(names_types),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
