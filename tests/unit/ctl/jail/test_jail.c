#include "tests/unit/bytes.h"

#include "common/alloc.h"
#include "ctl/jail/paths.h"
#include "ctl/run/credential_variables.h"

static void check_variables(const char *const *entries, size_t count, bool suspected)
{
    for (size_t i = 0; i < count; i++) {
        struct slice value = slice_of(entries[i]), name = slice_split(&value, '=');

        if (credential_suspected(name, value) != suspected)
            fail_msg("%s is %ssuspected", entries[i], suspected ? "not " : "");
    }
}

TEST(credentials_are_told_by_name_or_shape)
{
    static const char *const entries[] = {
        "OPENAI_API_KEY=x",
        "GITHUB_TOKEN=x",
        "AWS_SECRET_ACCESS_KEY=x",
        "AWS_ACCESS_KEY_ID=x",
        "PGPASSWORD=x",
        "MYSQL_PWD=x",
        "npm_config__authToken=x",
        "API_KEY2=x",
        "GH_PAT=x",
        "DATABASE_URL=postgres://me:x@db.test/app",
        "INDEXES=https://a.test/ https://:x@b.test/",
        "REMOTE=https://0123456789abcdefghij@git.test/",
        "MINE=ghp_aaaaaaaaaaaaaaaaaaaa",
        "KEY_FILE=sk-aaaaaaaaaaaaaaaaaaaa",
        "EXTRA=Authorization: Bearer x",
        "SQL=Server=db;Password=x",
    };

    check_variables(entries, COUNT_OF(entries), true);
}

TEST(settings_are_not_credentials)
{
    static const char *const entries[] = {
        "PWD=/home/me",
        "OLDPWD=/home",
        "PATH=/bin",
        "SSH_AUTH_SOCK=/tmp/agent",
        "XAUTHORITY=/home/me/.Xauthority",
        "GIT_AUTHOR_NAME=Me",
        "GIT_ASKPASS=/bin/ask",
        "GIT_CONFIG_KEY_0=user.name",
        "MAX_TOKENS=4096",
        "TOKENIZERS_PARALLELISM=on",
        "PASSWORD_STORE_DIR=/store",
        "MONKEY=x",
        "USE_TOKEN=true",
        "API_KEY=",
        "REMOTE=ssh://git@git.test:22/a@b",
        "URL=https://a.test:8443/x?to=me@b.test",
        "REGION=ASIA",
        "=x",
    };

    check_variables(entries, COUNT_OF(entries), false);
}

TEST(a_path_is_below_whole_names_only)
{
    assert_string_equal(path_below("/run/a/b", "/run"), "a/b");
    assert_string_equal(path_below("/run", "/run"), "");
    assert_string_equal(path_below("/run", "/"), "run");
    assert_string_equal(path_below("/", "/"), "");
    assert_null(path_below("/runner", "/run"));
    assert_null(path_below("/", "/run"));
    assert_null(path_below("run", "/"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(credentials_are_told_by_name_or_shape),
        cmocka_unit_test(settings_are_not_credentials),
        cmocka_unit_test(a_path_is_below_whole_names_only),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
