/* Gets a person's attention without drawing on the command's screen: by the window's title, a
 * desktop notification (OSC 9) and the bell. They go between the command's own sequences. */
#pragma once

#include "common/buffer.h"

enum output_place { OUTPUT_TEXT, OUTPUT_ESCAPE, OUTPUT_INTERMEDIATE, OUTPUT_CSI, OUTPUT_STRING };

/* A zeroed one is ready. */
struct terminal_alert {
    enum output_place place;
    unsigned continuations; /* still to come, of a character in UTF-8 */
    bool bell_ends_string;
    bool title_saved;
    char waiting[400]; /* the text that is yet to be shown */
};

/* Follows the bytes of `out` from `start` on, which are new, and then appends what waits if it can.
 */
void terminal_alert_follow(struct terminal_alert *alert, struct buffer *out, size_t start);
/* Replaces a text that still waits. It may hold any bytes. */
void terminal_alert_raise(struct terminal_alert *alert, const char *text, struct buffer *out);
/* Appends what gives the window its title back. */
void terminal_alert_end(struct terminal_alert *alert, struct buffer *out);
