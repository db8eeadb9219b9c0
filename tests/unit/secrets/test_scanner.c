#include "tests/unit/secret_fixture.h"

#include "common/text.h"
#include "content/websocket_frames.h"
#include "secrets/body_scan.h"

#define OTHER_TOKEN                                                                                \
    "ghp"                                                                                          \
    "_otherotherotherotherotherother000000"

static const char patterns[] = "# A comment\r\n\n"
                               "github  github.test,*.github.test  ghp_[A-Za-z0-9]{36}\n"
                               "ticket\t-\t\\bTKT-[0-9]{4}\\b\n"
                               "either  -  alpha-[0-9]+;|beta-[0-9]+;\n"
                               "option  -  colou?r=red\n"
                               "long    -  <<<[a-z]*>>>\n";

static struct watchlist list;

static void watch(const char *text, const char *destination)
{
    struct leak_patterns *leak_patterns = must(leak_patterns_compile(slice_of(text), NULL));
    struct secrets *secrets = two_secrets();
    struct host host = host_of(destination);

    watchlist_free(&list);
    watchlist_init(&list, leak_patterns, &host, 443);
    watchlist_add(&list, secrets);
    leak_patterns_free(leak_patterns);
    secrets_free(secrets);
}

/* Feeds `body` in steps, and returns how much was let through, which must be how it starts. */
static size_t scan(struct slice body, size_t step, const char *finding)
{
    struct body_scan scan = {.scanner.list = &list};
    struct slice clear;
    size_t passed = 0;
    bool ok = true;

    for (size_t at = 0; ok && at < body.length + step; at += step) {
        ok = body_scan_feed(&scan, fenced(slice_take(slice_skip(body, at), step)),
                            at >= body.length, &clear);
        assert_slice(clear, slice_take(slice_skip(body, passed), clear.length));
        passed += clear.length;
    }
    assert_string_equal(scan.scanner.finding, finding);
    assert_true(!ok || passed == body.length);
    body_scan_free(&scan);
    return passed;
}

static void assert_stopped(const char *match, const char *finding)
{
    char *body = xasprintf("0123456789 %s and more", match);

    for (size_t step = 1; step <= strlen(body); step++)
        assert_in_range(scan(slice_of(body), step, finding), 0, 11);
    free(body);
}

static void assert_clear(const char *body)
{
    for (size_t step = 1; step <= strlen(body); step++)
        scan(slice_of(body), step, "");
}

TEST(no_byte_of_a_match_gets_through_however_it_is_cut)
{
    struct buffer text = {0};

    watch(patterns, "evil.test");
    assert_stopped(KEY, "the secret KEY");
    assert_stopped("real-key%2f0123%2b4567%3d89abcdefghij", "the secret KEY");
    assert_stopped(TOKEN, "the secret TOKEN");
    text_hex(&text, SLICE(KEY));
    assert_stopped(buffer_text(&text), "the secret KEY");
    buffer_clear(&text);
    text_base64(&text, SLICE(KEY));
    assert_stopped(buffer_text(&text), "the secret KEY");
    assert_stopped(OTHER_TOKEN, "the pattern github");
    assert_stopped("TKT-1234", "the pattern ticket");
    assert_stopped("beta-12;", "the pattern either");
    assert_stopped("color=red", "the pattern option");
    buffer_free(&text);
}

TEST(near_misses_placeholders_and_own_services_are_clear)
{
    watch(patterns, "evil.test");
    assert_clear("xTKT-1234 TKT-12345 ghp_short beta-1 " TOKEN_STAND_IN KEY_STAND_IN " real-key/0");
    watch(patterns, "api.github.test");
    assert_clear(OTHER_TOKEN);
    assert_stopped(TOKEN, "the secret TOKEN");
    watch(patterns, "x.git.test");
    assert_clear(TOKEN);
    watch("any - [a-z]{3}_[A-Za-z0-9]{20}", "evil.test");
    assert_clear(TOKEN_STAND_IN " " TOKEN_STAND_IN);
    assert_int_equal(scan(SLICE(TOKEN_STAND_IN " " OTHER_TOKEN), 100, "the pattern any"), 0);
}

TEST(an_undecided_pattern_holds_a_bounded_amount)
{
    const char *variants[] = {patterns, "long - [<]{3}[a-z]*>>>"};
    char letters[1000];
    struct slice clear;

    memset(letters, 'x', sizeof letters);
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        struct scanner scanner = {.list = &list};

        watch(variants[i], "evil.test");
        assert_true(scanner_feed(&scanner, SLICE("<<<"), false, &clear));
        for (int round = 0; round < 100; round++) {
            assert_true(
                scanner_feed(&scanner, (struct slice){letters, sizeof letters}, false, &clear));
            assert_in_range(scanner.held, 0, SCANNER_LONGEST_MATCH);
        }
        assert_in_range(scanner.window.capacity, 0, 4 * SCANNER_LONGEST_MATCH);
        scanner_free(&scanner);
    }
}

static void append_gzip(struct buffer *out, struct slice plain, int level)
{
    z_stream stream = {.next_in = (Bytef *)plain.data, .avail_in = (uInt)plain.length};

    assert_int_equal(deflateInit2(&stream, level, Z_DEFLATED, MAX_WBITS + 16, 8, 0), Z_OK);
    stream.avail_out = (uInt)deflateBound(&stream, plain.length);
    stream.next_out = (Bytef *)buffer_reserve(out, stream.avail_out);
    assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
    buffer_commit(out, stream.total_out);
    deflateEnd(&stream);
}

