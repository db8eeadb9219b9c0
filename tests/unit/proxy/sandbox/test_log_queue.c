/* A worker's audit and the supervisor's logger, joined on one loop. */
#include "proxy/sandbox/log_queue.h"

#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "ctl/log/reader.h"
#include "proxy/sandbox/shares.h"
#include "proxy/supervisor/log/logger.h"
#include "tests/unit/bytes.h"

struct rig {
    char folder[32];
    struct state state;
    struct log_settings log;
    struct settings settings;
    struct loop *loop;
    struct logger *logger;
    struct share_table *shares;
    struct log_queue *log_queue;
    struct rlimit file_size;
    struct log_queue_wait wait;
    bool answered, written;
};

static const struct record allowed = {.verdict = OUTCOME_ALLOW, .host = {"a.test", 6}};

static void answer(struct log_queue_wait *wait, bool written)
{
    struct rig *rig = CONTAINER_OF(wait, struct rig, wait);

    rig->answered = true;
    rig->written = written;
}

static int set_up(void **state)
{
    struct rig *rig = xmalloc(sizeof(*rig));
    int pair[2];

    *rig = (struct rig){.folder = "/tmp/audit-XXXXXX", .loop = loop_new(), .wait.done = answer};
    assert_true(state_open(&rig->state, mkdtemp(rig->folder), NULL));
    assert_true(log_settings_parse(NULL, &rig->log, NULL));
    rig->logger = logger_open(rig->loop, &rig->state, &rig->log, &rig->settings, -1, NULL);
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
    logger_attach(rig->logger, pair[0], NULL);
    rig->shares = shares_new(&(struct settings){.workers = 1});
    rig->log_queue = log_queue_new(rig->loop, pair[1], rig->shares);
    getrlimit(RLIMIT_FSIZE, &rig->file_size);
    *state = rig;
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static int tear_down(void **state)
{
    struct rig *rig = *state;

    if (rig->log_queue)
        log_queue_free(rig->log_queue);
    logger_close(rig->logger);
    loop_free(rig->loop);
    shares_free(rig->shares);
    state_close(&rig->state);
    nftw(rig->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(rig);
    return 0;
}

static bool await(struct rig *rig, uint64_t ticket)
{
    rig->answered = false;
    log_queue_await(rig->log_queue, ticket, &rig->wait);
    assert_false(rig->answered);
    while (!rig->answered)
        loop_turn(rig->loop, true);
    return rig->written;
}

/* The occurrences that the log tells of in records of this kind. */
static uint64_t logged(struct rig *rig, const char *kind)
{
    struct reader *reader = reader_open(&rig->state, NULL);
    struct log_entry entry;
    uint64_t count = 0;

    while (reader_next(reader, &entry))
        if (slice_equals(entry.record.kind, slice_of(kind)))
            count += record_weight(&entry.record);
    assert_true(reader_close(reader, NULL));
    return count;
}

static struct record bulky(void)
{
    static char path[RECORD_PATH_MAX];
    struct record record = allowed;

    record.path = (struct slice){memset(path, 'p', sizeof(path)), sizeof(path)};
    return record;
}

static void a_ticket_is_written_only_once_its_record_is(void **state)
{
    struct rig *rig = *state;
    struct log_queue_wait cancelled = {0};

    log_queue_emit(rig->log_queue, &allowed);

    uint64_t first = log_queue_emit_ahead(rig->log_queue, &allowed);
    uint64_t second = log_queue_emit_ahead(rig->log_queue, &allowed);

    log_queue_await(rig->log_queue, second, &cancelled);
    log_queue_cancel(rig->log_queue, &cancelled);
    assert_false(log_queue_is_written(rig->log_queue, first));
    assert_true(await(rig, first));
    assert_int_equal(logged(rig, ""), 3);
    assert_true(log_queue_is_written(rig->log_queue, second));
    assert_true(await(rig, second));

    log_queue_emit(rig->log_queue, &allowed);
    while (logged(rig, "") < 4)
        loop_turn(rig->loop, true);
}

static void a_worker_that_ends_with_a_receipt_unread_loses_nothing(void **state)
{
    struct rig *rig = *state;

    log_queue_emit_ahead(rig->log_queue, &allowed);
    log_queue_flush(rig->log_queue);
    logger_drain(rig->logger);
    log_queue_emit(rig->log_queue, &allowed);
    log_queue_free(rig->log_queue);
    rig->log_queue = NULL;
    logger_drain(rig->logger);
    assert_int_equal(logged(rig, ""), 2);
}

static void a_full_share_holds_back_its_sandbox_alone_and_loses_nothing(void **state)
{
    struct rig *rig = *state;
    struct share *loud = shares_named(rig->shares, SLICE("loud"));
    struct record sent = bulky(), denied = bulky();

    sent.sandbox = denied.sandbox = SLICE("loud");
    denied.verdict = OUTCOME_BLOCK;
    for (int i = 0; i < 1500; i++)
        log_queue_emit(rig->log_queue, &sent);
    for (int i = 0; i < 700; i++)
        log_queue_emit(rig->log_queue, &denied);
    assert_false(log_queue_has_room(rig->log_queue, loud));
    assert_true(log_queue_has_room(rig->log_queue, shares_named(rig->shares, SLICE("quiet"))));

    log_queue_await_room(rig->log_queue, loud, &rig->wait);
    while (!rig->answered)
        loop_turn(rig->loop, true);
    assert_true(rig->written && share_has_room(loud, RESOURCE_LOG_QUEUE, 0));
    assert_true(await(rig, log_queue_emit_ahead(rig->log_queue, &allowed)));
    logger_drain(rig->logger);
    assert_int_equal(logged(rig, ""), 1501);
    assert_int_equal(logged(rig, "merged"), 700);
    assert_int_equal(logged(rig, "gap"), 0);
}

/* Sends more than the supervisor can queue while its file cannot grow. Returns the last ticket. */
static uint64_t overflow_the_queue(struct rig *rig, int count)
{
    struct record record = bulky();
    uint64_t ticket = 0;

    setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, rig->file_size.rlim_max});
    for (int i = 0; i < count; i++) {
        ticket = log_queue_emit_ahead(rig->log_queue, &record);
        await(rig, ticket);
        loop_turn(rig->loop, false);
    }
    logger_drain(rig->logger);
    setrlimit(RLIMIT_FSIZE, &rig->file_size);
    assert_contains(logger_trouble(rig->logger), "File too large");
    return ticket;
}

