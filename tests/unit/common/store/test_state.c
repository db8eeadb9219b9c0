#include "tests/unit/bytes.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/store/state.h"

static char scratch[64];
static struct state state;
static struct diag diag;

/* The working directory is a scratch folder, with the state directory at a/state. */
static int set_up(void **unused)
{
    (void)unused;
    strcpy(scratch, "/tmp/egress-state-XXXXXX");
    return !(mkdtemp(scratch) && chdir(scratch) == 0 && state_open(&state, "a/state/", &diag));
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static int tear_down(void **unused)
{
    (void)unused;
    state_close(&state);
    return chdir("/") || nftw(scratch, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

static struct stat status_of(const char *path)
{
    struct stat status;

    assert_int_equal(lstat(path, &status), 0);
    return status;
}

TEST(the_directory_is_made_private)
{
    assert_int_equal(status_of("a/state").st_mode & 0777, 0700);
    assert_int_equal(state.path[0], '/');
    state_close(&state);

    assert_int_equal(chmod("a/state", 0755), 0);
    setenv("EGRESS_STATE", "a/state", 1);
    assert_true(state_open(&state, NULL, &diag));
    assert_int_equal(status_of("a/state").st_mode & 0777, 0700);
}

TEST(a_file_is_no_state_directory)
{
    struct state other;

    close(creat("file", 0600));
    assert_false(state_open(&other, "file", &diag));
    assert_contains(diag.text, "state directory file");
}

TEST(a_file_is_replaced_in_one_step)
{
    struct buffer out = {0};
    char old[8];

    assert_true(state_write(&state, "x/y/file", SLICE("old"), STATE_DURABLE, &diag));
    int reader = state_open_file(&state, "x/y/file", O_RDONLY, &diag);
    assert_true(state_write(&state, "x/y/file", SLICE("newer"), STATE_VOLATILE, &diag));
    assert_int_equal(read(reader, old, sizeof(old)), 3);
    close(reader);

    assert_int_equal(status_of("a/state/x/y/file").st_mode & 0777, 0600);
    assert_true(state_read(&state, "x/y/file", 5, &out, &diag));
    assert_drained(&out, SLICE("newer"));
    assert_false(state_read(&state, "x/y/file", 4, &out, &diag));
    assert_int_equal(errno, EFBIG);
    assert_false(state_read(&state, "x/none", 4, &out, &diag));
    assert_int_equal(errno, ENOENT);
    assert_contains(diag.text, "a/state/x/none");
    buffer_free(&out);
}

TEST(nothing_is_written_or_removed_through_a_link)
{
    assert_int_equal(mkdir("outside", 0700), 0);
    close(creat("outside/file", 0600));
    assert_true(state_make_directory(&state, "tree/deep", &diag));
    assert_int_equal(symlink("../../../outside", "a/state/tree/folder"), 0);
    assert_int_equal(symlink("../../outside/file", "a/state/link"), 0);

    assert_true(state_exists(&state, "tree/folder/file"));
    assert_false(state_write(&state, "tree/folder/file", SLICE("x"), STATE_VOLATILE, &diag));
    assert_false(state_remove(&state, "tree/folder/file", &diag));
    assert_int_equal(state_open_file(&state, "link", O_WRONLY | O_CREAT, &diag), -1);
    assert_true(state_write(&state, "link", SLICE("x"), STATE_VOLATILE, &diag));

    assert_true(state_remove(&state, "tree", &diag));
    assert_false(state_exists(&state, "tree"));
    assert_true(state_remove(&state, "tree/deep", &diag));
    assert_int_equal(status_of("outside/file").st_size, 0);
}

TEST(files_get_the_owner_of_the_directory)
{
    uid_t owner = chown("a/state", 65534, 65534) == 0 ? 65534 : geteuid();

    state_close(&state);
    assert_true(state_open(&state, "a/state", &diag));
    assert_true(state_write(&state, "x/file", SLICE(""), STATE_VOLATILE, &diag));
    assert_int_equal(status_of("a/state/x").st_uid, owner);
    assert_int_equal(status_of("a/state/x/file").st_uid, owner);
}

TEST(a_lock_has_one_holder)
{
    int held = state_lock(&state, "lock", false, &diag);

    assert_true(held >= 0);
    assert_int_equal(state_lock(&state, "lock", false, &diag), -1);
    assert_int_equal(errno, EWOULDBLOCK);
    close(held);
    held = state_lock(&state, "lock", true, &diag);
    assert_true(held >= 0);
    close(held);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(the_directory_is_made_private, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_file_is_no_state_directory, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_file_is_replaced_in_one_step, set_up, tear_down),
        cmocka_unit_test_setup_teardown(nothing_is_written_or_removed_through_a_link, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(files_get_the_owner_of_the_directory, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_lock_has_one_holder, set_up, tear_down),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
