#include "tests/unit/policies.h"

#include <sys/mman.h>

#include "proxy/sandbox/budget.h"

enum { HOUR_MS = 3600000, THREADS = 4 };

struct box {
    struct sandbox sandbox;
    struct sandbox_runtime runtime;
};

static struct refusal refusal;

static struct policy *policy_with(const char *limits)
{
    char *text = xasprintf("{\"version\": 1, \"limits\": %s}", limits);
    struct policy *policy = must(policy_compile(slice_of(text), NULL));

    free(text);
    return policy;
}

static void box_open(struct box *box, const char *name, const struct box *parent,
                     const char *limits)
{
    int fd = memfd_create("usage", 0);

    assert_true(usage_file_prepare(fd, NULL));
    *box = (struct box){.runtime.account = must(usage_counters_open(fd, NULL))};
    box->sandbox = (struct sandbox){.name = name,
                                    .parent = parent ? &parent->sandbox : NULL,
                                    .rules.policy = policy_with(limits),
                                    .runtime = &box->runtime};
}

static void box_close(struct box *box)
{
    policy_free((struct policy *)box->sandbox.rules.policy);
    usage_counters_close(box->runtime.account);
}

static struct usage totals(const struct box *box)
{
    return tally_usage(box->runtime.account->totals.tally);
}

static void bind_to(struct meter *meter, const struct box *box, const char *name)
{
    struct host host;

    assert_true(host_parse(slice_of(name), &host, NULL));
    meter_bind(meter, &box->sandbox, &host, NULL, 443);
}

/* As a reload does it: the meter moves over while the old policy still stands. */
static void change_limits(struct box *box, const char *limits, struct meter *meter,
                          const char *host)
{
    struct policy *old = (struct policy *)box->sandbox.rules.policy;

    box->sandbox.rules.policy = policy_with(limits);
    bind_to(meter, box, host);
    policy_free(old);
}

TEST(takes_what_fits_and_explains_the_rest)
{
    struct box box;
    struct meter meter = {0};

    box_open(&box, "default", NULL, "{\"bytes\": 1000, \"upload\": 600}");
    bind_to(&meter, &box, "a.test");
    assert_false(meter_admit(&meter, 601, &refusal));
    assert_string_equal(refusal.message,
                        "the upload limit of 600B leaves 600 bytes, and 601 are needed");
    assert_string_equal(command_of(&refusal.fix), "egressctl limit --upload 1300B");
    assert_int_equal(totals(&box).requests, 0);
    assert_true(meter_admit(&meter, 600, &refusal));
    assert_int_equal(meter_take(&meter, UPLOAD, 500, &refusal), 500);
    assert_true(meter_fits(&meter, DOWNLOAD, 500, &refusal));
    assert_false(meter_fits(&meter, DOWNLOAD, UINT64_MAX, &refusal));
    assert_string_equal(command_of(&refusal.fix), "egressctl limit --bytes none");
    assert_false(meter_take_all(&meter, DOWNLOAD, 501, &refusal));
    assert_int_equal(meter_take(&meter, DOWNLOAD, 501, &refusal), 500);
    assert_int_equal(refusal.reason, REASON_BUDGET_EXHAUSTED);
    assert_string_equal(refusal.message, "the bytes limit of 1kB is used up");
    assert_false(meter_admit(&meter, 0, &refusal));
    meter_release(&meter);
    meter_release(&meter);
    box_close(&box);
}

TEST(a_child_spends_its_parents_budget)
{
    struct box parent, child;
    struct meter meter = {0};

    box_open(&parent, "team", NULL,
             "{\"scoped\": [{\"host\": \"*.a.test\", \"per\": \"day\", \"upload\": 10},"
             "{\"host\": \"x.a.test\", \"bytes\": 99}, {\"host\": \"*\", \"bytes\": 999}]}");
    box_open(&child, "job", &parent, "{\"upload\": 50}");
    bind_to(&meter, &child, "x.a.test");
    assert_int_equal(meter_take(&meter, UPLOAD, 30, &refusal), 10);
    assert_contains(refusal.message, "per day for *.a.test in the sandbox team");
    assert_string_equal(command_of(&refusal.fix),
                        "egressctl -s team limit --upload 60B --per day --host '*.a.test'");
    bind_to(&meter, &child, "b.test");
    assert_int_equal(meter_take(&meter, UPLOAD, 99, &refusal), 40);
    assert_int_equal(totals(&parent).upload, 50);
    meter_release(&meter);
    box_close(&child);
    box_close(&parent);
}