static void a_lost_record_is_never_acknowledged(void **state)
{
    struct rig *rig = *state;
    uint64_t lost = overflow_the_queue(rig, 1200);

    assert_false(rig->written || log_queue_is_available(rig->log_queue));
    while (!log_queue_is_available(rig->log_queue))
        loop_turn(rig->loop, true);
    assert_true(await(rig, log_queue_emit_ahead(rig->log_queue, &allowed)));
    assert_false(log_queue_is_written(rig->log_queue, lost));
    assert_int_equal(logged(rig, "") + logged(rig, "gap"), 1201);
    assert_int_equal(logged(rig, "log_available"), 1);
}

static void with_gaps_allowed_traffic_goes_on_and_they_are_counted(void **state)
{
    struct rig *rig = *state;

    rig->log.allow_gaps = true;
    overflow_the_queue(rig, 1200);
    assert_true(rig->written && log_queue_is_available(rig->log_queue));
    while (logger_trouble(rig->logger))
        loop_turn(rig->loop, true);
    assert_true(logged(rig, "gap") > 0);
    assert_int_equal(logged(rig, "") + logged(rig, "gap"), 1200);
}

static void a_worker_that_forges_a_change_is_cut_off(void **state)
{
    struct rig *rig = *state;

    log_queue_emit(rig->log_queue,
                   &(struct record){.event = EVENT_CHANGE, .kind = SLICE("forged")});
    assert_false(await(rig, log_queue_emit_ahead(rig->log_queue, &allowed)));
    assert_false(log_queue_is_available(rig->log_queue));
    assert_int_equal(logged(rig, "forged"), 0);
    assert_int_equal(logged(rig, "bad_batch"), 1);
}

#define RIGGED(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIGGED(a_ticket_is_written_only_once_its_record_is),
        RIGGED(a_worker_that_ends_with_a_receipt_unread_loses_nothing),
        RIGGED(a_full_share_holds_back_its_sandbox_alone_and_loses_nothing),
        RIGGED(a_lost_record_is_never_acknowledged),
        RIGGED(with_gaps_allowed_traffic_goes_on_and_they_are_counted),
        RIGGED(a_worker_that_forges_a_change_is_cut_off),
    };

    (void)signal(SIGXFSZ, SIG_IGN);
    alarm(120);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
