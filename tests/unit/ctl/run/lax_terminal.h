/* A model of the laxest terminal: it reads C1 controls as single bytes, and overlooks all that any
 * terminal overlooks within a sequence. */
#pragma once

#include "common/slice.h"

static inline bool lax_terminal_uses_clipboard(struct slice bytes)
{
    enum { GROUND, ESCAPE, NUMBER } state = GROUND;
    uint16_t number = 0;

    for (size_t i = 0; i < bytes.length; i++) {
        uint8_t byte = (uint8_t)bytes.data[i];
        bool cancels = byte == 0x18 || byte == 0x1a;
        bool overlooked = !cancels && (byte < ' ' || byte >= 0x7f);

        if (byte == 0x1b) {
            state = ESCAPE;
        } else if (byte == 0x9d || (state == ESCAPE && byte == ']')) {
            state = NUMBER;
            number = 0;
        } else if (state == NUMBER && byte >= '0' && byte <= '9') {
            number = (uint16_t)(number * 10 + byte - '0');
        } else if (state == NUMBER && byte == ';' && (number == 52 || number == 5522)) {
            return true;
        } else if (state == NUMBER && (byte == 0x07 || byte == 0x9c)) {
            state = GROUND;
        } else if (!overlooked && !(state == NUMBER && (byte == ' ' || byte == '+'))) {
            state = GROUND;
        }
    }
    return false;
}
