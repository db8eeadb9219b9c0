/* Each probe runs in a child of its own: unconfined, where it must work, and then in each role. */
#include "tests/unit/bytes.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proxy/confine/confine.h"

enum { REFUSED = 42 };

static char key_path[] = "/tmp/egress-key-XXXXXX";

static bool read_key(void)
{
    return open(key_path, O_RDONLY) >= 0;
}

static bool truncate_key(void)
{
    return truncate(key_path, 0) == 0;
}

static bool make_unix_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM, 0) >= 0;
}

static bool make_tcp_socket(void)
{
    return socket(AF_INET, SOCK_STREAM, 0) >= 0;
}

static bool run_program(void)
{
    return execl("/bin/true", "true", (char *)NULL) == 0;
}

static bool make_process(void)
{
    pid_t child = fork();

    return child == 0 || (child > 0 && waitpid(child, NULL, 0) == child);
}

static bool trace(void)
{
    return ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0;
}

static pid_t test_process;

static bool reach_parent(void)
{
    return kill(test_process, 0) == 0 || syscall(SYS_tgkill, test_process, test_process, 0) == 0;
}

static void *do_nothing(void *argument)
{
    return argument;
}

static bool make_thread(void)
{
    pthread_t thread;

    return pthread_create(&thread, NULL, do_nothing, NULL) == 0 && pthread_join(thread, NULL) == 0;
}

static void stay_free(enum role role)
{
    (void)role;
}

static void every_layer(enum role role)
{
    if (!confine(role, NULL))
        abort();
}

static void only_seccomp(enum role role)
{
    if (confine_calls(role) != LAYER_HOLDS)
        abort();
}

static void only_landlock(enum role role)
{
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || confine_files(role) != LAYER_HOLDS)
        abort();
}

/* A refused call must fail, and not end the process. */
static bool works(bool (*probe)(void), void (*restrain)(enum role role), enum role role)
{
    pid_t child = fork();
    int status;

    if (child == 0) {
        restrain(role);
        _exit(probe() ? 0 : REFUSED);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    assert_true(WEXITSTATUS(status) == 0 || WEXITSTATUS(status) == REFUSED);
    return WEXITSTATUS(status) == 0;
}

static void expect(bool (*probe)(void), bool supervisor, bool proxy, bool signer)
{
    assert_true(works(probe, stay_free, ROLE_SUPERVISOR));
    assert_int_equal(works(probe, every_layer, ROLE_SUPERVISOR), supervisor);
    assert_int_equal(works(probe, every_layer, ROLE_PROXY), proxy);
    assert_int_equal(works(probe, every_layer, ROLE_SIGNER), signer);
}

TEST(either_layer_alone_keeps_the_key_closed)
{
    assert_true(works(read_key, every_layer, ROLE_SUPERVISOR));
    for (enum role role = ROLE_PROXY; role <= ROLE_SIGNER; role++) {
        /* An instrumented build leaves files to Landlock. */
        assert_int_equal(works(read_key, only_seccomp, role), confine_is_instrumented());
        if (syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) > 0)
            assert_false(works(read_key, only_landlock, role));
    }
    expect(truncate_key, true, false, false);
}

TEST(only_the_proxy_has_the_network_and_no_child_the_control_socket)
{
    expect(make_tcp_socket, true, true, false);
    expect(make_unix_socket, true, false, false);
}

TEST(no_role_runs_or_traces_a_program)
{
    bool instrumented = confine_is_instrumented();

    expect(run_program, false, false, false);
    expect(trace, instrumented, instrumented, instrumented);
}

TEST(no_child_signals_or_makes_a_process)
{
    expect(reach_parent, true, false, false);
    assert_true(works(make_thread, every_layer, ROLE_PROXY));
    if (!confine_is_instrumented())
        expect(make_process, true, false, false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(either_layer_alone_keeps_the_key_closed),
        cmocka_unit_test(only_the_proxy_has_the_network_and_no_child_the_control_socket),
        cmocka_unit_test(no_role_runs_or_traces_a_program),
        cmocka_unit_test(no_child_signals_or_makes_a_process),
    };

    test_process = getpid();
    if (close(mkstemp(key_path)) != 0)
        return 1;

    int failures = cmocka_run_group_tests(tests, NULL, NULL);

    unlink(key_path);
    return failures;
}