TEST(a_host_limit_covers_the_address_given_beside_a_name)
{
    struct address given = address_of("192.0.2.7");
    struct meter meter = {0};
    struct host host;
    struct box box;

    box_open(&box, "default", NULL, "{\"host\": \"192.0.2.0/24\", \"bytes\": 5}");
    assert_true(host_parse(SLICE("a.test"), &host, NULL));
    meter_bind(&meter, &box.sandbox, &host, &given, 443);
    assert_int_equal(meter_take(&meter, UPLOAD, 9, &refusal), 5);
    meter_release(&meter);
    box_close(&box);
}

TEST(open_flows_count_under_a_limit_that_comes_later)
{
    struct box box;
    struct meter first = {0}, second = {0};

    box_open(&box, "default", NULL, "{}");
    bind_to(&first, &box, "a.test");
    assert_true(meter_admit(&first, 0, &refusal));
    change_limits(&box, "{\"host\": \"a.test\", \"connections\": 1}", &first, "a.test");
    bind_to(&second, &box, "a.test");
    assert_false(meter_admit(&second, 0, &refusal));
    assert_contains(refusal.message, "is reached");
    meter_refund(&second);
    assert_int_equal(totals(&box).requests, 1);
    meter_refund(&first);
    meter_refund(&first);
    assert_int_equal(totals(&box).requests, 0);
    meter_release(&first);
    assert_true(meter_admit(&second, 0, &refusal));
    meter_release(&second);
    box_close(&box);
}

TEST(counters_of_lifted_limits_are_used_again)
{
    struct box box;
    struct meter meter = {0};

    box_open(&box, "default", NULL, "{}");
    for (int i = 0; i < 3 * USAGE_TALLIES; i++) {
        char *limits = xasprintf("{\"host\": \"a.test\", \"upload\": 1000, \"scoped\": "
                                 "[{\"host\": \"a.test:1-%d\", \"upload\": 1}]}",
                                 1000 + i);

        change_limits(&box, limits, &meter, "a.test");
        assert_int_equal(meter_take(&meter, UPLOAD, 2, &refusal), 1);
        free(limits);
    }
    change_limits(&box, "{\"host\": \"a.test\", \"upload\": 1000}", &meter, "a.test");
    assert_int_equal(meter_take(&meter, UPLOAD, 1000, &refusal), 1000 - 3 * USAGE_TALLIES);
    meter_release(&meter);
    box_close(&box);
}

TEST(time_runs_from_the_first_byte)
{
    struct box box;
    struct meter meter = {0};

    box_open(&box, "default", NULL, "{\"duration\": \"1h\"}");
    bind_to(&meter, &box, "a.test");
    assert_int_equal(meter_time_left(&meter, &refusal), HOUR_MS);
    assert_true(meter_take_all(&meter, UPLOAD, 1, &refusal));
    box.runtime.account->totals.tally->started_ms -= HOUR_MS;
    assert_int_equal(meter_time_left(&meter, &refusal), 0);
    assert_string_equal(refusal.message, "the duration limit of 1h is used up");
    assert_int_equal(meter_take(&meter, DOWNLOAD, 1, &refusal), 0);
    tally_clear(box.runtime.account->totals.tally);
    assert_int_equal(meter_time_left(&meter, &refusal), HOUR_MS);
    change_limits(&box, "{}", &meter, "a.test");
    assert_int_equal(meter_time_left(&meter, &refusal), INT64_MAX);
    meter_release(&meter);
    box_close(&box);
}

