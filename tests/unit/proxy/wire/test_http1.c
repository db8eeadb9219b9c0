#include "tests/unit/bytes.h"

#include "proxy/wire/http1.h"

#define GET "GET / HTTP/1.1\r\nHost: a.test\r\n"
#define POST "POST / HTTP/1.1\r\nHost: a.test\r\n"
#define OK "HTTP/1.1 200 OK\r\n"

static struct http_head head;
static struct buffer out;

static int tear_down(void **state)
{
    (void)state;
    http_head_free(&head);
    buffer_free(&out);
    return 0;
}

/* Checks that the head ends at its last byte, and not before, as it drips in. */
static struct slice measured(struct slice bytes)
{
    size_t scanned = 0;

    for (size_t n = 0; n < bytes.length; n++)
        assert_int_equal(http1_measure_head(slice_take(bytes, n), &scanned), 0);
    assert_int_equal(http1_measure_head(bytes, &scanned), bytes.length);
    http_head_free(&head);
    buffer_clear(&out);
    return fenced(bytes);
}

/* These two return what would be forwarded, or else the problem. */
static const char *request(struct slice bytes)
{
    const char *problem = http1_parse_request(measured(bytes), &head);

    if (problem)
        return problem;
    http1_write_request(&out, &head, NULL);
    return buffer_text(&out);
}

static const char *response(struct slice bytes, bool answers_head)
{
    const char *problem = http1_parse_response(measured(bytes), answers_head, &head);

    if (problem)
        return problem;
    http1_write_response(&out, &head, answers_head);
    return buffer_text(&out);
}

TEST(a_request_keeps_its_target_and_the_order_and_case_of_its_fields)
{
    struct slice bytes =
        SLICE("PATCH /@scope%2fpkg?q=/a HTTP/1.1\r\nx-MiXed: \xff\r\nhOST: a.test\r\n"
              "Empty: \r\nx-MiXed: 2\r\nContent-Length: 7\r\n\r\n");

    assert_slice(slice_of(request(bytes)), bytes);
    assert_int_equal(http_head_size(&head), bytes.length);
    assert_slice(head.authority, SLICE("a.test"));
    assert_slice(http_path(&head), SLICE("/@scope%2fpkg"));
    assert_true(head.framing == FRAMING_LENGTH && head.length == 7);
}

