#include "log/run_counts.h"

#include "tests/unit/bytes.h"

static void refuse(struct run_counts *counts, enum record_event event, const char *host,
                   const char *fix)
{
    struct record record = {.event = event,
                            .host = slice_of(host),
                            .port = event == EVENT_DNS ? 0 : 443,
                            .verdict = OUTCOME_BLOCK,
                            .reason = REASON_NOT_ALLOWED,
                            .fix = slice_of(fix)};

    assert_true(run_counts_wants(&record));
    run_counts_add(counts, &record);
}

static void assert_total(const struct run_counts *counts, const char *key, const char *expected)
{
    json_t *totals = run_counts_totals(counts);
    char *text = json_dumps(json_object_get(totals, key), JSON_COMPACT);

    assert_string_equal(text, expected);
    free(text);
    json_decref(totals);
}

TEST(an_attempt_counts_once_however_many_records_it_has)
{
    struct run_counts *counts = run_counts_new(NULL);

    refuse(counts, EVENT_DNS, "looked-up.test", "");
    for (int i = 0; i < 2; i++) {
        refuse(counts, EVENT_DNS, "evil.test", "lookup\n");
        refuse(counts, EVENT_DNS, "evil.test", "lookup\n");
        refuse(counts, EVENT_CONNECT, "evil.test", "connection\n");
        refuse(counts, EVENT_REQUEST, "evil.test", "request\n");
        refuse(counts, EVENT_CLOSE, "evil.test", "connection\n");
    }
    assert_total(counts, "blocked",
                 "[{\"destination\":\"evil.test\",\"reason\":\"not_allowed\",\"count\":2,"
                 "\"detail\":\"\",\"fixes\":[\"request\\n\"]},"
                 "{\"destination\":\"looked-up.test\",\"reason\":\"not_allowed\",\"count\":1,"
                 "\"detail\":\"\"}]");
    run_counts_free(counts);
}

TEST(long_texts_fill_a_bounded_room_and_every_attempt_is_still_counted)
{
    enum { ATTEMPTS = 20000 };
    struct run_counts *counts = run_counts_new(NULL);
    char host[32], fix[700];
    json_int_t sum;

    for (int i = 0; i < ATTEMPTS; i++) {
        snprintf(host, sizeof host, "h%d.test", i / 10);
        snprintf(fix, sizeof fix, "%0690d\n", i);
        refuse(counts, EVENT_REQUEST, host, fix);
    }

    json_t *saved = run_counts_save(counts);
    struct run_counts *resumed = run_counts_new(saved);
    json_t *totals = run_counts_totals(resumed), *rows = json_object_get(totals, "blocked");

    assert_in_range(json_dumpb(saved, NULL, 0, JSON_COMPACT), 1, 2 * RUN_COUNTS_TEXT_MAX);
    sum = json_integer_value(json_object_get(json_object_get(totals, "unlisted"), "blocked"));
    for (size_t i = 0; i < json_array_size(rows); i++)
        sum += json_integer_value(json_object_get(json_array_get(rows, i), "count"));
    assert_int_equal(sum, ATTEMPTS);
    json_decref(totals);
    json_decref(saved);
    run_counts_free(resumed);
    run_counts_free(counts);
}

TEST(traffic_that_went_well_is_not_wanted)
{
    struct record record = {.event = EVENT_CLOSE, .verdict = OUTCOME_ALLOW};

    assert_false(run_counts_wants(&record));
    record.reason = REASON_ORIGIN_CLOSED;
    assert_true(run_counts_wants(&record));
    record.bytes_down = 1;
    assert_false(run_counts_wants(&record));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_attempt_counts_once_however_many_records_it_has),
        cmocka_unit_test(long_texts_fill_a_bounded_room_and_every_attempt_is_still_counted),
        cmocka_unit_test(traffic_that_went_well_is_not_wanted),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
