#include "tests/unit/bytes.h"

#include <fcntl.h>
#include <ftw.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/store/file.h"
#include "ctl/jail/namespaces.h"
#include "ctl/workspace/folder_index.h"
#include "ctl/workspace/folder_watch.h"

enum { ROUNDS = 400, DEPTH_MAX = 4, TICK_US = 32000 };
enum { ONE_ROOT, WITH_A_GAP, BOTH_ROOTS }; /* a scope; any higher one is as the last */

static char root[] = "/dev/shm/folder-index-XXXXXX";
static const char *to_cover; /* the next visit mounts something here */

static bool wants(const char *name)
{
    return strcmp(name, "hook") == 0;
}

static bool visit(void *found, const char *folder, struct slice entries)
{
    bool is_folder;

    if (to_cover)
        assert_int_equal(mount("tmpfs", to_cover, "tmpfs", 0, NULL), 0);
    to_cover = NULL;
    for (const char *name; (name = folder_entry_read(&entries, &is_folder));)
        if (wants(name)) {
            paths_take(found, xstrdup(folder));
            return true;
        }
    return false;
}

static struct paths find_hooks(struct folder_index *index, long scope)
{
    struct paths found = {0}, roots = {0}, skipped = {0}, unreadable = {0};

    paths_take(&roots, path_join(root, "0"));
    if (scope != ONE_ROOT)
        paths_take(&roots, path_join(root, "1"));
    if (scope == WITH_A_GAP)
        paths_take(&skipped, path_join(root, "0/1"));
    folder_index_walk(
        index, &(struct folder_walk){&roots, &skipped, wants, "v", visit, &found, &unreadable});
    assert_int_equal(unreadable.count, 0);
    paths_free(&roots);
    paths_free(&skipped);
    return found;
}

static char *random_path(const char *last)
{
    struct buffer path = {0};

    buffer_append(&path, slice_of(root));
    for (long depth = random() % DEPTH_MAX; depth >= 0; depth--)
        buffer_printf(&path, "/%ld", random() % 2);
    buffer_printf(&path, "%s", last);
    buffer_text(&path);
    return path.data;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static void remove_tree(const char *path)
{
    nftw(path, remove_entry, DEPTH_MAX, FTW_DEPTH | FTW_PHYS);
}

/* Many of these fail, for want of a folder. */
static void change_something(void)
{
    char *one = random_path(""), *other = random_path("");
    char *file = random_path(random() % 2 ? "/hook" : "/file"), *hook = random_path("/hook");
    long choice = random() % 24;

    if (choice < 12)
        mkdir(one, 0700);
    else if (choice < 18)
        file_close(open(file, O_CREAT | O_CLOEXEC, 0600));
    else if (choice < 20)
        unlink(file);
    else if (choice == 20)
        rename(file, hook);
    else if (choice == 21)
        renameat2(AT_FDCWD, one, AT_FDCWD, other, random() % 2 ? RENAME_EXCHANGE : 0);
    else
        remove_tree(one);
    free(one);
    free(other);
    free(file);
    free(hook);
}

/* Every third walk or so goes without the watch, as a second run's does. */
static void compare_with_fresh_walks(int watch)
{
    struct folder_index kept = {0};
    size_t hooks = 0;

    srandom(1);
    for (int round = 0; round < ROUNDS; round++) {
        struct folder_index fresh = {.watch = -1};
        long scope = random() % 8;

        for (long changes = random() % 2 ? random() % 20 : 0; changes; changes--)
            change_something();
        if (random() % 8 == 0)
            usleep(TICK_US); /* until then a folder's time of change is not believed */
        kept.watch = random() % 3 ? watch : -1;

        struct paths found = find_hooks(&kept, scope), expected = find_hooks(&fresh, scope);

        require(found.count == expected.count, "round %d found %zu of %zu", round, found.count,
                expected.count);
        for (size_t i = 0; i < expected.count; i++)
            require(paths_have(&found, expected.at[i]), "round %d missed %s", round,
                    expected.at[i]);
        hooks += found.count;
        paths_free(&found);
        paths_free(&expected);
        buffer_free(&fresh.new_text);
    }
    assert_true(hooks > ROUNDS);
    buffer_free(&kept.new_text);
}

TEST(a_kept_index_finds_what_a_fresh_one_does)
{
    compare_with_fresh_walks(-1);
}

static int open_watch(void)
{
    int watch = folder_watch_open();

    if (watch < 0) {
        print_message("this system gives no fanotify group\n");
        skip();
    }
    return watch;
}

TEST(so_does_a_watched_one)
{
    int watch = open_watch();

    compare_with_fresh_walks(watch);
    close(watch);
}

static size_t count_hooks(struct folder_index *index, long scope)
{
    usleep(TICK_US);

    struct paths found = find_hooks(index, scope);
    size_t count = found.count;

    paths_free(&found);
    return count;
}

/* Leaves the empty folders 0/0 and 1/0, and works from above them. */
static struct folder_index start_afresh(void)
{
    static const char *const folders[] = {"0", "0/0", "1", "1/0"};

    assert_int_equal(chdir(root), 0);
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        remove_tree(folders[i]);
        assert_int_equal(mkdir(folders[i], 0700), 0);
    }
    return (struct folder_index){.watch = open_watch()};
}

