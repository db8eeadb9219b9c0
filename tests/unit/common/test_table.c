#include "tests/unit/bytes.h"

#include <stdio.h>

#include "common/table.h"

TEST(an_empty_table_holds_nothing)
{
    struct table table = {0};
    size_t cursor = 0;

    assert_null(table_get(&table, SLICE("a")));
    assert_null(table_remove(&table, SLICE("a")));
    assert_null(table_next(&table, &cursor));
    table_free(&table, free);
}

TEST(keys_are_bytes_and_a_new_value_brings_its_own_key)
{
    struct table table = {0};
    char *old = xstrdup("key"), *new = xstrdup("key"), *other = xstrdup("other");

    assert_null(table_put(&table, slice_of(old), old));
    assert_null(table_put(&table, SLICE("key\0"), other));
    assert_ptr_equal(table_put(&table, slice_of(new), new), old);
    free(old);
    assert_ptr_equal(table_get(&table, SLICE("key")), new);
    assert_null(table_get(&table, SLICE("")));
    assert_int_equal(table.count, 2);
    table_free(&table, free);
    assert_int_equal(table.count, 0);
}

TEST(agrees_with_an_array_through_many_changes)
{
    enum { KEYS = 380 }; /* close to the load at which it grows, so that probes run long */
    static char keys[KEYS][24];
    bool present[KEYS] = {false};
    struct table table = {0};
    unsigned seed = 1;
    size_t count = 0, cursor = 0;

    for (int i = 0; i < KEYS; i++)
        snprintf(keys[i], sizeof(keys[i]), "%0*d", 1 + i % 20, i);
    for (int step = 0; step < 50000; step++) {
        int i = rand_r(&seed) % KEYS;
        struct slice key = slice_of(keys[i]);
        void *expected = present[i] ? keys[i] : NULL;

        assert_ptr_equal(table_get(&table, key), expected);
        count -= present[i];
        present[i] = rand_r(&seed) % 4;
        count += present[i];
        assert_ptr_equal(present[i] ? table_put(&table, key, keys[i]) : table_remove(&table, key),
                         expected);
        assert_int_equal(table.count, count);
    }
    while (table_next(&table, &cursor))
        count--;
    assert_int_equal(count, 0);
    table_free(&table, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_table_holds_nothing),
        cmocka_unit_test(keys_are_bytes_and_a_new_value_brings_its_own_key),
        cmocka_unit_test(agrees_with_an_array_through_many_changes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
