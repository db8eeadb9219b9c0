#include "tests/unit/bytes.h"

#include <openssl/ssl.h>

#include "proxy/wire/client_hello.h"

#define SNI_A                                                                                      \
    "\0\0\0\x0b\0\x09\0\0\x06"                                                                     \
    "a.test"
#define SNI_B                                                                                      \
    "\0\0\0\x0b\0\x09\0\0\x06"                                                                     \
    "b.test"
#define ALPN_H2 "\0\x10\0\x05\0\x03\x02h2"

static void put_number(struct buffer *out, size_t number, unsigned width)
{
    while (width--)
        buffer_append_byte(out, (char)(number >> 8 * width));
}

static void put_records(struct buffer *out, struct slice message, size_t record_size)
{
    for (; message.length; message = slice_skip(message, record_size)) {
        buffer_append(out, SLICE("\x16\x03\x01"));
        put_number(out, slice_take(message, record_size).length, 2);
        buffer_append(out, slice_take(message, record_size));
    }
}

/* A hello whose body ends in `tail`, where the extensions and their length belong. */
static struct buffer hello_ending_in(struct slice tail, size_t record_size)
{
    struct slice start = SLICE("\x03\x03"
                               "thirty-two bytes, not so random."
                               "\0\0\x02\x13\x01\x01\0");
    struct buffer message = {0}, records = {0};

    buffer_append_byte(&message, 1);
    put_number(&message, start.length + tail.length, 3);
    buffer_append(&message, start);
    buffer_append(&message, tail);
    put_records(&records, buffer_slice(&message), record_size);
    buffer_free(&message);
    return records;
}

static struct buffer hello_with(struct slice extensions, size_t record_size)
{
    struct buffer tail = {0};

    put_number(&tail, extensions.length, 2);
    buffer_append(&tail, extensions);

    struct buffer records = hello_ending_in(buffer_slice(&tail), record_size);

    buffer_free(&tail);
    return records;
}

/* Parses the bytes as they would drip in, and frees them: once there is a result, it must stand. */
static struct hello drip(struct buffer bytes, enum parse expected)
{
    struct slice all = buffer_slice(&bytes);
    struct hello whole, part;
    bool decided = false;

    assert_int_equal(hello_parse(fenced(all), &whole), expected);
    for (size_t length = 0; length < all.length; length += 1 + length / 1024) {
        enum parse result = hello_parse(fenced(slice_take(all, length)), &part);

        decided |= result != PARSE_MORE;
        if (decided) {
            assert_int_equal(result, expected);
            assert_ptr_equal(part.error, whole.error);
            assert_string_equal(part.name.text, whole.name.text);
        }
    }
    buffer_free(&bytes);
    return whole;
}

static struct buffer copy_of(struct slice bytes)
{
    struct buffer copy = {0};

    buffer_append(&copy, bytes);
    return copy;
}

TEST(reads_the_hello_of_openssl)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL *ssl = SSL_new(context);
    char *bytes;

    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_tlsext_host_name(ssl, "API.Example.Test.");
    SSL_set_alpn_protos(ssl, (const unsigned char *)"\x02h2\x08http/1.1", 12);
    SSL_connect(ssl);

    size_t length = (size_t)BIO_get_mem_data(SSL_get_wbio(ssl), &bytes);
    struct hello hello = drip(copy_of((struct slice){bytes, length}), PARSE_DONE);

    assert_string_equal(hello.name.text, "api.example.test");
    assert_true(hello.offers_h2 && hello.offers_http1);
    SSL_free(ssl);
    SSL_CTX_free(context);
}

TEST(joins_records_of_any_size)
{
    for (size_t size = 1; size < 80; size++) {
        struct hello hello = drip(hello_with(SLICE(ALPN_H2 SNI_A), size), PARSE_DONE);

        assert_string_equal(hello.name.text, "a.test");
        assert_true(hello.offers_h2);
        assert_false(hello.offers_http1);
    }
}

TEST(a_name_and_extensions_are_optional)
{
    assert_int_equal(drip(hello_with(SLICE(ALPN_H2), 999), PARSE_DONE).name.length, 0);
    assert_int_equal(drip(hello_with(SLICE(""), 999), PARSE_DONE).name.length, 0);
    assert_int_equal(drip(hello_ending_in(SLICE(""), 999), PARSE_DONE).name.length, 0);
}

TEST(later_records_are_left_alone)
{
    struct buffer bytes = hello_with(SLICE(SNI_A), 999);

    buffer_append(&bytes, SLICE("\x14\x03\x03\0\x01\x01\x17\x03\x03\0\x05"
                                "early"));
    assert_string_equal(drip(bytes, PARSE_DONE).name.text, "a.test");
}

