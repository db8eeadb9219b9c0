/* Takes the sequences that read or write the clipboard out of a terminal's output: OSC 52, and
 * kitty's and iTerm2's own. The result is the same however the input is split. */
#pragma once

#include "common/buffer.h"

enum clipboard_state {
    CLIPBOARD_TEXT,
    CLIPBOARD_AFTER_C2,     /* the first byte of a C1 control in UTF-8 is held back */
    CLIPBOARD_AFTER_ESCAPE, /* so are `escapes` ESC */
    CLIPBOARD_IN_NUMBER,    /* so is the start of an OSC */
    CLIPBOARD_IN_WORD,      /* and `matched` letters of iTerm2's "Copy" after its number */
    CLIPBOARD_DROPPING,
};

/* A zeroed one is ready. What it holds back when the output ends is never shown. */
struct clipboard_filter {
    bool under_tmux; /* which passes on an ESC that is doubled */

    /* The filter's own. */
    enum clipboard_state state;
    const char *introducer;
    unsigned escapes, digits, number, matched;
    unsigned continuations; /* still to come, of a character in UTF-8 */
    bool cut_short;         /* the held ESC ended a string that was dropped */
    bool watching;          /* a byte 0x9D went out within a character */
    unsigned watched_number;
};

/* Appends what may be shown. */
void clipboard_filter_feed(struct clipboard_filter *filter, struct slice bytes, struct buffer *out);
