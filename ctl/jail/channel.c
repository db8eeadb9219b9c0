#include "ctl/jail/channel.h"

bool jail_channel_send(int channel, json_t *json, const int *fds, size_t fd_count)
{
    bool sent = message_send(channel, must(json), fds, fd_count);

    json_decref(json);
    return sent;
}

bool jail_channel_receive(int channel, struct message *message)
{
    struct message_reader reader = {0};
    enum message_status status = message_read(channel, &reader, message, NULL);

    message_reader_free(&reader);
    if (status != MESSAGE_READY)
        *message = (struct message){0};
    return status == MESSAGE_READY;
}

bool jail_channel_says(const struct message *message, const char *op)
{
    return strcmp(message_text(message->json, "op"), op) == 0;
}
