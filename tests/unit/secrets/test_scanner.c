#include "tests/unit/secret_fixture.h"

#include "common/text.h"
#include "secrets/scanner.h"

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
    struct scanner scanner = {.list = &list};
    struct slice clear;
    size_t passed = 0;
    bool ok = true;

    for (size_t at = 0; ok && at < body.length + step; at += step) {
        ok = scanner_feed(&scanner, fenced(slice_take(slice_skip(body, at), step)),
                          at >= body.length, &clear);
        assert_slice(clear, slice_take(slice_skip(body, passed), clear.length));
        passed += clear.length;
    }
    assert_string_equal(scanner.finding, finding);
    assert_true(!ok || passed == body.length);
    scanner_free(&scanner);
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

/* PCRE2 asks for a stack whenever it runs machine code, and never when it interprets. */
static pcre2_jit_stack *count_run(void *runs)
{
    ++*(size_t *)runs;
    return NULL;
}

TEST(a_scan_runs_machine_code_within_a_stream_and_at_its_end)
{
    uint32_t has_jit = 0;
    struct slice clear;

    pcre2_config(PCRE2_CONFIG_JIT, &has_jit);
    for (int variant = 0; variant < 4; variant++) {
        struct scanner scanner = {.list = &list};
        size_t runs = 0;

        watch(variant / 2 ? "ticket - TKT-[0-9]{4}" : "ticket - [T]KT-[0-9]{4}", "evil.test");
        assert_true(scanner_feed(&scanner, SLICE("TKT-none "), false, &clear));
        pcre2_jit_stack_assign(scanner.limits, count_run, &runs);
        assert_false(scanner_feed(&scanner, SLICE("TKT-1234"), variant % 2, &clear));
        assert_int_equal(runs, has_jit);
        scanner_free(&scanner);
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
        cmocka_unit_test(names_the_line_of_a_bad_pattern),
        cmocka_unit_test(a_scan_runs_machine_code_within_a_stream_and_at_its_end),
        cmocka_unit_test(patterns_get_their_machine_code_at_the_first_scan),
    };

    int failed = cmocka_run_group_tests(tests, NULL, NULL);

    watchlist_free(&list);
    return failed;
}
