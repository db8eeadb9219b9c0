#include "tests/unit/bytes.h"

#include "common/units.h"

struct quantity {
    const char *text;
    int64_t value;
};

TEST(reads_sizes)
{
    const struct quantity good[] = {
        {"0", 0},
        {"4096", 4096},
        {"10k", 10000},
        {"10MB", 10000000},
        {"10m", 10000000},
        {" 10 mb\n", 10000000},
        {"1.5GiB", 1610612736},
        {".5kib", 512},
        {"0.0019kB", 1},
        {"2\xc2\xa0TB", 2000000000000},
    };
    const char *bad[] = {"",
                         "MB",
                         "-1",
                         "1.5",
                         "1.000",
                         "1,5MB",
                         "1.MB",
                         "1e6",
                         "10XB",
                         "1k1",
                         "0x10",
                         "9999PB",
                         "18446744073709551616"};
    struct diag diag;
    uint64_t bytes;

    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_true(size_parse(slice_of(good[i].text), &bytes, NULL));
        assert_int_equal(bytes, good[i].value);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_false(size_parse(slice_of(bad[i]), &bytes, &diag));
        assert_contains(diag.text, "1.5");
    }
}

TEST(shows_sizes)
{
    const struct quantity cases[] = {{"0 B", 0},       {"999 B", 999},
                                     {"1 kB", 1000},   {"999.9 kB", 999949},
                                     {"1 MB", 999950}, {"1.5 GB", 1500000000}};
    char text[SIZE_TEXT_SIZE];

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(size_format((uint64_t)cases[i].value, text), cases[i].text);
    assert_string_equal(size_format(UINT64_MAX, text), "18446.7 PB");
}

TEST(reads_durations)
{
    const struct quantity good[] = {
        {"0", 0},          {"500ms", 500},      {"10M", 600000},
        {"1.5h", 5400000}, {"1h 30m", 5400000}, {"2 weeks", 1209600000}};
    const char *bad[] = {"", "10", "1h30", "-1s", "1y", "h", "1.5ms", "99999999999999w"};
    int64_t ms;

    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_true(duration_parse(slice_of(good[i].text), &ms, NULL));
        assert_int_equal(ms, good[i].value);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(duration_parse(slice_of(bad[i]), &ms, NULL));
}

TEST(shows_durations_as_they_can_be_typed)
{
    const struct quantity cases[] = {{"0s", 0},       {"999ms", 999},     {"1.5s", 1500},
                                     {"45s", 45000},  {"1m1s", 61000},    {"1h30m", 5400000},
                                     {"1h", 3600000}, {"14d", 1209600000}};
    char text[DURATION_TEXT_SIZE];
    int64_t ms;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_string_equal(duration_format(cases[i].value, text), cases[i].text);
        assert_true(duration_parse(slice_of(text), &ms, NULL));
        assert_int_equal(ms, cases[i].value);
    }
    assert_string_equal(duration_format(-5, text), "0s");
}

TEST(reads_and_shows_times)
{
    const char *good[][2] = {
        {"2028-02-29", "2028-02-29T00:00:00.000Z"},
        {"2030-01-31 14:05", "2030-01-31T14:05:00.000Z"},
        {"2030-01-31t14:05:06.78999z", "2030-01-31T14:05:06.789Z"},
        {"2030-01-01T00:30:00+01:00", "2029-12-31T23:30:00.000Z"},
        {"2030-01-01T00:30:00-05:30", "2030-01-01T06:00:00.000Z"},
    };
    const char *bad[] = {"",           "2030-02-29",  "2030-00-01",       "2030-01-00",
                         "01/02/2030", "2030-01-31T", "2030-01-31T24:00", "2030-01-31T14:00Zx"};
    char text[TIME_TEXT_SIZE];
    int64_t ms;

    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_true(time_parse(slice_of(good[i][0]), &ms, NULL));
        assert_string_equal(time_format(ms, text), good[i][1]);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(time_parse(slice_of(bad[i]), &ms, NULL));
    assert_string_equal(time_format(1000000000123, text), "2001-09-09T01:46:40.123Z");
    assert_string_equal(time_format(INT64_MAX, text), "9999-12-31T23:59:59.999Z");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_sizes),
        cmocka_unit_test(shows_sizes),
        cmocka_unit_test(reads_durations),
        cmocka_unit_test(shows_durations_as_they_can_be_typed),
        cmocka_unit_test(reads_and_shows_times),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
