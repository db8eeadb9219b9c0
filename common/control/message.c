#include "common/control/message.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/store/file.h"
#include "common/text.h"

enum { HEAD_VERSION, HEAD_JSON, HEAD_BYTES, HEAD_FDS, HEAD_WORDS };

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(MESSAGE_FDS_MAX * sizeof(int))];
};

void message_encode(struct buffer *out, const json_t *json, struct slice bytes, size_t fd_count)
{
    char *text = must(json_dumps(json, JSON_COMPACT));
    uint32_t head[HEAD_WORDS] = {htonl(MESSAGE_VERSION), htonl((uint32_t)strlen(text)),
                                 htonl((uint32_t)bytes.length), htonl((uint32_t)fd_count)};

    buffer_append(out, (struct slice){(const char *)head, sizeof(head)});
    buffer_append(out, slice_of(text));
    buffer_append(out, bytes);
    free(text);
}

static bool read_head(struct slice input, uint32_t head[HEAD_WORDS], struct diag *diag)
{
    memcpy(head, input.data, MESSAGE_HEAD_SIZE);
    for (size_t i = 0; i < HEAD_WORDS; i++)
        head[i] = ntohl(head[i]);
    if (head[HEAD_VERSION] != MESSAGE_VERSION)
        return diag_set(diag, "a control message is of another version; restart egressd");
    if (head[HEAD_JSON] > MESSAGE_PART_MAX || head[HEAD_BYTES] > MESSAGE_PART_MAX ||
        head[HEAD_FDS] > MESSAGE_FDS_MAX)
        return diag_set(diag, "a control message is too large");
    return true;
}

enum message_status message_decode(struct slice input, struct message *message, size_t *size,
                                   struct diag *diag)
{
    uint32_t head[HEAD_WORDS];

    *message = (struct message){0};
    *size = MESSAGE_HEAD_SIZE;
    if (input.length < *size)
        return MESSAGE_PARTIAL;
    if (!read_head(input, head, diag))
        return MESSAGE_BROKEN;
    *size += (size_t)head[HEAD_JSON] + head[HEAD_BYTES];
    if (input.length < *size)
        return MESSAGE_PARTIAL;

    struct slice rest = slice_skip(slice_take(input, *size), MESSAGE_HEAD_SIZE);

    message->json = json_loadb(rest.data, head[HEAD_JSON], JSON_REJECT_DUPLICATES, NULL);
    if (!json_is_object(message->json)) {
        message_free(message);
        diag_set(diag, "a control message is not a JSON object");
        return MESSAGE_BROKEN;
    }
    buffer_append(&message->bytes, slice_skip(rest, head[HEAD_JSON]));
    while (message->fd_count < head[HEAD_FDS])
        message->fds[message->fd_count++] = -1;
    return MESSAGE_READY;
}

static void close_all(const int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++)
        file_close(fds[i]);
}

void message_free(struct message *message)
{
    json_decref(message->json);
    buffer_free(&message->bytes);
    close_all(message->fds, message->fd_count);
    *message = (struct message){0};
}

int message_take_fd(struct message *message, size_t index)
{
    if (index >= message->fd_count)
        return -1;

    int fd = message->fds[index];

    message->fds[index] = -1;
    return fd;
}

const char *message_text(const json_t *json, const char *key)
{
    const char *text = json_string_value(json_object_get(json, key));

    return text ? text : "";
}

json_t *message_string(const char *text)
{
    struct buffer quoted = {0};

    text_json(&quoted, slice_of(text));

    json_t *string = must(json_loads(buffer_text(&quoted), JSON_DECODE_ANY, NULL));

    buffer_free(&quoted);
    return string;
}

json_t *message_error(const char *format, ...)
{
    struct diag diag;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(diag.text, sizeof(diag.text), format, arguments);
    va_end(arguments);
    return must(json_pack("{so}", "error", message_string(diag.text)));
}

/* Descriptors beyond the limit are closed, which leaves their frame with a wrong count. */
static void keep_rights(struct message_reader *reader, struct msghdr *header)
{
    const struct cmsghdr *rights = CMSG_FIRSTHDR(header);

    if (!rights || rights->cmsg_level != SOL_SOCKET || rights->cmsg_type != SCM_RIGHTS)
        return;
    for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= rights->cmsg_len; at += sizeof(int)) {
        int fd;

        memcpy(&fd, CMSG_DATA(rights) + at, sizeof(fd));
        if (reader->fd_count < MESSAGE_FDS_MAX)
            reader->fds[reader->fd_count++] = fd;
        else
            close(fd);
    }
}

