/* Keeps the watches on large workspaces open from one run to the next, and lends each to one run at
 * a time. The daemon never reads them; see ctl/workspace/folder_watch.h. */
#pragma once

#include "proxy/supervisor/control_clients.h"

enum { WORKSPACE_WATCHES_MAX = 8 };

/* A zeroed one is empty. */
struct workspace_watches {
    struct kept_watch {
        char *workspace;
        int fd; /* or -1 */
        json_int_t token;
        const struct control_client *borrower; /* or NULL */
        int64_t lent_ms;
    } at[WORKSPACE_WATCHES_MAX];
    size_t count;
};

void workspace_watches_lend(struct control_client *client, struct message *request,
                            struct completion *completion);
void workspace_watches_keep(struct control_client *client, struct message *request,
                            struct completion *completion);

void workspace_watches_forget_borrower(struct workspace_watches *watches,
                                       const struct control_client *client);
void workspace_watches_close(struct workspace_watches *watches);
