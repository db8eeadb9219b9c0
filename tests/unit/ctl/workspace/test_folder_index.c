#include "tests/unit/bytes.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/store/file.h"
#include "ctl/workspace/folder_index.h"
#include "ctl/workspace/folder_watch.h"

enum { ROUNDS = 400, DEPTH_MAX = 4, TICK_US = 21000 };

static char root[] = "/dev/shm/folder-index-XXXXXX";

static bool wants(const char *name)
{
    return strcmp(name, "hook") == 0;
}

static bool visit(void *found, const char *folder, struct slice entries)
{
    bool is_folder;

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
    if (scope != 0)
        paths_take(&roots, path_join(root, "1"));
    if (scope == 1)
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

TEST(so_does_a_watched_one)
{
    int watch = folder_watch_open();

    if (watch < 0) {
        print_message("this system gives no fanotify group\n");
        skip();
    }
    compare_with_fresh_walks(watch);
    close(watch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_kept_index_finds_what_a_fresh_one_does),
        cmocka_unit_test(so_does_a_watched_one),
    };
    int failures = mkdtemp(root) ? cmocka_run_group_tests(tests, NULL, NULL) : 1;

    remove_tree(root);
    return failures;
}
