#include "ctl/run/terminal_alert.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/text.h"

enum { BEL = 0x07, CAN = 0x18, SUB = 0x1a, ESC = 0x1b };

/* ECMA-48, section 5. */
static enum output_place place_after(const struct terminal_alert *alert, unsigned char byte)
{
    if (byte == ESC || byte == CAN || byte == SUB)
        return byte == ESC ? OUTPUT_ESCAPE : OUTPUT_TEXT;
    if (alert->place == OUTPUT_STRING)
        return byte == BEL && alert->bell_ends_string ? OUTPUT_TEXT : OUTPUT_STRING;
    if (alert->place == OUTPUT_TEXT || byte < ' ')
        return alert->place;
    if (alert->place == OUTPUT_CSI)
        return byte >= '@' ? OUTPUT_TEXT : OUTPUT_CSI;
    if (alert->place == OUTPUT_ESCAPE && strchr("[]PX^_", byte))
        return byte == '[' ? OUTPUT_CSI : OUTPUT_STRING;
    return byte < '0' ? OUTPUT_INTERMEDIATE : OUTPUT_TEXT;
}

static void follow(struct terminal_alert *alert, unsigned char byte)
{
    if (alert->place == OUTPUT_ESCAPE)
        alert->bell_ends_string = byte == ']';
    alert->place = place_after(alert, byte);
    if ((byte & 0xc0) == 0x80)
        alert->continuations -= alert->continuations > 0;
    else
        alert->continuations = (unsigned)((byte >= 0xc0) + (byte >= 0xe0) + (byte >= 0xf0));
}

void terminal_alert_follow(struct terminal_alert *alert, struct buffer *out, size_t start)
{
    struct slice bytes = slice_skip(buffer_slice(out), start);

    for (size_t i = 0; i < bytes.length; i++)
        follow(alert, (unsigned char)bytes.data[i]);
    if (!alert->waiting[0] || alert->place != OUTPUT_TEXT || alert->continuations)
        return;
    buffer_printf(out, "%s\033]2;%s\a\033]9;%s\a\a", alert->title_saved ? "" : "\033[22;2t",
                  alert->waiting, alert->waiting);
    alert->title_saved = true;
    alert->waiting[0] = '\0';
}

void terminal_alert_raise(struct terminal_alert *alert, const char *text, struct buffer *out)
{
    char *printable = text_printable_copy(slice_of(text));

    snprintf(alert->waiting, sizeof alert->waiting, "%s", printable);
    free(printable);
    terminal_alert_follow(alert, out, buffer_length(out));
}

void terminal_alert_end(struct terminal_alert *alert, struct buffer *out)
{
    if (alert->title_saved)
        buffer_append(out, SLICE("\033[23;2t"));
    alert->title_saved = false;
    alert->waiting[0] = '\0';
}
