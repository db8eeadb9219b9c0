#include "tests/unit/bytes.h"

#include "proxy/sandbox/release_cache.h"

static struct release_query query_for(const char *name, int number)
{
    struct release_query query = {0};

    buffer_printf(&query.key, "%s %d", name, number);
    return query;
}

static void put(const char *name, int number, struct slice release)
{
    struct release_query query = query_for(name, number);
    struct releases releases = {0};

    releases_add(&releases, release, SLICE("2020-01-01"), NULL);
    release_cache_drop(release_cache_put(&query, &releases, NULL));
    release_query_free(&query);
}

static bool has(const char *name, int number, struct slice release)
{
    struct release_query query = query_for(name, number);
    const struct cached_index *index = release_cache_get(&query, release);

    release_cache_drop(index);
    release_query_free(&query);
    return index != NULL;
}

TEST(a_failure_answers_only_those_who_waited_for_it)
{
    struct release_query first = query_for("fails", 0), second = query_for("fails", 0);

    assert_null(release_cache_get(&first, SLICE("1")));
    assert_null(release_cache_get(&second, SLICE("1")));
    assert_true(first.has_claim && !second.has_claim);
    release_cache_drop(release_cache_put(&first, &(struct releases){0}, "why"));

    const struct cached_index *index = release_cache_get(&second, SLICE("1"));

    assert_string_equal(index->failure, "why");
    release_cache_drop(index);
    assert_false(has("fails", 0, SLICE("")));
    release_query_free(&first);
    release_query_free(&second);
}

TEST(the_oldest_indexes_give_way)
{
    static const char large[1 << 20];

    for (int i = 0; i < 33; i++)
        put("large", i, (struct slice){large, sizeof(large)});
    assert_false(has("large", 0, SLICE("")));
    assert_true(has("large", 32, SLICE("")));
    assert_false(has("large", 32, SLICE("unlisted")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_failure_answers_only_those_who_waited_for_it),
        cmocka_unit_test(the_oldest_indexes_give_way),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
