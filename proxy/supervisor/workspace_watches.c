#include "proxy/supervisor/workspace_watches.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/store/file.h"
#include "proxy/supervisor/supervisor.h"

/* Its own, or else the place that has been unused for longest. To close a large watch would hold up
 * the daemon, so it passes to the new workspace. */
static struct kept_watch *find_place(struct workspace_watches *watches, const char *workspace)
{
    struct kept_watch *oldest = watches->at;

    for (struct kept_watch *watch = watches->at; watch < watches->at + watches->count; watch++) {
        if (strcmp(watch->workspace, workspace) == 0)
            return watch;
        if (oldest->borrower || (!watch->borrower && watch->lent_ms < oldest->lent_ms))
            oldest = watch;
    }
    if (watches->count == COUNT_OF(watches->at))
        return oldest;
    watches->at[watches->count] = (struct kept_watch){.workspace = xstrdup(workspace), .fd = -1};
    return &watches->at[watches->count++];
}

void workspace_watches_lend(struct control_client *client, struct message *request,
                            struct completion *completion)
{
    const char *workspace = message_text(request->json, "workspace");
    struct kept_watch *watch = find_place(&client->supervisor->workspace_watches, workspace);

    if (watch->borrower) {
        completion_fail(completion, "another run has the watch");
        return;
    }
    if (strcmp(watch->workspace, workspace) == 0)
        json_object_set_new(completion->result, "token", json_integer(watch->token));
    completion->fd = watch->fd;
    free(watch->workspace);
    /* Without the token: if the run is killed, the notes that it took are lost. */
    *watch = (struct kept_watch){xstrdup(workspace), watch->fd, 0, client, clock_steady_ms()};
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
    while (watches->count) {
        free(watches->at[--watches->count].workspace);
        file_close(watches->at[watches->count].fd);
    }
}
