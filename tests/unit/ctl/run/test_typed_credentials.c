#include "ctl/run/typed_credentials.h"

#include "tests/unit/bytes.h"

/* The arguments have | between them. */
static const char *masked(const char *command)
{
    static struct buffer result;
    struct typed_credentials state = {0};

    buffer_clear(&result);
    for (struct slice rest = slice_of(command); rest.length;) {
        struct slice argument = slice_split(&rest, '|');
        size_t length = typed_credentials_find(&state, argument);

        buffer_printf(&result, "%.*s%s%s", (int)length, argument.data,
                      length < argument.length ? "***" : "", rest.length ? "|" : "");
    }
    return buffer_text(&result);
}

TEST(a_typed_credential_is_hidden)
{
    static const char *const cases[][2] = {
        {"curl|-u|me:pw|a.test", "curl|-u|***|a.test"},
        {"curl|-u|Jo Doe:pw|a.test", "curl|-u|***|a.test"},
        {"curl|-sSu|key:|-U|me:pw", "curl|-sSu|***|-U|***"},
        {"curl|-ume:pw|--user=me:pw|--proxy-user|me:pw", "curl|-u***|--user=***|--proxy-user|***"},
        {"curl|-H|X-Api-Key: pw|-H|PRIVATE-TOKEN:pw",
         "curl|-H|X-Api-Key: ***|-H|PRIVATE-TOKEN:***"},
        {"curl|-d|user=me&password=pw|-b|id=pw", "curl|-d|user=me&password=***|-b|***"},
        {"curl|--json|{\"a\": 1, \"apiKey\": \"pw\"}", "curl|--json|{\"a\": 1, \"apiKey\": ***"},
        {"x|--password|two words|--token=pw|next", "x|--password|***|--token=***|next"},
        {"x|--password|--pw|-storepass|pw", "x|--password|***|-storepass|***"},
        {"x|--client-secret|-pw|-token|pw", "x|--client-secret|***|-token|***"},
        {"x|--auth|-u|me:pw", "x|--auth|***|***"},
        {"env|PGPASSWORD=pw|SECRET_KEY_BASE=pw|psql",
         "env|PGPASSWORD=***|SECRET_KEY_BASE=***|psql"},
        {"mvn|-Dsonar.token=pw|-Dpassword=pw", "mvn|-Dsonar.token=***|-Dpassword=***"},
        {"x|UID=sa;PWD=pw", "x|UID=sa;PWD=***"},
        {"curl|https://a.test/login|-b|session=pw", "curl|https://a.test/login|-b|***"},
        {"x|Server=a;Pwd=pw;Db=b|-passin|pass:pw", "x|Server=a;Pwd=***|-passin|pass:***"},
        {"npm|config|set|//a.test/:_authToken|pw", "npm|config|set|//a.test/:_authToken|***"},
        {"aws|configure|set|aws_secret_access_key|pw",
         "aws|configure|set|aws_secret_access_key|***"},
        {"/usr/bin/mysql|-uroot|-ppw:x|db", "/usr/bin/mysql|-uroot|-p***|db"},
        {"docker|login|-u|me|-p|pw|a.test", "docker|login|-u|me|-p|***|a.test"},
        {"redis-cli|-p|6379|-a|pw", "redis-cli|-p|6379|-a|***"},
        {"sh|-c|cd a && curl -u 'Jo Doe:two words' a.test|next", "sh|-c|cd a && curl -u ***|next"},
        {"sh|-c|sshpass -p \\\n  ' pw' ssh a.test", "sh|-c|sshpass -p \\\n  ***"},
        {"sh|-c|export TOKEN=\"pw\"; make", "sh|-c|export TOKEN=***"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(masked(cases[i][0]), cases[i][1]);
}

TEST(ordinary_commands_stay)
{
    static const char *const commands[] = {
        "python3|-u|main.py|a:b",
        "git|push|-u|origin|HEAD:main",
        "claude|-p|fix the parser|--max-tokens|5",
        "sh|-c|mkdir -p a && sort -u b; pip install -U requests",
        "docker|login|--password-stdin|a.test:5000",
        "x|--token-file|a|--auth=false|KEY_PATH=b|--user|me|TOKEN=",
        "x|-u|https://a.test:8443/|https://***@a.test/p?***",
        "gh|auth|status||-|--|'|:|=",
    };

    for (size_t i = 0; i < COUNT_OF(commands); i++)
        assert_string_equal(masked(commands[i]), commands[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_typed_credential_is_hidden),
        cmocka_unit_test(ordinary_commands_stay),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