TEST(refuses_ambiguous_and_malformed_extensions)
{
    const struct {
        struct slice extensions;
        const char *error;
    } cases[] = {
        {SLICE(SNI_A SNI_B), "more than one server name"},
        {SLICE(SNI_A ALPN_H2 SNI_A), "more than one server name"},
        {SLICE("\0\0\0\x0a\0\x08\0\0\x01p\0\0\x01q"), "more than one server name"},
        {SLICE("\0\0\0\x06\0\x04\x01\0\x01p"), "server name extension is malformed"},
        {SLICE("\0\0\0\x07\0\x04\0\0\x01pq"), "server name extension is malformed"},
        {SLICE("\0\0\0\x02\0\0"), "server name extension is malformed"},
        {SLICE("\0\0\0\0"), "server name extension is malformed"},
        {SLICE("\0\0\0\x05\0\x03\0\0\0"), "not a valid host"},
        {SLICE("\0\0\0\x08\0\x06\0\0\x03p\0q"), "not a valid host"},
        {SLICE("\0\0\0\x08\0\x06\0\0\x03\xef\xbd\x81"), "not a valid host"}, /* a full-width a */
        {SLICE("\0\x10\0\x02\0\0"), "ALPN"},
        {SLICE("\0\x10\0\x05\0\x03\x03h2"), "ALPN"},
        {SLICE(SNI_A "\0\x15\0\x09short"), "past the end"},
        {SLICE(SNI_A "\0"), "past the end"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct hello hello = drip(hello_with(cases[i].extensions, 16), PARSE_ERROR);

        assert_contains(hello.error, cases[i].error);
        assert_int_equal(hello.name.length, 0);
    }
    assert_contains(drip(hello_ending_in(SLICE("\0\0" SNI_B), 999), PARSE_ERROR).error, "add up");
}

TEST(refuses_bad_records)
{
    const struct {
        struct slice bytes;
        const char *error;
    } cases[] = {
        {SLICE("GET / HTTP/1.1\r\n"), "not a TLS handshake record"},
        {SLICE("\x16\x03\x01\0\x01\x01\x17\x03\x03"), "not a TLS handshake record"},
        {SLICE("\x16\x03\x01\0\0"), "empty"},
        {SLICE("\x16\x03\x01\x40\x01"), "larger than 16 KiB"},
        {SLICE("\x16\x03\x01\0\x01\x02"), "not a ClientHello"},
        {SLICE("\x16\x03\x01\0\x04\x01\x01\0\0"), "larger than 32 KiB"},
        {SLICE("\x16\x03\x01\0\x05\x01\0\0\0\x01"), "shares a record"},
        {SLICE("\x16\x03\x01\0\x04\x01\0\0\0"), "add up"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_contains(drip(copy_of(cases[i].bytes), PARSE_ERROR).error, cases[i].error);
}

static struct buffer padded_hello(size_t padding, size_t record_size)
{
    struct buffer extensions = copy_of(SLICE("\0\x15"));

    put_number(&extensions, padding, 2);
    memset(buffer_reserve(&extensions, padding), 0, padding);
    buffer_commit(&extensions, padding);
    buffer_append(&extensions, SLICE(SNI_A));

    struct buffer records = hello_with(buffer_slice(&extensions), record_size);

    buffer_free(&extensions);
    return records;
}

TEST(never_waits_for_more_than_the_limit)
{
    struct buffer largest = padded_hello(HELLO_MAX - 76, 16384);
    struct hello hello;

    assert_int_equal(buffer_length(&largest), HELLO_MAX);
    assert_string_equal(drip(largest, PARSE_DONE).name.text, "a.test");
    assert_contains(drip(padded_hello(HELLO_MAX - 75, 16384), PARSE_ERROR).error, "32 KiB");

    for (size_t size = 1; size < 12; size++) {
        struct buffer bytes = padded_hello(30000, size);

        assert_int_equal(hello_parse(slice_take(buffer_slice(&bytes), HELLO_MAX), &hello),
                         PARSE_ERROR);
        buffer_free(&bytes);
    }
}

TEST(detects_tls_in_three_bytes)
{
    assert_int_equal(hello_detect(SLICE("")), PARSE_MORE);
    assert_int_equal(hello_detect(SLICE("\x16")), PARSE_MORE);
    assert_int_equal(hello_detect(SLICE("\x16\x03")), PARSE_MORE);
    assert_int_equal(hello_detect(SLICE("\x16\x03\x01")), PARSE_DONE);
    assert_int_equal(hello_detect(SLICE("S")), PARSE_ERROR);
    assert_int_equal(hello_detect(SLICE("\x16\x02")), PARSE_ERROR);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_the_hello_of_openssl),
        cmocka_unit_test(joins_records_of_any_size),
        cmocka_unit_test(a_name_and_extensions_are_optional),
        cmocka_unit_test(later_records_are_left_alone),
        cmocka_unit_test(refuses_ambiguous_and_malformed_extensions),
        cmocka_unit_test(refuses_bad_records),
        cmocka_unit_test(never_waits_for_more_than_the_limit),
        cmocka_unit_test(detects_tls_in_three_bytes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
