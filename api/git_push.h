/* The body of a push and the report that answers it: gitprotocol-pack(5), "Reference Update Request
 * and Packfile Transfer". */
#pragma once

#include "api/api.h"

enum { GIT_COMMANDS_BYTES_MAX = 1024 * 1024 };

/* The length that the pkt-line at the start of `text` declares, or -1. */
long git_packet_length(struct slice text);

/* For a `struct api_plan`: true once the commands and the options are there, or cannot be read. */
bool git_push_has_commands(struct slice start, size_t progress[2]);

/* Adds an action like `push` for each command, or `push` itself if there is none. */
bool git_push_read(struct slice body, const struct api_action *push, struct api_actions *actions,
                   struct diag *diag);

/* Rejects every ref, if the client asked for a report. */
bool git_push_refuse(const struct api_actions *actions, struct api_reply *reply);
