#include "proxy/sandbox/shares.h"

#include "tests/unit/bytes.h"

static const struct settings settings = {
    .workers = 2,
    .limits = {
        .connections = 100, .sandbox_connections = 70, .h2_streams = 10, .buffered_bytes = 1600}};

static size_t take_all(struct share *share, enum resource resource)
{
    size_t taken = 0;

    while (share_take(share, resource, 1))
        taken++;
    return taken;
}

TEST(each_greedy_sandbox_leaves_two_fifths_of_what_it_found)
{
    struct share_table *table = shares_new(&settings);

    assert_int_equal(take_all(shares_named(table, SLICE("a")), RESOURCE_MEMORY), 960);
    assert_int_equal(take_all(shares_named(table, SLICE("ab")), RESOURCE_MEMORY), 384);
    assert_int_equal(take_all(shares_named(table, SLICE("b")), RESOURCE_MEMORY), 153);
    assert_false(share_take(shares_named(table, SLICE("c")), RESOURCE_MEMORY, 101));
    assert_int_equal(table->pools[RESOURCE_MEMORY].shortages, 4);
    shares_free(table);
}

TEST(an_overdraft_leaves_others_a_sixteenth_until_it_is_threefold)
{
    struct share_table *table = shares_new(&settings);
    struct share *greedy = shares_named(table, SLICE("greedy"));

    share_add(greedy, RESOURCE_MEMORY, 2000);
    assert_false(share_has_room(greedy, RESOURCE_MEMORY, 0));
    assert_int_equal(take_all(shares_named(table, SLICE("a")), RESOURCE_MEMORY), 100);
    share_add(greedy, RESOURCE_MEMORY, 3000);
    assert_int_equal(take_all(shares_named(table, SLICE("b")), RESOURCE_MEMORY), 0);
    shares_free(table);
}

TEST(workers_count_connections_together_and_a_share_outlives_its_sandbox)
{
    struct share_table *tables[] = {shares_new(&settings), shares_new(&settings)};
    struct sandbox_runtime runtime = {0};
    const struct sandbox sandbox = {.id = 1, .name = "a", .runtime = &runtime};
    struct share *first = shares_of(tables[0], &sandbox), *second = shares_of(tables[1], &sandbox);
    json_t *report = json_object();
    int size, used, held;

    assert_true(share_take(first, RESOURCE_CONNECTIONS, 50));
    assert_int_equal(take_all(second, RESOURCE_CONNECTIONS), 10);
    assert_int_equal(take_all(second, RESOURCE_REQUESTS), 70);
    shares_report(tables[0], report);
    shares_report(tables[1], report);
    assert_int_equal(json_unpack(report, "{s{si si s{si}}}", "connections", "size", &size, "used",
                                 &used, "sandboxes", "a", &held),
                     0);
    assert_true(size == 100 && used == 60 && held == 60);

    shares_review(tables[0], &(struct snapshot){0});
    assert_int_equal(runtime.used[RESOURCE_CONNECTIONS], 10);
    share_return(first, RESOURCE_CONNECTIONS, 50);
    assert_int_equal(runtime.used[RESOURCE_CONNECTIONS], 10);
    shares_review(tables[0], &(struct snapshot){0});
    assert_int_equal(tables[0]->by_name.count, 0);
    json_decref(report);
    shares_free(tables[0]);
    shares_free(tables[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_greedy_sandbox_leaves_two_fifths_of_what_it_found),
        cmocka_unit_test(an_overdraft_leaves_others_a_sixteenth_until_it_is_threefold),
        cmocka_unit_test(workers_count_connections_together_and_a_share_outlives_its_sandbox),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
