#include "tests/unit/bytes.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/control/socket.h"
#include "proxy/supervisor/config.h"

static struct state state;
static struct config config;
static struct diag diag;

static int make_state(void **unused)
{
    char path[] = "/tmp/egress-config-XXXXXX";

    (void)unused;
    return !(mkdtemp(path) && state_open(&state, path, NULL));
}

static int remove_state(void **unused)
{
    (void)unused;
    config_free(&config);
    state_remove(&state, SETTINGS_FILE, NULL);
    rmdir(state.path);
    state_close(&state);
    return 0;
}

/* `file` is JSON with single quotes, or NULL for none. */
static bool load(const char *file, char **flags)
{
    char *text = xstrdup(file ? file : "");

    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    assert_true(file ? state_write(&state, SETTINGS_FILE, slice_of(text), STATE_VOLATILE, NULL)
                     : state_remove(&state, SETTINGS_FILE, NULL));
    free(text);
    config_free(&config);
    return config_read_flags(&config, flags, &diag) && config_read_file(&config, &state, &diag);
}

#define FLAGS(...) ((char *[]){__VA_ARGS__, NULL})
#define NO_FLAGS ((char *[]){NULL})

TEST(the_defaults_need_no_file)
{
    assert_true(load(NULL, NO_FLAGS));
    assert_int_equal(config.ports[PORT_PROXY].at[0].port, 3128);
    assert_in_range(config.settings.workers, 1, 4);
    assert_int_equal(config.settings.timeouts.stall_ms, 30 * 60 * 1000);
    assert_int_equal(config.settings.limits.head_bytes, 65536);
    assert_int_equal(config.settings.synthetic.prefix, 15);
    assert_true(config.confined);
}

TEST(a_flag_replaces_the_files_value)
{
    assert_true(load("{'listen':['127.0.0.1:1','127.0.0.1:2'],'workers':7,'resolvers':'192.0.2.1',"
                     "'log':{'file':'a','queries':true},'timeouts':{'dns':'2s'},"
                     "'limits':{'head_bytes':'8KiB','h2_streams':5}}",
                     FLAGS("--listen=[::1]:3", "--log", "-")));
    assert_int_equal(config.ports[PORT_PROXY].count, 1);
    assert_int_equal(config.ports[PORT_PROXY].at[0].port, 3);
    assert_int_equal(config.settings.workers, 7);
    assert_int_equal(config.settings.resolvers[0].port, 53);
    assert_string_equal(config.log.file, "-");
    assert_true(config.settings.log_queries);
    assert_int_equal(config.settings.timeouts.dns_ms, 2000);
    assert_int_equal(config.settings.limits.head_bytes, 8192);
    assert_int_equal(config.settings.limits.h2_streams, 5);
}

TEST(the_files_paths_start_from_its_folder)
{
    assert_true(
        load("{'upstream_ca':['a.pem','/b.pem'],'listen':[]}", FLAGS("--policy-file", "p")));
    assert_memory_equal(config.settings.upstream_cas[0], state.path, strlen(state.path));
    assert_string_equal(config.settings.upstream_cas[1], "/b.pem");
    assert_string_equal(config.policy_file, "p");
    assert_int_equal(config.ports[PORT_PROXY].count, 0);
}

TEST(an_upstream_url_gives_its_parts)
{
    const struct parent_proxy *parent = &config.settings.parent;

    assert_true(load("{'upstream_resolves':true,'no_upstream_proxy':['*.corp.test']}",
                     FLAGS("--upstream-proxy", "HTTPS://me:p%40ss@Proxy.test/")));
    assert_string_equal(parent->host.text, "proxy.test");
    assert_int_equal(parent->port, 443);
    assert_string_equal(parent->authorization, "Basic bWU6cEBzcw==");
    assert_true(parent->tls && parent->resolves && parent->exception_count == 1);
    assert_true(load(NULL, FLAGS("--upstream-proxy", "[::1]:8080")));
    assert_true(parent->port == 8080 && !parent->tls && !parent->authorization);
    assert_false(load(NULL, FLAGS("--upstream-proxy", "http://me:hunter2@proxy.test:x")));
    assert_null(strstr(diag.text, "hunter2"));
}

TEST(a_fault_is_named)
{
    const struct {
        const char *file;
        char **flags;
        const char *fault;
    } cases[] = {
        {NULL, FLAGS("--lisen", "x"), "'--lisen' is not an option"},
        {NULL, FLAGS("--listen"), "--listen needs a value"},
        {NULL, FLAGS("--listen", "localhost"), "--listen: "},
        {NULL, FLAGS("--workers", "0"), "from 1 to 64"},
        {NULL, FLAGS("--user", "a", "--user", "b"), "only once"},
        {NULL, FLAGS("--state="), "empty"},
        {NULL, FLAGS("--config", "/nonexistent.json"), "/nonexistent.json: No such file"},
        {NULL, FLAGS("--upstream-proxy", "socks5://a.test"), "http:// or https://"},
        {NULL, FLAGS("--upstream-proxy", "http://a.test/proxy.pac"), "no path"},
        {NULL, FLAGS("--on-demand", "999"), "not an open descriptor"},
        {"", NO_FLAGS, "egressd.json: line 1"},
        {"{'version':2}", NO_FLAGS, "newer"},
        {"{'worker':2}", NO_FLAGS, "'worker' is an unknown key; the keys are version, listen"},
        {"{'user':['a','b']}", NO_FLAGS, "\"user\" must be a string"},
        {"{'workers':null}", NO_FLAGS, "\"workers\" must be a number"},
        {"{'workers':1.5}", NO_FLAGS, "\"workers\" must be a number"},
        {"{'synthetic':'fd00::/8'}", NO_FLAGS, "IPv4"},
        {"{'timeouts':{'dns':5}}", NO_FLAGS, "\"timeouts\": \"dns\" must be a duration"},
        {"{'timeouts':{'dns':'0'}}", NO_FLAGS, "longer than 0"},
        {"{'timeouts':{'dns':'soon'}}", NO_FLAGS, "\"dns\": "},
        {"{'timeouts':5}", NO_FLAGS, "expected an object"},
        {"{'limits':{'connections':-1}}", NO_FLAGS, "\"connections\" must be a whole number"},
        {"{'limits':{'head_bytes':'big'}}", NO_FLAGS, "\"head_bytes\": "},
        {"{'limits':{'bytes':1}}", NO_FLAGS, "'bytes' is an unknown key"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_false(load(cases[i].file, cases[i].flags));
        assert_contains(diag.text, cases[i].fault);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_defaults_need_no_file),
        cmocka_unit_test(a_flag_replaces_the_files_value),
        cmocka_unit_test(the_files_paths_start_from_its_folder),
        cmocka_unit_test(an_upstream_url_gives_its_parts),
        cmocka_unit_test(a_fault_is_named),
    };

    return cmocka_run_group_tests(tests, make_state, remove_state);
}