static void finish(struct folder_index *index)
{
    close(index->watch);
    buffer_free(&index->new_text);
}

static void plant(const char *path)
{
    assert_int_equal(mknod(path, S_IFREG | 0600, 0), 0);
}

TEST(a_root_that_a_walk_without_the_watch_left_out_is_searched_again)
{
    struct folder_index index = start_afresh();
    int watch = index.watch;

    plant("1/0/hook");
    assert_int_equal(count_hooks(&index, BOTH_ROOTS), 1);
    index.watch = -1;
    assert_int_equal(count_hooks(&index, ONE_ROOT), 0);
    index.watch = watch;
    assert_int_equal(count_hooks(&index, BOTH_ROOTS), 1);
    finish(&index);
}

/* A file system that is mounted again has lost its marks. */
TEST(a_walk_that_marks_only_some_roots_again_does_not_make_the_rest_trusted)
{
    struct folder_index index = start_afresh();

    assert_int_equal(count_hooks(&index, ONE_ROOT), 0);
    folder_watch_clear(index.watch);
    remove_tree("1");
    assert_int_equal(count_hooks(&index, BOTH_ROOTS), 0);
    plant("0/0/hook");
    assert_int_equal(count_hooks(&index, ONE_ROOT), 1);
    finish(&index);
}

TEST(a_folder_that_a_mount_covered_during_a_walk_is_searched_later)
{
    uid_t uid = getuid();
    gid_t gid = getgid();

    if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0 || !namespaces_map_self(uid, gid)) {
        print_message("this system gives no user namespace\n");
        skip();
    }

    struct folder_index index = start_afresh();

    plant("0/0/hook");
    to_cover = "0/0";
    assert_int_equal(count_hooks(&index, ONE_ROOT), 0);
    assert_int_equal(umount("0/0"), 0);
    assert_int_equal(count_hooks(&index, ONE_ROOT), 1);
    finish(&index);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_kept_index_finds_what_a_fresh_one_does),
        cmocka_unit_test(so_does_a_watched_one),
        cmocka_unit_test(a_root_that_a_walk_without_the_watch_left_out_is_searched_again),
        cmocka_unit_test(a_walk_that_marks_only_some_roots_again_does_not_make_the_rest_trusted),
        cmocka_unit_test(a_folder_that_a_mount_covered_during_a_walk_is_searched_later),
    };
    int failures = mkdtemp(root) ? cmocka_run_group_tests(tests, NULL, NULL) : 1;

    remove_tree(root);
    return failures;
}