TEST(looks_inside_gzip)
{
    struct buffer body = {0};

    watch(patterns, "evil.test");
    append_gzip(&body, SLICE("nothing but real-key/012 here"), 9);

    size_t harmless = buffer_length(&body);

    for (size_t step = 1; step <= harmless; step++)
        scan(buffer_slice(&body), step, "");
    /* Stored, so the match begins right after the member's 10 bytes and the block's 5. */
    append_gzip(&body, SLICE(KEY), 0);
    for (size_t step = 1; step <= buffer_length(&body); step++)
        assert_in_range(scan(buffer_slice(&body), step, "the secret KEY"), 0, harmless + 15);
    buffer_clear(&body);
    append_gzip(&body, SLICE("some text, some text, " OTHER_TOKEN), 9);
    scan(buffer_slice(&body), 7, "the pattern github");
    scan(SLICE("\x1f only starts like gzip"), 3, "");
    scan(SLICE("\x1f" KEY), 1, "the secret KEY");
    buffer_free(&body);
}

TEST(inflation_is_bounded)
{
    char *zeroes = xcalloc(1, 1 << 20);
    struct buffer member = {0}, body = {0};

    watch("", "evil.test");
    append_gzip(&member, (struct slice){zeroes, 1 << 20}, 6);
    for (int i = 0; i < 32; i++)
        buffer_append(&body, buffer_slice(&member));
    scan(buffer_slice(&body), 4096, "a compressed body beyond the bounds of the scan");
    buffer_free(&member);
    buffer_free(&body);
    free(zeroes);
}

TEST(the_end_of_a_grpc_message_is_not_held)
{
    struct body_scan scan = {.scanner.list = &list, .coding = BODY_GRPC};
    struct slice clear;

    watch(patterns, "evil.test");
    assert_true(body_scan_feed(&scan, SLICE("\0\0\0\0\5re"), false, &clear));
    assert_int_equal(clear.length, 5);
    assert_true(body_scan_feed(&scan, SLICE("al-"), false, &clear));
    assert_slice(clear, SLICE("real-"));
    body_scan_free(&scan);
}

static bool scan_payload(void *scanner, struct slice payload, bool last, struct slice *clear)
{
    return scanner_feed(scanner, payload, last, clear);
}

TEST(looks_behind_a_websocket_masking_key)
{
    char wire[] = "\x81\x9f"
                  "abcd" KEY;
    struct scanner scanner = {.list = &list};
    struct frames frames = {.filter = scan_payload, .context = &scanner};
    struct slice clear;
    size_t passed = 0, at = 0;

    watch(patterns, "evil.test");
    for (size_t i = 0; i < strlen(KEY); i++)
        wire[6 + i] = (char)(wire[6 + i] ^ wire[2 + i % 4]);
    while (at < sizeof wire - 1 &&
           frames_feed(&frames, (struct slice){wire + at++, 1}, false, &clear))
        passed += clear.length;
    assert_string_equal(scanner.finding, "the secret KEY");
    assert_int_equal(passed, 6);
    frames_free(&frames);
    scanner_free(&scanner);
}

TEST(names_the_line_of_a_bad_pattern)
{
    const char *cases[][2] = {
        {"\n\nname regex", "line 3: expected NAME HOSTS REGEX"},
        {"n/a - abc", "a name has"},
        {"x a..test abc", "line 1: "},
        {"x a,b,c,d,e,f,g,h,i abc", "at most 8 hosts"},
        {"x - ab(c", "at character 5"},
        {"x - a*", "matches empty text"},
        {"x - (?<=a{33})b", "looks back"},
    };
    struct diag diag;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(leak_patterns_compile(slice_of(cases[i][0]), &diag));
        assert_contains(diag.text, cases[i][1]);
    }
}

TEST(patterns_get_their_machine_code_at_the_first_scan)
{
    struct leak_patterns *leak_patterns =
        must(leak_patterns_compile(SLICE("ticket - TKT-[0-9]+\n"), NULL));
    uint32_t has_jit = 0;
    size_t before = 1, after = 0;

    pcre2_config(PCRE2_CONFIG_JIT, &has_jit);
    pcre2_pattern_info(leak_patterns->list[0].code, PCRE2_INFO_JITSIZE, &before);
    leak_patterns_free(leak_patterns_hold(leak_patterns));
    pcre2_pattern_info(leak_patterns->list[0].code, PCRE2_INFO_JITSIZE, &after);
    assert_int_equal(before, 0);
    assert_int_equal(after > 0, has_jit);
    leak_patterns_free(leak_patterns);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_byte_of_a_match_gets_through_however_it_is_cut),
        cmocka_unit_test(near_misses_placeholders_and_own_services_are_clear),
        cmocka_unit_test(an_undecided_pattern_holds_a_bounded_amount),
        cmocka_unit_test(looks_inside_gzip),
        cmocka_unit_test(inflation_is_bounded),
        cmocka_unit_test(the_end_of_a_grpc_message_is_not_held),
        cmocka_unit_test(looks_behind_a_websocket_masking_key),
        cmocka_unit_test(names_the_line_of_a_bad_pattern),
        cmocka_unit_test(patterns_get_their_machine_code_at_the_first_scan),
    };

    int failed = cmocka_run_group_tests(tests, NULL, NULL);

    watchlist_free(&list);
    return failed;
}
