#include "tests/unit/bytes.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "proxy/sandbox/synthetic_addresses.h"

static int file = -1;
static struct diag diag;

static struct synthetic_addresses *reopen(const char *range_text)
{
    struct cidr range;

    assert_true(cidr_parse(slice_of(range_text), &range, NULL));
    return synthetic_addresses_open(dup(file), &range, &diag);
}

static struct synthetic_addresses *open_new(const char *range_text)
{
    if (file >= 0)
        close(file);
    file = memfd_create("names", 0);
    return reopen(range_text);
}

static off_t file_size(void)
{
    return lseek(file, 0, SEEK_END);
}

/* The address as text, or "full". */
static const char *assign(struct synthetic_addresses *names, const char *name)
{
    static _Thread_local char text[ADDRESS_TEXT_SIZE];
    struct address address;
    struct host host;

    host_parse(slice_of(name), &host, NULL);
    return synthetic_addresses_assign(names, &host, &address) ? address_format(&address, text)
                                                              : "full";
}

/* The name, or "none". */
static const char *find(struct synthetic_addresses *names, const char *text)
{
    static struct host host;
    struct address address = address_of(text);

    return synthetic_addresses_find(names, &address, &host) ? host.text : "none";
}

static const char *sinkhole(struct synthetic_addresses *names)
{
    static char text[ADDRESS_TEXT_SIZE];
    struct address address = synthetic_addresses_sinkhole(names);

    return address_format(&address, text);
}

TEST(each_name_has_one_address_of_its_own)
{
    struct synthetic_addresses *names = open_new("198.18.0.0/15");

    assert_true(file_size() < 32);
    assert_string_equal(sinkhole(names), "198.18.0.1");
    assert_string_equal(assign(names, "a.test"), "198.18.0.2");
    assert_string_equal(assign(names, "b.test"), "198.18.0.3");
    assert_string_equal(assign(names, "a.test"), "198.18.0.2");
    assert_string_equal(find(names, "198.18.0.3"), "b.test");
    assert_string_equal(find(names, "198.18.0.1"), "none");
    assert_string_equal(find(names, "198.18.0.4"), "none");
    assert_string_equal(find(names, "c612:3::"), "none");
    assert_string_equal(find(NULL, "198.18.0.3"), "none");
    synthetic_addresses_close(names);
}

TEST(an_address_is_in_the_file_once_it_is_given)
{
    struct synthetic_addresses *crashed = open_new("198.18.0.0/15");

    assign(crashed, "a.test");

    struct synthetic_addresses *names = reopen("198.18.0.0/15");

    assert_string_equal(sinkhole(names), "198.18.0.1");
    assert_string_equal(assign(names, "b.test"), "198.18.0.3");
    assert_string_equal(find(names, "198.18.0.2"), "a.test");
    synthetic_addresses_close(names);
    synthetic_addresses_close(crashed);
}

TEST(a_full_range_reuses_nothing)
{
    struct synthetic_addresses *names = open_new("198.18.0.0/30");

    assert_string_equal(assign(names, "a.test"), "198.18.0.2");
    assert_string_equal(assign(names, "b.test"), "full");
    assert_string_equal(assign(names, "a.test"), "198.18.0.2");
    synthetic_addresses_close(names);
}

TEST(a_new_range_leaves_old_addresses_their_meaning)
{
    struct synthetic_addresses *names = open_new("198.18.0.8/29");

    assert_string_equal(assign(names, "a.test"), "198.18.0.10");
    synthetic_addresses_close(names);

    names = reopen("100.100.0.0/24");
    assert_string_equal(sinkhole(names), "100.100.0.1");
    assert_string_equal(assign(names, "a.test"), "100.100.0.2");
    assert_string_equal(find(names, "198.18.0.10"), "a.test");
    synthetic_addresses_close(names);

    names = reopen("198.18.0.0/28");
    assert_string_equal(sinkhole(names), "198.18.0.9");
    assert_string_equal(assign(names, "a.test"), "198.18.0.10");
    for (char name[] = "b.test"; name[0] < 'j'; name[0]++)
        assign(names, name);
    assert_string_equal(assign(names, "j.test"), "198.18.0.11");
    synthetic_addresses_close(names);

    assert_null(reopen("198.18.0.0/30"));
    assert_contains(diag.text, "sinkhole address for the synthetic range 198.18.0.0/30");
    assert_null(reopen("fd00::/8"));
    assert_contains(diag.text, "must be IPv4");
}