static ssize_t receive(int socket, struct message_reader *reader, size_t size)
{
    union rights rights;
    struct iovec room = {buffer_reserve(&reader->input, size), size};
    struct msghdr header = {.msg_iov = &room,
                            .msg_iovlen = 1,
                            .msg_control = &rights,
                            .msg_controllen = sizeof(rights)};
    ssize_t got = recvmsg(socket, &header, MSG_CMSG_CLOEXEC);

    if (got > 0) {
        buffer_commit(&reader->input, (size_t)got);
        keep_rights(reader, &header);
    }
    return got;
}

enum message_status message_read(int socket, struct message_reader *reader, struct message *message,
                                 struct diag *diag)
{
    enum message_status status;
    size_t size;

    while ((status = message_decode(buffer_slice(&reader->input), message, &size, diag)) ==
           MESSAGE_PARTIAL) {
        ssize_t got = receive(socket, reader, size - buffer_length(&reader->input));

        if (got < 0 && errno == EAGAIN)
            return MESSAGE_PARTIAL;
        if (got == 0 || (got < 0 && errno != EINTR)) {
            diag_set(diag, "the control connection was closed");
            status = MESSAGE_CLOSED;
            break;
        }
    }
    /* A receiver that is out of descriptors gets fewer than were sent: the rest stay -1. */
    if (status == MESSAGE_READY && reader->fd_count <= message->fd_count) {
        memcpy(message->fds, reader->fds, reader->fd_count * sizeof(int));
        reader->fd_count = 0;
    }
    message_reader_free(reader);
    return status;
}

void message_reader_free(struct message_reader *reader)
{
    buffer_free(&reader->input);
    close_all(reader->fds, reader->fd_count);
    reader->fd_count = 0;
}

ssize_t message_send_part(int socket, struct slice part, const int *fds, size_t fd_count)
{
    union rights rights;
    struct iovec bytes = {(void *)part.data, part.length};
    struct msghdr header = {.msg_iov = &bytes, .msg_iovlen = 1};

    if (fd_count > MESSAGE_FDS_MAX) {
        errno = EINVAL;
        return -1;
    }
    if (fd_count) {
        memset(&rights, 0, sizeof(rights));
        rights.header.cmsg_level = SOL_SOCKET;
        rights.header.cmsg_type = SCM_RIGHTS;
        rights.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
        memcpy(rights.space + CMSG_LEN(0), fds, fd_count * sizeof(int));
        header.msg_control = &rights;
        header.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
    }
    return sendmsg(socket, &header, MSG_NOSIGNAL);
}

ssize_t message_receive_part(int socket, void *out, size_t size, int *fds, size_t fd_count)
{
    union rights rights;
    struct iovec bytes = {out, size};
    struct msghdr header = {.msg_iov = &bytes,
                            .msg_iovlen = 1,
                            .msg_control = &rights,
                            .msg_controllen = CMSG_LEN(fd_count * sizeof(int))};
    ssize_t got = recvmsg(socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    const struct cmsghdr *control = got < 0 ? NULL : CMSG_FIRSTHDR(&header);

    for (size_t i = 0; i < fd_count; i++)
        fds[i] = -1;
    if (control && control->cmsg_type == SCM_RIGHTS)
        memcpy(fds, CMSG_DATA(control), control->cmsg_len - CMSG_LEN(0));
    return got;
}

bool message_send(int socket, const json_t *json, const int *fds, size_t fd_count)
{
    struct buffer frame = {0};

    message_encode(&frame, json, SLICE(""), fd_count);
    while (buffer_length(&frame)) {
        ssize_t sent = message_send_part(socket, buffer_slice(&frame), fds, fd_count);

        if (sent < 0 && errno != EINTR)
            break;
        if (sent > 0) {
            buffer_consume(&frame, (size_t)sent);
            fd_count = 0;
        }
    }

    bool whole = buffer_length(&frame) == 0;

    buffer_free(&frame);
    return whole;
}
