/* The control requests that concern a run. ctl/daemon/client.h lists them. */
#pragma once

#include "proxy/supervisor/control_clients.h"

/* Gives the client its sandbox, or fails the completion. */
bool run_requests_attach(struct control_client *client, struct message *request,
                         struct completion *completion);
void run_requests_detach(struct control_client *client, struct message *request,
                         struct completion *completion);

/* Passes a listener on to the run that is to publish it, or fails the completion. */
void run_requests_publish(struct control_client *client, struct message *request,
                          struct completion *completion);

/* The client is about to be freed. True if its run outlives this daemon, and the sandbox's folder
 * must therefore stay. */
bool run_requests_leave_for_next_daemon(struct control_client *client);

/* Writes the record that closes the client's run, unless it has one. */
void run_requests_log_end(struct control_client *client);

/* Starts to count for the run of client->sandbox. The arguments are those of attached_run_new(). */
void run_requests_begin(struct control_client *client, int notices, bool resumed);
