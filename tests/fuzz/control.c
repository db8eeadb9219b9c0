/* A control message, and the description of a sandbox that one may carry. */
#include "tests/fuzz/fuzz.h"

#include "common/control/message.h"
#include "common/store/sandbox.h"

static void check_sandbox(json_t *json)
{
    struct sandbox_spec spec, again;
    struct diag diag = {0};

    if (!sandbox_from_json("box", json, &spec, &diag)) {
        REQUIRE(diag.text[0]);
        return;
    }

    json_t *written = sandbox_to_json(&spec);

    REQUIRE(sandbox_from_json("box", written, &again, NULL));

    json_t *rewritten = sandbox_to_json(&again);

    REQUIRE(json_equal(written, rewritten));
    json_decref(written);
    json_decref(rewritten);
}

static void check_encoding(const struct message *message)
{
    struct buffer frame = {0};
    struct message again = {0};
    size_t size;

    message_encode(&frame, message->json, buffer_slice(&message->bytes), message->fd_count);
    REQUIRE(message_decode(buffer_slice(&frame), &again, &size, NULL) == MESSAGE_READY);
    REQUIRE(size == buffer_length(&frame) && json_equal(again.json, message->json));
    REQUIRE(buffers_equal(&again.bytes, &message->bytes) && again.fd_count == message->fd_count);
    message_free(&again);
    buffer_free(&frame);
}

static void check_frame(struct slice frame)
{
    struct message whole = {0}, part = {0};
    size_t size = 0, wanted = 0, split = pick(frame, frame.length + 1);
    enum message_status status = message_decode(frame, &whole, &size, NULL);
    enum message_status early = message_decode(slice_take(frame, split), &part, &wanted, NULL);

    if (early == MESSAGE_PARTIAL)
        REQUIRE(wanted > split && (status != MESSAGE_READY || wanted <= size));
    else
        REQUIRE(early == status);
    if (status == MESSAGE_READY) {
        REQUIRE(size <= frame.length && whole.fd_count <= MESSAGE_FDS_MAX);
        check_encoding(&whole);
        check_sandbox(whole.json);
    }
    message_free(&whole);
    message_free(&part);
}

static void fuzz(struct slice input)
{
    uint32_t head[] = {htonl(MESSAGE_VERSION), htonl((uint32_t)input.length), 0, 0};
    struct buffer frame = {0};

    check_frame(input);

    /* Few changes to a frame keep its lengths right, so the input is also tried as the JSON. */
    buffer_append(&frame, (struct slice){(const char *)head, sizeof(head)});
    buffer_append(&frame, input);
    check_frame(buffer_slice(&frame));
    buffer_free(&frame);
}