TEST(a_clock_that_is_set_back_returns_nothing)
{
    struct box box;

    box_open(&box, "default", NULL, "{}");

    struct usage_counters *account = box.runtime.account;
    struct counter *counter = &account->totals;
    const int64_t noon = (int64_t)500000 * HOUR_MS, day = (int64_t)24 * HOUR_MS;

    usage_counters_advance(account, counter, WINDOW_HOUR, noon, 0);
    counter->tally->upload = 7;
    counter->tally->started_ms = noon;
    assert_int_equal(usage_counters_advance(account, counter, WINDOW_HOUR, noon - 5000, 3000),
                     3000);
    assert_int_equal(usage_counters_advance(account, counter, WINDOW_HOUR, noon + 1000, 9000),
                     9000);
    assert_int_equal(usage_counters_advance(account, counter, WINDOW_HOUR, noon - day, 9500), 9500);
    assert_int_equal(counter->tally->upload, 7);
    /* It does not wait a day for the window that it had reached. */
    assert_int_equal(
        usage_counters_advance(account, counter, WINDOW_HOUR, noon - day + HOUR_MS, 9500 + HOUR_MS),
        0);
    assert_int_equal(counter->tally->upload, 0);
    box_close(&box);
}

TEST(a_rate_allows_a_burst_and_then_charges_for_it)
{
    struct box box;
    struct meter meter = {0};
    int64_t wait_ms = 0;

    box_open(&box, "default", NULL, "{\"rate\": \"1kB/s\"}");
    bind_to(&meter, &box, "a.test");
    assert_int_equal(meter_pace(&meter, 50, &wait_ms), 50);
    assert_in_range(meter_pace(&meter, 5000, &wait_ms), 100, 101);
    assert_true(meter_take_all(&meter, UPLOAD, 1000000, &refusal));
    assert_int_equal(meter_pace(&meter, 1, &wait_ms), 0);
    assert_int_equal(wait_ms, 1000);
    change_limits(&box, "{}", &meter, "a.test");
    assert_int_equal(meter_pace(&meter, 5000, &wait_ms), 5000);
    meter_release(&meter);
    box_close(&box);
}

struct spender {
    pthread_t thread;
    struct meter meter;
    enum direction direction;
    size_t taken;
};

static void *spend(void *argument)
{
    struct spender *spender = argument;
    struct refusal own;

    for (size_t step; (step = meter_take(&spender->meter, spender->direction, 7, &own));)
        spender->taken += step;
    return NULL;
}

TEST(threads_share_a_cap_to_the_byte)
{
    struct spender spenders[THREADS] = {0};
    struct box parent, children[2];
    size_t taken = 0;

    box_open(&parent, "team", NULL, "{\"bytes\": \"1MB\"}");
    box_open(&children[0], "one", &parent, "{\"host\": \"a.test\", \"bytes\": 100003}");
    box_open(&children[1], "two", &parent, "{}");
    for (size_t i = 0; i < THREADS; i++) {
        spenders[i].direction = i / 2 ? UPLOAD : DOWNLOAD;
        bind_to(&spenders[i].meter, &children[i % 2], "a.test");
        assert_int_equal(pthread_create(&spenders[i].thread, NULL, spend, &spenders[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(spenders[i].thread, NULL);
        meter_release(&spenders[i].meter);
        taken += spenders[i].taken;
    }
    assert_int_equal(taken, 1000000);
    assert_int_equal(limit_used(LIMIT_BYTES, totals(&parent)), 1000000);
    assert_in_range(spenders[0].taken + spenders[2].taken, 0, 100003);
    box_close(&children[0]);
    box_close(&children[1]);
    box_close(&parent);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(takes_what_fits_and_explains_the_rest),
        cmocka_unit_test(a_child_spends_its_parents_budget),
        cmocka_unit_test(a_host_limit_covers_the_address_given_beside_a_name),
        cmocka_unit_test(open_flows_count_under_a_limit_that_comes_later),
        cmocka_unit_test(counters_of_lifted_limits_are_used_again),
        cmocka_unit_test(time_runs_from_the_first_byte),
        cmocka_unit_test(a_clock_that_is_set_back_returns_nothing),
        cmocka_unit_test(a_rate_allows_a_burst_and_then_charges_for_it),
        cmocka_unit_test(threads_share_a_cap_to_the_byte),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
