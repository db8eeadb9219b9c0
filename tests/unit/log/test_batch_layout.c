#include "log/batch_layout.h"

#include "tests/unit/bytes.h"

/* As a release might pack them that had fewer members and texts, in another order. */
static const char earlier[] =
    "{\"size\": 10, \"lengths\": 4, \"texts\": [\"gone\", \"host\", \"sandbox\"],"
    " \"members\": {\"status\": [0, 2], \"reason\": [2, 1], \"event\": [3, 1]},"
    " \"reasons\": [\"\", \"paused\", \"not_allowed\"]}";

static void records_of_another_release_keep_their_meaning(void **state)
{
    const struct {
        uint16_t status;
        uint8_t reason, event;
        uint16_t lengths[3];
        char texts[12];
    } packed = {403,
                2,
                EVENT_REQUEST,
                {3, 6, 3},
                {'o', 'l', 'd', 'a', '.', 't', 'e', 's', 't', 'b', 'o', 'x'}};
    json_t *layout = json_loads(earlier, 0, NULL);
    struct slice bytes = {(const char *)&packed, sizeof packed};
    struct buffer converted = {0};
    struct record record;

    (void)state;
    for (size_t size = 0; size < sizeof packed; size++)
        assert_false(log_batch_convert(layout, &(struct slice){bytes.data, size}, &converted));
    assert_true(log_batch_convert(layout, &bytes, &converted));
    assert_int_equal(bytes.length, 0);
    bytes = buffer_slice(&converted);
    assert_true(log_batch_unpack(&bytes, &record));
    assert_int_equal(record.event, EVENT_REQUEST);
    assert_int_equal(record.status, 403);
    assert_int_equal(record.reason, REASON_NOT_ALLOWED);
    assert_true(slice_equals(record.host, SLICE("a.test")));
    assert_true(slice_equals(record.sandbox, SLICE("box")));
    assert_int_equal(record.path.length + record.bytes_up, 0);
    buffer_free(&converted);
    json_decref(layout);
}

/* Whatever byte of the fixed part a record is read from, the layout names its member. */
static void the_layout_leaves_out_no_member(void **state)
{
    size_t size = (size_t)json_integer_value(json_object_get(log_batch_layout(), "size"));
    char *packed = xcalloc(size, 1);

    (void)state;
    for (size_t i = 0; i < size; packed[i++] = 0) {
        struct buffer converted = {0}, direct = {0}, indirect = {0};
        struct record record;

        packed[i] = 1;
        if (!log_batch_unpack(&(struct slice){packed, size}, &record))
            continue;
        log_batch_pack(&record, &direct);
        assert_true(
            log_batch_convert(log_batch_layout(), &(struct slice){packed, size}, &converted));
        assert_true(log_batch_unpack((struct slice[]){buffer_slice(&converted)}, &record));
        log_batch_pack(&record, &indirect);
        assert_true(slice_equals(buffer_slice(&direct), buffer_slice(&indirect)));
        buffer_free(&converted);
        buffer_free(&direct);
        buffer_free(&indirect);
    }
    free(packed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(records_of_another_release_keep_their_meaning),
        cmocka_unit_test(the_layout_leaves_out_no_member),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
