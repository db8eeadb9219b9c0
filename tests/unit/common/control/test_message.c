#include "tests/unit/bytes.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/control/message.h"

static struct buffer frame_of(struct slice bytes, size_t fd_count)
{
    struct buffer frame = {0};
    json_t *json = json_pack("{ss}", "op", "status");

    message_encode(&frame, json, bytes, fd_count);
    json_decref(json);
    return frame;
}

TEST(a_frame_is_partial_until_its_last_byte)
{
    struct buffer frame = frame_of(SLICE("a\0b"), 2);
    size_t length = buffer_length(&frame), size;
    struct message message;

    buffer_append(&frame, SLICE("the next frame"));
    for (size_t i = 0; i < length; i++) {
        assert_int_equal(message_decode(slice_take(buffer_slice(&frame), i), &message, &size, NULL),
                         MESSAGE_PARTIAL);
        assert_int_equal(size, i < MESSAGE_HEAD_SIZE ? MESSAGE_HEAD_SIZE : length);
    }
    assert_int_equal(message_decode(buffer_slice(&frame), &message, &size, NULL), MESSAGE_READY);
    assert_int_equal(size, length);
    assert_string_equal(message_text(message.json, "op"), "status");
    assert_true(slice_equals(buffer_slice(&message.bytes), SLICE("a\0b")));
    assert_int_equal(message.fd_count, 2);
    assert_int_equal(message_take_fd(&message, 1), -1);
    message_free(&message);
    buffer_free(&frame);
}

TEST(bad_frames_say_what_is_wrong)
{
    const struct {
        struct slice input;
        const char *fault;
    } cases[] = {
        {SLICE("\0\0\0\2\0\0\0\2\0\0\0\0\0\0\0\0{}"), "another version"},
        {SLICE("\0\0\0\1\4\0\0\1\0\0\0\0\0\0\0\0"), "too large"},
        {SLICE("\0\0\0\1\0\0\0\2\377\377\377\377\0\0\0\0"), "too large"},
        {SLICE("\0\0\0\1\0\0\0\2\0\0\0\0\0\0\1\0{}"), "too large"},
        {SLICE("\0\0\0\1\0\0\0\2\0\0\0\0\0\0\0\0[]"), "not a JSON object"},
        {SLICE("\0\0\0\1\0\0\0\0\0\0\0\0\0\0\0\0"), "not a JSON object"},
    };
    struct message message;
    struct diag diag;
    size_t size;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(message_decode(cases[i].input, &message, &size, &diag), MESSAGE_BROKEN);
        assert_contains(diag.text, cases[i].fault);
    }
}

TEST(descriptors_stay_with_their_own_message)
{
    struct buffer plain = frame_of(SLICE(""), 0), laden = frame_of(SLICE(""), 1);
    struct message_reader reader = {0};
    struct message message;
    int pair[2], pipe_ends[2];
    char byte;

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
    assert_int_equal(pipe(pipe_ends), 0);
    message_send_part(pair[0], buffer_slice(&plain), NULL, 0);
    message_send_part(pair[0], slice_take(buffer_slice(&laden), 3), &pipe_ends[1], 1);
    close(pipe_ends[1]);

    assert_int_equal(message_read(pair[1], &reader, &message, NULL), MESSAGE_READY);
    assert_int_equal(message.fd_count, 0);
    message_free(&message);
    assert_int_equal(message_read(pair[1], &reader, &message, NULL), MESSAGE_PARTIAL);
    message_send_part(pair[0], slice_skip(buffer_slice(&laden), 3), NULL, 0);
    assert_int_equal(message_read(pair[1], &reader, &message, NULL), MESSAGE_READY);
    assert_int_equal(write(message.fds[0], "x", 1), 1);
    message_free(&message);
    assert_int_equal(read(pipe_ends[0], &byte, 1), 1);
    assert_int_equal(read(pipe_ends[0], &byte, 1), 0); /* freeing closed the last copy */

    close(pair[0]);
    assert_int_equal(message_read(pair[1], &reader, &message, NULL), MESSAGE_CLOSED);
    close(pair[1]);
    close(pipe_ends[0]);
    buffer_free(&plain);
    buffer_free(&laden);
}

TEST(an_error_survives_invalid_text)
{
    json_t *reply = message_error("cannot read %s", "caf\xe9");

    assert_string_equal(message_text(reply, "error"), "cannot read caf\xef\xbf\xbd");
    json_decref(reply);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_frame_is_partial_until_its_last_byte),
        cmocka_unit_test(bad_frames_say_what_is_wrong),
        cmocka_unit_test(descriptors_stay_with_their_own_message),
        cmocka_unit_test(an_error_survives_invalid_text),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