static size_t fill(struct synthetic_addresses *names, int padding)
{
    char name[HOST_MAX + 1];

    for (size_t count = 0;; count++) {
        snprintf(name, sizeof(name), "%0*zu.%0*d.test", padding, count, padding, 0);

        const char *address = assign(names, name), *last = strrchr(address, '.');

        if (!last)
            return count;
        assert_true(strcmp(last, ".0") != 0 && strcmp(last, ".255") != 0);
    }
}

TEST(the_table_and_the_file_are_bounded)
{
    struct synthetic_addresses *names = open_new("198.18.0.0/15");

    assert_int_equal(fill(names, 1), NAMES_MAX);
    synthetic_addresses_close(names);

    names = open_new("198.18.0.0/15");
    assert_in_range(fill(names, 60), 30000, NAMES_MAX - 1);
    assert_in_range(file_size(), NAMES_FILE_MAX - 8192, NAMES_FILE_MAX);
    synthetic_addresses_close(names);

    names = reopen("100.100.0.0/24");
    assert_string_equal(sinkhole(names), "100.100.0.1");
    synthetic_addresses_close(names);
}

TEST(a_full_disk_gives_no_address_until_there_is_room)
{
    struct synthetic_addresses *names = open_new("198.18.0.0/15");
    off_t size = file_size();
    struct rlimit before;

    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){(rlim_t)size + 20, before.rlim_max});
    const char *address = assign(names, "a-name-that-is-written-in-part.test");
    setrlimit(RLIMIT_FSIZE, &before);

    assert_string_equal(address, "full");
    assert_int_equal(file_size(), size);
    assert_string_equal(assign(names, "b.test"), "198.18.0.2");
    synthetic_addresses_close(names);
}

TEST(what_a_crash_leaves_at_the_end_is_dropped)
{
    for (off_t change = -10; change < 10; change++) {
        struct synthetic_addresses *names = open_new("198.18.0.0/15");

        assign(names, "a.test");
        assign(names, "b.test");
        synthetic_addresses_close(names);
        assert_int_equal(ftruncate(file, file_size() + change), 0);

        names = reopen("198.18.0.0/15");
        assert_string_equal(find(names, "198.18.0.2"), "a.test");
        assert_string_equal(assign(names, "c.test"), change < 0 ? "198.18.0.3" : "198.18.0.4");
        synthetic_addresses_close(names);
    }
}

TEST(a_damaged_or_newer_file_is_refused_and_kept)
{
    const struct {
        off_t offset;
        const char *byte, *error;
    } cases[] = {
        {0, "X", "damaged at byte 0"},
        {13, "\2", "has version 2"},
        {22, "\1", "damaged at byte 19"}, /* the address of the sinkhole again */
        {24, "\n", "damaged at byte 19"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct synthetic_addresses *names = open_new("198.18.0.0/15");

        assign(names, "a.test");
        synthetic_addresses_close(names);
        assert_int_equal(pwrite(file, cases[i].byte, 1, cases[i].offset), 1);
        assert_null(reopen("198.18.0.0/15"));
        assert_contains(diag.text, cases[i].error);
        assert_int_equal(file_size(), 30);
    }
}

static void *assign_many(void *names)
{
    char name[32];

    for (int i = 0; i < 200; i++) {
        snprintf(name, sizeof(name), "n%d.test", i);
        assign(names, name);
    }
    return NULL;
}

TEST(workers_agree)
{
    struct synthetic_addresses *names = open_new("198.18.0.0/15");
    pthread_t threads[4];

    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_create(&threads[i], NULL, assign_many, names);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    assert_string_equal(find(names, "198.18.0.201"), "n199.test");
    assert_string_equal(assign(names, "next.test"), "198.18.0.202");
    synthetic_addresses_close(names);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_name_has_one_address_of_its_own),
        cmocka_unit_test(an_address_is_in_the_file_once_it_is_given),
        cmocka_unit_test(a_full_range_reuses_nothing),
        cmocka_unit_test(a_new_range_leaves_old_addresses_their_meaning),
        cmocka_unit_test(the_table_and_the_file_are_bounded),
        cmocka_unit_test(a_full_disk_gives_no_address_until_there_is_room),
        cmocka_unit_test(what_a_crash_leaves_at_the_end_is_dropped),
        cmocka_unit_test(a_damaged_or_newer_file_is_refused_and_kept),
        cmocka_unit_test(workers_agree),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
