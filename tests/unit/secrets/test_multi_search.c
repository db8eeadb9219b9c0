/* Compares the search, with its prefilter and without, with a comparison at every byte, on seeded
 * random strings and texts. */
#include "tests/unit/bytes.h"

#include "secrets/prefilter.h"
#include "secrets/scanner.h"

enum { VECTOR = 64, TEXT_SIZE = 3 * VECTOR, STRINGS_MAX = 24, STRING_MAX = 48 };

static unsigned short seed[3] = {1, 2, 3};

static size_t below(size_t bound)
{
    return (size_t)(erand48(seed) * (double)bound);
}

/* A small alphabet makes near misses and overlaps. */
static void fill(char *text, size_t length, size_t alphabet)
{
    for (size_t i = 0; i < length; i++)
        text[i] = (char)(below(alphabet) * 37);
}

static void plant(char *text, struct slice string)
{
    size_t at = below(TEXT_SIZE);

    memcpy(text + at, string.data, slice_take(string, TEXT_SIZE - at).length);
}

static struct slice string_at(const struct multi_search *set, size_t index)
{
    return (struct slice){set->list[index].text, set->list[index].length};
}

static void check_search(const struct multi_search *set, struct slice text)
{
    struct multi_search portable = *set;
    struct search search = {.text = text}, portable_search = search;
    const struct search_string *string;
    uint32_t found[TEXT_SIZE] = {0};

    portable.prefilter = NULL;
    while ((string = multi_search_next(set, &search))) {
        assert_ptr_equal(multi_search_next(&portable, &portable_search), string);
        assert_int_equal(portable_search.start, search.start);
        found[search.start] += 1U << (string - set->list);
    }
    assert_null(multi_search_next(&portable, &portable_search));
    for (size_t at = 0; at < text.length; at++) {
        uint32_t expected = 0;

        for (size_t i = 0; i < set->count; i++)
            if (set->list[i].text[0] == text.data[at] &&
                slice_starts_with(slice_skip(text, at), string_at(set, i)))
                expected += 1U << i;
        assert_int_equal(found[at], expected);
    }
}

static void check_overhang(const struct multi_search *set, uint64_t owners, struct slice text)
{
    size_t expected = 0;

    for (size_t i = 0; i < set->count; i++)
        for (size_t length = expected + 1; length < set->list[i].length && length <= text.length;
             length++)
            if (owners >> set->list[i].owner & 1 &&
                memcmp(text.data + text.length - length, set->list[i].text, length) == 0)
                expected = length;
    assert_int_equal(multi_search_overhang(set, owners, text), expected);
}

TEST(finds_every_occurrence_and_overhang_wherever_the_text_starts_and_ends)
{
    static const size_t shortest[] = {3, 3, 3, 4, 9, 18, 35}, alphabets[] = {2, 7, 256};

    for (size_t round = 0; round < 3 * COUNT_OF(shortest) * COUNT_OF(alphabets); round++) {
        size_t alphabet = alphabets[round % COUNT_OF(alphabets)];
        size_t least = shortest[round % COUNT_OF(shortest)], count = 1 + below(STRINGS_MAX);
        struct multi_search set = {0};
        char text[TEXT_SIZE];

        for (unsigned i = 0; i < count; i++) {
            size_t length = least + (i ? below(STRING_MAX - least) : 0);

            fill(text, length, alphabet);
            multi_search_add(&set, (struct slice){text, length}, i);
        }
        multi_search_seal(&set);
        if (set.prefilter && round % 2)
            set.prefilter->is_wide = false;
        fill(text, sizeof text, alphabet);
        for (int i = 0; i < 4; i++)
            plant(text, string_at(&set, below(count)));
        for (size_t split = 0; split <= sizeof text; split++) {
            struct slice front = fenced((struct slice){text, split});

            check_search(&set, front);
            check_overhang(&set, UINT64_MAX, front);
            check_overhang(&set, below(1U << STRINGS_MAX), front);
            check_search(&set, slice_skip(fenced((struct slice){text, sizeof text}), split));
        }
        multi_search_free(&set);
    }
}

TEST(an_empty_set_finds_nothing)
{
    struct multi_search set = {0};

    multi_search_seal(&set);
    check_search(&set, SLICE("some text"));
    check_overhang(&set, UINT64_MAX, SLICE("some text"));
}

TEST(the_packages_patterns_have_a_prefilter_where_the_processor_allows)
{
    bool expected = false;

#ifdef __x86_64__
    expected = __builtin_cpu_supports("avx2");
#endif
    assert_int_equal(leak_patterns_built_in()->openings.prefilter != NULL, expected);
}

TEST(a_prefilter_that_would_skip_little_is_left_out)
{
    struct multi_search set = {0};
    char text[SEARCH_STRING_MIN];

    for (unsigned i = 0; i < LEAK_PATTERNS_MAX; i++) {
        fill(text, sizeof text, 256);
        multi_search_add(&set, (struct slice){text, sizeof text}, i);
    }
    multi_search_seal(&set);
    assert_null(set.prefilter);
    multi_search_free(&set);
}

/* Returns how much the scan lets through before it names the token. */
static size_t scan_in_two(const struct leak_patterns *patterns, struct slice text, size_t split)
{
    struct watchlist list;
    struct scanner scanner = {.list = &list};
    struct slice clear;
    struct host host;
    size_t passed = 0;

    assert_true(host_parse(SLICE("evil.test"), &host, NULL));
    watchlist_init(&list, patterns, &host, 443);
    if (scanner_feed(&scanner, slice_take(text, split), false, &clear)) {
        passed = clear.length;
        assert_false(scanner_feed(&scanner, slice_skip(text, split), true, &clear));
    }
    assert_string_equal(scanner.finding, "the pattern npm-token");
    scanner_free(&scanner);
    watchlist_free(&list);
    return passed;
}

TEST(a_scan_stops_a_token_at_every_alignment_and_split_on_every_path)
{
    const struct leak_patterns *fast = leak_patterns_built_in();
    struct leak_patterns portable = *fast, narrow = *fast;
    struct prefilter by_32;
    struct buffer text = {0};

    portable.openings.prefilter = NULL;
    if (fast->openings.prefilter) {
        by_32 = *fast->openings.prefilter;
        by_32.is_wide = false;
        narrow.openings.prefilter = &by_32;
    }
    for (int at = 0; at <= 2 * VECTOR; at++) {
        buffer_clear(&text);
        buffer_printf(&text, "%*snpm_%036d task-1 secret ghp_short%*s", at, "", 0, VECTOR, "");
        for (size_t split = 0; split <= buffer_length(&text); split++) {
            size_t passed = scan_in_two(fast, buffer_slice(&text), split);

            assert_in_range(passed, 0, at);
            assert_int_equal(scan_in_two(&portable, buffer_slice(&text), split), passed);
            assert_int_equal(scan_in_two(&narrow, buffer_slice(&text), split), passed);
        }
    }
    buffer_free(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(finds_every_occurrence_and_overhang_wherever_the_text_starts_and_ends),
        cmocka_unit_test(an_empty_set_finds_nothing),
        cmocka_unit_test(the_packages_patterns_have_a_prefilter_where_the_processor_allows),
        cmocka_unit_test(a_prefilter_that_would_skip_little_is_left_out),
        cmocka_unit_test(a_scan_stops_a_token_at_every_alignment_and_split_on_every_path),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
