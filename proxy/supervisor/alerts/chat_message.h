/* The body of a webhook, in the form that its chat service accepts. The text holds names that a
 * sandbox chose, so it must mention nobody, and must not have the service preview a link: that
 * would visit the host that was just blocked. */
#pragma once

#include "common/slice.h"

/* `text` is lines of printable ASCII. The caller frees the JSON. */
char *chat_message(const char *url, struct slice text);
