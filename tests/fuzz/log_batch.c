/* A batch from a worker, which the supervisor must not trust: whatever it unpacks becomes exactly
 * one line that readers accept, and never one that only the supervisor may write. Each input
 * is also tried as the other things that the log is made from: a jail's answer about a program, a
 * worker's chunks of captures, and a sandbox's history of rules. */
#include "tests/fuzz/fuzz.h"

#include <glob.h>
#include <unistd.h>

#include "common/control/program_query.h"
#include "log/batch_layout.h"
#include "log/capture.h"
#include "log/chain.h"
#include "log/line_parser.h"
#include "log/rule_history.h"
#include "proxy/supervisor/log/ancestor_cache.h"
#include "proxy/supervisor/log/capture_store.h"

#define DATAGRAM_END '|'

static struct state state;
static struct loop *loop;

static void tear_down(void)
{
    state_remove(&state, "sandboxes", NULL);
    state_remove(&state, CAPTURES_FOLDER, NULL);
    /* So nothing was written anywhere else. */
    REQUIRE(rmdir(state.path) == 0);
}

static void set_up(void)
{
    char folder[] = "/tmp/egress-fuzz-XXXXXX";

    REQUIRE(mkdtemp(folder) && state_open(&state, folder, NULL));
    loop = must(loop_new());
    atexit(tear_down);
}

static void check_line(struct log_chain *chain, const struct record *record)
{
    struct log_parser parser = {0};
    struct log_entry entry;
    struct buffer out = {0};

    log_chain_extend(chain, record, &out);

    struct slice line = slice_take(buffer_slice(&out), buffer_length(&out) - 1);

    REQUIRE(is_printable(line) && line.length < RECORD_LINE_MAX);
    REQUIRE(log_line_parse(&parser, line, &entry) == LOG_LINE_OK);
    REQUIRE(entry.seq == chain->seq && entry.record.event == record->event);
    REQUIRE(entry.record.verdict == record->verdict && entry.record.reason == record->reason);
    log_parser_free(&parser);
    buffer_free(&out);
}

static void check_packing(const struct record *record)
{
    struct buffer packed = {0}, before = {0}, after = {0};
    struct record again;

    log_batch_pack(record, &packed);

    struct slice bytes = buffer_slice(&packed);

    REQUIRE(bytes.length <= LOG_PACKED_MAX);
    REQUIRE(log_batch_unpack(&bytes, &again) && bytes.length == 0);
    record_format(record, &before);
    record_format(&again, &after);
    REQUIRE(buffers_equal(&before, &after));
    buffer_free(&packed);
    buffer_free(&before);
    buffer_free(&after);
}

/* Converting from this release's own layout changes nothing. */
static void check_conversion(struct slice input)
{
    struct buffer converted = {0};
    struct slice rest = input;
    struct record record;
    bool converts = log_batch_convert(log_batch_layout(), &rest, &converted);

    if (log_batch_unpack(&input, &record))
        REQUIRE(converts && rest.length == input.length &&
                log_batch_unpack((struct slice[]){buffer_slice(&converted)}, &record));
    buffer_free(&converted);
}

static void check_record(void *chain, const struct record *record)
{
    struct record timed = *record;

    timed.time_ms = 1900000000000;
    check_line(chain, &timed);
}

static void check_program(struct log_chain *chain, struct slice input)
{
    struct program_query answer = {0};
    struct record record = {.event = EVENT_REQUEST};

    input = slice_take(input, sizeof(answer));
    if (input.length)
        memcpy(&answer, input.data, input.length);
    if (!program_answer_split(&answer, input.length, &record.program, &record.cwd))
        return;
    REQUIRE(slice_starts_with(slice_skip(input, PROGRAM_QUERY_SIZE), record.program));
    REQUIRE(
        slice_equals(slice_skip(input, PROGRAM_QUERY_SIZE + record.program.length), record.cwd));
    record.pid = answer.pid;
    record.client = answer.peer;
    check_record(chain, &record);
    check_packing(&record);
}

static size_t store_record(void *chain, const struct record *record)
{
    check_record(chain, record);
    return 0;
}

/* Only whole captures are left, each under a sandbox's name and a hash, and within the bound. */
static void check_capture_files(uint64_t bound)
{
    char *pattern = xasprintf("%s/" CAPTURES_FOLDER "/*/*", state.path);
    size_t prefix = strlen(pattern) - strlen("*/*");
    struct buffer contents = {0};
    struct log_hash hash;
    glob_t found = {0};

    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char *name = found.gl_pathv[i] + prefix, *slash = strchr(name, '/');

        REQUIRE(state_read(&state, name - sizeof(CAPTURES_FOLDER), bound, &contents, NULL));
        *slash = '\0';
        REQUIRE(sandbox_name_check(name, NULL) && log_hash_parse(slice_of(slash + 1), &hash));
    }
    REQUIRE(buffer_length(&contents) <= bound);
    buffer_free(&contents);
    globfree(&found);
    free(pattern);
}

static void check_captures(struct log_chain *chain, struct slice input)
{
    const struct log_settings settings = {.capture_bytes = 64};
    struct ancestor_cache ancestors = {.state = &state};
    struct capture_store *store =
        capture_store_new(loop, &settings, &ancestors, store_record, chain);
    int ends[2];

    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
    capture_store_resume(store);
    capture_store_attach(store, ends[0]);
    for (bool open = true; open && input.length; capture_store_drain(store)) {
        struct slice datagram = slice_split(&input, DATAGRAM_END);

        open = send(ends[1], datagram.data, datagram.length, MSG_NOSIGNAL) >= 0;
    }
    close(ends[1]);
    capture_store_free(store);
    ancestor_cache_free(&ancestors);
    check_capture_files(settings.capture_bytes);
    REQUIRE(state_remove(&state, CAPTURES_FOLDER, NULL));
}

/* Whatever the file holds, one update brings it up to date. */
static void check_history(struct log_chain *chain, struct slice input)
{
    struct slice policy = SLICE("{\"version\":1,\"default\":\"deny\","
                                "\"rules\":[{\"action\":\"allow\",\"host\":\"a.test\"}]}");
    const struct record change = {.event = EVENT_CHANGE, .detail = SLICE(RULES_FOUND)};
    char path[SANDBOX_PATH_SIZE];

    REQUIRE(state_write(&state, sandbox_path(DEFAULT_SANDBOX, "history.jsonl", path), input,
                        STATE_VOLATILE, NULL));
    json_decref(rule_history_load(&state, DEFAULT_SANDBOX));
    rule_history_update(&state, DEFAULT_SANDBOX, policy, &change, check_record, chain);
    REQUIRE(rule_history_is_current(&state, DEFAULT_SANDBOX, policy));
    REQUIRE(state_remove(&state, path, NULL));
}

static void fuzz(struct slice input)
{
    struct log_chain chain = {.head = log_hash_origin()};
    struct record record;

    if (!loop)
        set_up();
    /* Files are slow, and most other inputs start with a low byte. */
    if (slice_starts_with(input, SLICE("{")))
        check_history(&chain, input);
    else if (input.length && input.data[0] >= '.')
        check_captures(&chain, input);
    check_program(&chain, input);
    check_conversion(input);
    while (log_batch_unpack(&input, &record)) {
        REQUIRE(record.event != EVENT_CHANGE && record.event != EVENT_DAEMON);
        check_record(&chain, &record);
        check_packing(&record);
    }
    log_chain_free(&chain);
}
