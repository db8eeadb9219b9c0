#include "proxy/supervisor/workspace_watches.h"

#include <stdlib.h>

#include "common/store/file.h"
#include "proxy/supervisor/supervisor.h"

static struct kept_watch take_out(struct workspace_watches *watches, size_t index)
{
    struct kept_watch watch = watches->at[index];

    memmove(&watches->at[index], &watches->at[index + 1],
            (--watches->count - index) * sizeof(watch));
    return watch;
}

static void drop_oldest(struct workspace_watches *watches)
{
    struct kept_watch watch = take_out(watches, 0);

    free(watch.workspace);
    file_close(watch.fd);
}

/* Makes it the last. */
static struct kept_watch *find_or_add(struct workspace_watches *watches, const char *workspace)
{
    size_t index = 0;

    while (index < watches->count && strcmp(watches->at[index].workspace, workspace) != 0)
        index++;

    struct kept_watch watch = index < watches->count
                                  ? take_out(watches, index)
                                  : (struct kept_watch){xstrdup(workspace), -1, 0, NULL};

    if (watches->count == WORKSPACE_WATCHES_MAX)
        drop_oldest(watches);
    watches->at[watches->count] = watch;
    return &watches->at[watches->count++];
}

void workspace_watches_lend(struct control_client *client, struct message *request,
                            struct completion *completion)
{
    struct kept_watch *watch = find_or_add(&client->supervisor->workspace_watches,
                                           message_text(request->json, "workspace"));

    if (watch->borrower) {
        completion_fail(completion, "another run has the watch on this workspace");
        return;
    }
    json_object_set_new(completion->result, "token", json_integer(watch->token));
    completion->fd = watch->fd;
    watch->borrower = client;
    watch->token = 0; /* if the run is killed, the notes that it took are lost */
}

void workspace_watches_keep(struct control_client *client, struct message *request,
                            struct completion *completion)
{
    struct workspace_watches *watches = &client->supervisor->workspace_watches;

    for (struct kept_watch *watch = watches->at; watch < watches->at + watches->count; watch++) {
        if (watch->borrower != client)
            continue;
        file_close(watch->fd);
        watch->fd = message_take_fd(request, 0);
        watch->token = json_integer_value(json_object_get(request->json, "token"));
        watch->borrower = NULL;
        return;
    }
    completion_fail(completion, "this connection has borrowed no watch");
}

void workspace_watches_forget_borrower(struct workspace_watches *watches,
                                       const struct control_client *client)
{
    for (size_t i = 0; i < watches->count; i++)
        if (watches->at[i].borrower == client)
            watches->at[i].borrower = NULL;
}

void workspace_watches_close(struct workspace_watches *watches)
{
    while (watches->count)
        drop_oldest(watches);
}
