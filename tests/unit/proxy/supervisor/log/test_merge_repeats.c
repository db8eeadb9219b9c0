#include "proxy/supervisor/log/merge_repeats.h"

#include <stdio.h>

#include "tests/unit/bytes.h"

struct totals {
    uint64_t records, weight, unnamed;
};

static void add_up(void *context, const struct record *record)
{
    struct totals *totals = context;

    totals->records++;
    totals->weight += record_weight(record);
    totals->unnamed += record->host.length ? 0 : record_weight(record);
}

static struct record denial(const char *sandbox, const char *host)
{
    return (struct record){.event = EVENT_REQUEST,
                           .sandbox = slice_of(sandbox),
                           .host = slice_of(host),
                           .verdict = OUTCOME_BLOCK,
                           .reason = REASON_NOT_ALLOWED};
}

TEST(only_the_flooding_sandbox_and_only_its_denials_are_merged)
{
    struct totals totals = {0};
    struct merge_repeats *flood = merge_repeats_new(add_up, &totals);
    struct record loud = denial("loud", "a.test"), quiet = denial("quiet", "a.test");
    struct record allowed = loud, cut = loud, lookup = loud;

    allowed.verdict = lookup.verdict = OUTCOME_ALLOW;
    lookup.event = EVENT_DNS;
    cut.bytes_up = allowed.bytes_down = 1;
    for (int i = 0; i < FLOOD_ALLOWANCE; i++)
        assert_false(merge_repeats_absorb(flood, &loud, false, 0));
    for (int i = 0; i < 1000; i++)
        assert_true(merge_repeats_absorb(flood, &loud, false, 0));
    assert_false(merge_repeats_absorb(flood, &quiet, false, 0));
    assert_false(merge_repeats_absorb(flood, &allowed, false, 0));
    assert_false(merge_repeats_absorb(flood, &cut, false, 0));
    for (int i = 0; i < FLOOD_ALLOWANCE; i++)
        assert_false(merge_repeats_absorb(flood, &lookup, false, 0));
    assert_true(merge_repeats_absorb(flood, &lookup, false, 0));

    assert_false(merge_repeats_release(flood, 1000, false));
    assert_int_equal(totals.records, 2);
    assert_int_equal(totals.weight, 1001);
    assert_true(merge_repeats_absorb(flood, &loud, false, 2000));
    assert_false(merge_repeats_absorb(flood, &loud, false, 200000));
    merge_repeats_free(flood);
}

TEST(an_hour_of_ever_new_names_makes_a_record_a_second_and_loses_no_count)
{
    struct totals totals = {0};
    struct merge_repeats *flood = merge_repeats_new(add_up, &totals);
    const int seconds = 3600, rate = 40;
    char host[32];

    for (int i = 0; i < seconds * rate; i++) {
        int64_t now_ms = (int64_t)i * 1000 / rate;

        (void)snprintf(host, sizeof(host), "n%d.test", i);

        struct record record = denial("loud", host);

        if (!merge_repeats_absorb(flood, &record, false, now_ms))
            add_up(&totals, &record);
        if (i % rate == 0)
            merge_repeats_release(flood, now_ms, false);
    }
    assert_false(merge_repeats_release(flood, (int64_t)seconds * 1000, true));
    assert_int_equal(totals.weight, seconds * rate);
    assert_true(totals.unnamed > 0);
    assert_in_range(totals.records, FLOOD_ALLOWANCE, FLOOD_ALLOWANCE + seconds + 600);
    merge_repeats_free(flood);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_flooding_sandbox_and_only_its_denials_are_merged),
        cmocka_unit_test(an_hour_of_ever_new_names_makes_a_record_a_second_and_loses_no_count),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
