#include "common/fix.h"
#include "tests/unit/policies.h"

static void check_flags(const struct fix *fix, const char *expected)
{
    struct buffer flags = {0};

    assert_string_equal(fix_format_run_flags(fix, "job", &flags) ? buffer_text(&flags) : "none",
                        expected);
    buffer_free(&flags);
}

TEST(a_command_quotes_its_arguments_and_names_its_sandbox)
{
    struct fix fix;

    FIX_SET(&fix, "job", "allow-host", "a.test");
    FIX_ADD(&fix, "--path", "/$(x) 'y");
    assert_string_equal(command_of(&fix),
                        "egressctl -s job allow-host a.test --path '/$(x) '\\''y'");
    FIX_SET(&fix, "job", "scan", "log");
    fix_move(&fix, "default");
    assert_string_equal(command_of(&fix), "egressctl scan log");
    fix_move(&fix, "team");
    assert_string_equal(command_of(&fix), "egressctl -s team scan log");
}

TEST(fixes_for_the_runs_own_sandbox_become_flags)
{
    struct fix fix = {0};

    check_flags(&fix, "none");
    FIX_SET(&fix, "job", "allow-tcp", "[2001:db8::1]:22", "--private");
    check_flags(&fix, "--allow-tcp '[2001:db8::1]:22' --private");
    FIX_SET(&fix, "job", "limit", "--upload", "2MB");
    check_flags(&fix, "--max-upload 2MB");
    FIX_SET(&fix, "job", "remove", "1a2b");
    check_flags(&fix, "none");
    FIX_SET(&fix, "job2", "allow-host", "a.test");
    check_flags(&fix, "none");
}

TEST(what_cannot_be_kept_whole_is_no_fix)
{
    char long_path[sizeof(struct fix)] = {0};
    const char *paths[] = {memset(long_path, '/', sizeof(long_path) - 1), "/a\n--private", ""};
    struct fix fix;

    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        FIX_SET(&fix, "job", "allow-host", "a.test", "--path", paths[i]);
        FIX_ADD(&fix, "--for", "1h");
        fix_move(&fix, "team");
        assert_string_equal(command_of(&fix), "");
    }
    assert_false(fix_unpack(&fix, SLICE("allow-host\n\033[2J\n")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_command_quotes_its_arguments_and_names_its_sandbox),
        cmocka_unit_test(fixes_for_the_runs_own_sandbox_become_flags),
        cmocka_unit_test(what_cannot_be_kept_whole_is_no_fix),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