TEST(a_url_becomes_a_path_and_a_host)
{
    const char *cases[][2] = {
        {"GET http://a.test:81/x?y HTTP/1.2\r\nHost: a.test:81\r\n\r\n",
         "GET /x?y HTTP/1.1\r\nHost: a.test:81\r\n\r\n"},
        {"GET https://a.test?y HTTP/1.0\r\n\r\n", "GET /?y HTTP/1.1\r\nHost: a.test\r\n\r\n"},
        {"OPTIONS http://a.test HTTP/1.0\r\n\r\n", "OPTIONS * HTTP/1.1\r\nHost: a.test\r\n\r\n"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(request(slice_of(cases[i][0])), cases[i][1]);

    buffer_clear(&out);
    http1_write_request(&out, &head, &(struct http1_parent){SLICE("a.test"), SLICE("Basic eDp5")});
    assert_string_equal(buffer_text(&out), "OPTIONS http://a.test HTTP/1.1\r\nHost: a.test\r\n"
                                           "Proxy-Authorization: Basic eDp5\r\n\r\n");

    assert_null(http1_parse_request(measured(SLICE("CONNECT a.test:443 HTTP/1.1\r\n\r\n")), &head));
    assert_slice(head.authority, SLICE("a.test:443"));
}

TEST(what_concerns_one_hop_goes_no_further)
{
    assert_string_equal(
        request(SLICE(GET "Connection: close, X-Hop, Host\r\nx-hop: 1\r\nKeep-Alive: 5\r\n"
                          "Proxy-Authorization: secret\r\nTE: gzip\r\n\r\n")),
        GET "\r\n");
    assert_true(head.closes);
    assert_slice(head.proxy_authorization, SLICE("secret"));
    assert_string_equal(
        request(SLICE(POST "Connection: Content-Length\r\nContent-Length: 3\r\n\r\n")),
        POST "Content-Length: 3\r\n\r\n");
}

TEST(white_space_that_others_misread_is_not_forwarded)
{
    assert_string_equal(request(SLICE(POST "Transfer-Encoding:\tChunked\t\r\n\r\n")),
                        POST "Transfer-Encoding: chunked\r\n\r\n");
    assert_string_equal(request(SLICE(POST "Content-Length:\t3\t\r\n\r\n")),
                        POST "Content-Length: 3\r\n\r\n");
}

TEST(only_a_bare_get_may_upgrade_and_only_to_websocket)
{
    assert_string_equal(request(SLICE(GET "Upgrade: WebSocket\r\nConnection: x, upgrade\r\n\r\n")),
                        GET "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
    assert_int_equal(http_head_size(&head), buffer_length(&out));
    assert_string_equal(
        request(SLICE(GET "Upgrade: h2c\r\nConnection: Upgrade\r\nHTTP2-Settings: A\r\n\r\n")),
        GET "\r\n");
    assert_string_equal(request(SLICE(GET "Upgrade: websocket\r\n\r\n")), GET "\r\n");
    assert_string_equal(request(SLICE(POST "Upgrade: websocket\r\nConnection: upgrade\r\n\r\n")),
                        POST "\r\n");
}

TEST(a_request_with_two_readings_is_refused)
{
    const struct {
        struct slice bytes;
        const char *problem;
    } cases[] = {
        {SLICE(POST "Content-Length: 3\r\nTransfer-Encoding: chunked\r\n\r\n"), "both"},
        {SLICE(POST "Content-Length: 3\r\nContent-Length: 3\r\n\r\n"), "more than one"},
        {SLICE(POST "Content-Length: 3, 3\r\n\r\n"), "not a number"},
        {SLICE(POST "Content-Length: +3\r\n\r\n"), "not a number"},
        {SLICE(POST "Content-Length: 9223372036854775808\r\n\r\n"), "not a number"},
        {SLICE(POST "Content-Length : 3\r\n\r\n"), "holds a space"},
        {SLICE(POST "Transfer-Encoding: gzip, chunked\r\n\r\n"), "one 'chunked'"},
        {SLICE(POST "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n"),
         "one 'chunked'"},
        {SLICE("POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n"), "only HTTP/1.1"},
        {SLICE(GET "Host: b.test\r\n\r\n"), "more than one Host"},
        {SLICE("GET http://a.test/ HTTP/1.1\r\nHost: \r\n\r\n"), "Host is empty"},
        {SLICE(GET "A: b\r\n c\r\n\r\n"), "folded"},
        {SLICE(GET "A: b\rC: d\r\n\r\n"), "control character"},
        {SLICE(GET "A: \0\r\n\r\n"), "control character"},
        {SLICE(GET "A: b\nC: d\r\n\r\n"), "carriage return"},
        {SLICE(GET "\n"), "carriage return"},
        {SLICE(GET "A\r\n\r\n"), "no colon"},
        {SLICE(GET ": b\r\n\r\n"), "name"},
        {SLICE(GET "Connection: a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q\r\n\r\n"), "too many"},
        {SLICE("GET / HTTP/1.1\r\n\r\n"), "no Host"},
        {SLICE("GET  / HTTP/1.1\r\n\r\n"), "target is empty"},
        {SLICE("GET /#x HTTP/1.1\r\n\r\n"), "fragment"},
        {SLICE("GET /a b HTTP/1.1\r\n\r\n"), "does not end with"},
        {SLICE("GET http://a.test/ HTTP/1.1\r\n\r\n"), "no Host"},
        {SLICE("GET / HTTP/1.10\r\n\r\n"), "does not end with"},
        {SLICE("GET / HTTP/2.0\r\n\r\n"), "does not end with"},
        {SLICE("GET * HTTP/1.1\r\n\r\n"), "neither a path nor a URL"},
        {SLICE("GET http:///x HTTP/1.1\r\n\r\n"), "no host"},
        {SLICE("G(T / HTTP/1.1\r\n\r\n"), "method"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_contains(request(cases[i].bytes), cases[i].problem);
}

TEST(the_number_of_fields_is_bounded)
{
    struct buffer bytes = {0};

    buffer_append(&bytes, SLICE(GET));
    for (int i = 0; i < HTTP_FIELDS_MAX; i++)
        buffer_append(&bytes, SLICE("A: b\r\n"));
    buffer_append(&bytes, SLICE("\r\n"));
    assert_contains(request(buffer_slice(&bytes)), "more than 1024 fields");
    buffer_free(&bytes);
}

TEST(a_response_is_framed_by_its_status_and_then_by_its_fields)
{
    const struct {
        const char *bytes;
        bool answers_head;
        enum framing framing;
    } cases[] = {
        {OK "Content-Length: 9\r\n\r\n", false, FRAMING_LENGTH},
        {OK "Content-Length: 9\r\n\r\n", true, FRAMING_NONE},
        {OK "Content-Length: 0\r\n\r\n", false, FRAMING_NONE},
        {OK "Transfer-Encoding: chunked\r\n\r\n", false, FRAMING_MARKED},
        {OK "Connection: close\r\n\r\n", false, FRAMING_CLOSE},
        {"HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n", false, FRAMING_NONE},
        {"HTTP/1.1 204 No Content\r\n\r\n", false, FRAMING_NONE},
        {"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n", false, FRAMING_NONE},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_string_equal(response(slice_of(cases[i].bytes), cases[i].answers_head),
                            cases[i].bytes);
        assert_int_equal(head.framing, cases[i].framing);
    }
}

TEST(a_bare_line_feed_from_a_server_leaves_the_end_in_doubt)
{
    static const char *const sections[] = {"A: b\r\n\r\n", "A: b\n\r\n", "A: b\r\n\n"};

    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        char *whole = xasprintf(OK "%s", sections[i]);
        struct http_fields trailers = {0};
        bool mended = false;

        assert_null(http1_parse_trailers(slice_of(sections[i]), FROM_SERVER, &trailers, &mended));
        assert_int_equal(mended, i > 0);
        assert_contains(response(slice_of(whole), false), "A: b\r\n");
        assert_int_equal(head.mended, i > 0);
        http_fields_free(&trailers);
        free(whole);
    }
    assert_contains(response(SLICE("HTTP/1.1 200 OK\n\r\n"), false), "200 OK\r\n");
    assert_true(head.mended);
}

TEST(a_sloppy_response_is_put_right_and_an_ambiguous_one_refused)
{
    assert_string_equal(
        response(SLICE("HTTP/1.1 200\nA : b\nContent-Length: 2\nContent-Length: 2\n\n"), false),
        "HTTP/1.1 200 \r\nA: b\r\nContent-Length: 2\r\n\r\n");
    assert_contains(response(SLICE(OK "Content-Length: 2\r\nContent-Length: 3\r\n\r\n"), false),
                    "more than one");
    assert_contains(response(SLICE(OK "Content-Length: 2, 3\r\n\r\n"), false), "more than one");
    assert_string_equal(
        response(SLICE(OK "Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n"), false),
        OK "Transfer-Encoding: chunked\r\n\r\n");
    assert_true(head.mended);
    assert_contains(response(SLICE("HTTP/1.1  200 OK\r\n\r\n"), false), OK);
    assert_true(head.mended);
    assert_string_equal(response(SLICE(OK "Content-Length : 2\r\n\r\n"), false),
                        OK "Content-Length: 2\r\n\r\n");
    assert_true(head.mended);
    assert_string_equal(
        response(SLICE(OK " A: 0\r\nB: 1\r\n\t2 \n \n 3\r\nC\r\n 4\r\nD:\r\n 5\r6\r\n\r\n"), false),
        OK "B: 1 2 3\r\nD: 5 6\r\nConnection: close\r\n\r\n");
    assert_contains(response(SLICE("ICY 200 OK\r\n\r\n"), false), "does not start with");
    assert_contains(response(SLICE("HTTP/1.1 099 OK\r\n\r\n"), false), "three digits");
    assert_string_equal(response(SLICE("HTTP/1.1 200 O\rK\r\n\r\n"), false),
                        "HTTP/1.1 200 O K\r\nConnection: close\r\n\r\n");
}

TEST(a_head_from_http2_is_written_as_http1_expects)
{
    head = (struct http_head){.version = HTTP_2, .method = SLICE("POST"), .target = SLICE("/")};
    http_head_set_authority(&head, SLICE("a.test"));
    http_fields_add(&head.fields, SLICE("cookie"), SLICE("a=1"));
    http_fields_add(&head.fields, SLICE("cookie"), SLICE("b=2"));
    http1_write_request(&out, &head, NULL);
    assert_drained(&out, SLICE(POST "cookie: a=1; b=2\r\nContent-Length: 0\r\n\r\n"));
    http_head_free(&head);

    head = (struct http_head){.version = HTTP_2, .status = 404, .framing = FRAMING_MARKED};
    http_fields_add(&head.fields, SLICE("set-cookie"), SLICE("a=1"));
    http_fields_add(&head.fields, SLICE("set-cookie"), SLICE("b=2"));
    http1_write_response(&out, &head, false);
    assert_drained(&out, SLICE("HTTP/1.1 404 Not Found\r\nset-cookie: a=1\r\nset-cookie: b=2\r\n"
                               "Transfer-Encoding: chunked\r\n\r\n"));
}

TEST(knows_the_kinds_of_request)
{
    request(SLICE(POST "Content-Type: Application/GRPC+proto\r\nAuthorization: ntlm abc\r\n\r\n"));
    assert_true(http_is_grpc(&head) && http_signs_in_connection(&head));
    assert_false(http_is_idempotent(&head));
    request(SLICE(
        "PUT / HTTP/1.0\r\nContent-Type: application/grpc-web\r\nAuthorization: Basic\r\n\r\n"));
    assert_false(http_is_grpc(&head) || http_signs_in_connection(&head) || http_only_reads(&head));
    assert_true(http_is_idempotent(&head) && head.closes);
}

TEST(tells_a_request_line_from_other_protocols)
{
    assert_int_equal(http1_detect(SLICE("")), PARSE_MORE);
    assert_int_equal(http1_detect(SLICE("GET / HTTP/1.1\r")), PARSE_MORE);
    assert_int_equal(http1_detect(SLICE("GET / HTTP/1.1\r\n")), PARSE_DONE);
    assert_int_equal(http1_detect(SLICE("SSH-2.0-OpenSSH_9.2 Debian\r\n")), PARSE_ERROR);
    assert_int_equal(http1_detect(SLICE("\x16")), PARSE_ERROR);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_request_keeps_its_target_and_the_order_and_case_of_its_fields,
                                  tear_down),
        cmocka_unit_test_teardown(a_url_becomes_a_path_and_a_host, tear_down),
        cmocka_unit_test_teardown(what_concerns_one_hop_goes_no_further, tear_down),
        cmocka_unit_test_teardown(white_space_that_others_misread_is_not_forwarded, tear_down),
        cmocka_unit_test_teardown(only_a_bare_get_may_upgrade_and_only_to_websocket, tear_down),
        cmocka_unit_test_teardown(a_request_with_two_readings_is_refused, tear_down),
        cmocka_unit_test_teardown(the_number_of_fields_is_bounded, tear_down),
        cmocka_unit_test_teardown(a_response_is_framed_by_its_status_and_then_by_its_fields,
                                  tear_down),
        cmocka_unit_test_teardown(a_bare_line_feed_from_a_server_leaves_the_end_in_doubt,
                                  tear_down),
        cmocka_unit_test_teardown(a_sloppy_response_is_put_right_and_an_ambiguous_one_refused,
                                  tear_down),
        cmocka_unit_test_teardown(a_head_from_http2_is_written_as_http1_expects, tear_down),
        cmocka_unit_test_teardown(knows_the_kinds_of_request, tear_down),
        cmocka_unit_test_teardown(tells_a_request_line_from_other_protocols, tear_down),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
