#include "proxy/io/loop.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "tests/unit/bytes.h"

enum { SLOW_TASKS = 10 };

static unsigned runs;

static void count_run(struct task *task)
{
    (void)task;
    runs++;
}

static struct loop *loop_with_slow(struct task tasks[SLOW_TASKS])
{
    struct loop *loop = loop_new();

    runs = 0;
    for (size_t i = 0; i < SLOW_TASKS; i++) {
        tasks[i] = (struct task){.run = count_run};
        loop_defer_slow(loop, &tasks[i]);
    }
    return loop;
}

static void handle_48_events(evutil_socket_t fd, short what, void *loop)
{
    (void)fd;
    (void)what;
    for (int i = 0; i < 48; i++)
        loop_yield(loop);
}

TEST(a_quiet_turn_does_one_slow_task_and_does_not_wait)
{
    struct task tasks[SLOW_TASKS];
    struct loop *loop = loop_with_slow(tasks);

    loop_cancel(loop, &tasks[1]);
    loop_turn(loop, true);
    loop_turn(loop, true);
    assert_int_equal(runs, 2);
    assert_false(tasks[2].queued);
    assert_true(tasks[3].queued);
    loop_free(loop);
}

TEST(a_busy_turn_does_its_share_of_slow_tasks)
{
    struct task tasks[SLOW_TASKS];
    struct loop *loop = loop_with_slow(tasks);
    int ready = eventfd(1, 0);

    event_base_once(loop_base(loop), ready, EV_READ, handle_48_events, loop, NULL);
    loop_turn(loop, true);
    assert_int_equal(runs, 4);
    loop_free(loop);
    close(ready);
}

TEST(a_neighbour_waits_for_one_task_of_a_flood_wherever_its_rounds_stand)
{
    static const uint32_t starts[] = {0, 1000, INT32_MAX, UINT32_MAX - 3};

    for (size_t i = 0; i < sizeof(starts) / sizeof(*starts); i++) {
        struct loop *loop = loop_new();
        struct task flood[SLOW_TASKS], own = {.run = count_run};
        uint32_t flood_round = starts[i], own_round = 0;

        for (size_t j = 0; j < SLOW_TASKS; j++) {
            flood[j] = (struct task){.run = count_run};
            loop_defer_slow_fairly(loop, &flood[j], &flood_round);
        }
        /* Nor does a neighbour that always has work starve the flood. */
        for (size_t j = 0; j < SLOW_TASKS - 1; j++) {
            loop_defer_slow_fairly(loop, &own, &own_round);
            loop_turn(loop, true);
            loop_turn(loop, true);
            assert_false(own.queued || flood[j].queued);
            assert_true(flood[j + 1].queued);
        }
        loop_free(loop);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_quiet_turn_does_one_slow_task_and_does_not_wait),
        cmocka_unit_test(a_busy_turn_does_its_share_of_slow_tasks),
        cmocka_unit_test(a_neighbour_waits_for_one_task_of_a_flood_wherever_its_rounds_stand),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
