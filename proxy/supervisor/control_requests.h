/* What the daemon does for each control request. ctl/daemon/client.h lists them. */
#pragma once

#include "proxy/supervisor/control_clients.h"

/* The reply is the completion's result, or its fault. */
void control_requests_handle(struct control_client *client, struct message *request,
                             struct completion *completion);
