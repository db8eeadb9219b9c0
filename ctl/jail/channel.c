#include "ctl/jail/channel.h"

bool intercom_send(int intercom, json_t *json, const int *fds, size_t fd_count)
{
    bool sent = message_send(intercom, must(json), fds, fd_count);

    json_decref(json);
    return sent;
}

bool intercom_receive(int intercom, struct message *message)
{
    struct message_reader reader = {0};
    enum message_status status = message_read(intercom, &reader, message, NULL);

    message_reader_free(&reader);
    if (status != MESSAGE_READY)
        *message = (struct message){0};
    return status == MESSAGE_READY;
}

bool intercom_says(const struct message *message, const char *op)
{
    return strcmp(message_text(message->json, "op"), op) == 0;
}
