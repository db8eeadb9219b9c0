/* Terminals differ in what they overlook within a sequence: controls, spaces, leading zeros, bytes
 * above 127, an overflow. So the start of each OSC is held back until its number is known, and is
 * then written afresh in the one spelling that they all read alike (ECMA-48, section 5.6). */
#include "ctl/run/clipboard_filter.h"

enum { BEL = 0x07, CAN = 0x18, SUB = 0x1a, ESC = 0x1b, DEL = 0x7f, C1_ST = 0x9c, C1_OSC = 0x9d };
enum { UTF8_C1_LEAD = 0xc2 };
enum { OSC_CLIPBOARD = 52, OSC_KITTY_CLIPBOARD = 5522, OSC_ITERM = 1337, OSC_OLD_ITERM = 50 };
enum { NUMBER_MAX = 65535 };

/* Copy= and CopyToClipboard= */
static const char iterm_word[] = "Copy";

static bool is_digit(uint8_t byte)
{
    return byte >= '0' && byte <= '9';
}

static bool is_letter(uint8_t byte)
{
    return ascii_lower((char)byte) >= 'a' && ascii_lower((char)byte) <= 'z';
}

/* Within a sequence, a terminal carries it out or ignores it, and goes on. */
static bool is_passing_control(uint8_t byte)
{
    return (byte < ' ' && byte != ESC && byte != CAN && byte != SUB) || byte == DEL;
}

static unsigned add_digit(unsigned number, uint8_t digit)
{
    return number > NUMBER_MAX ? number : number * 10 + (digit - '0');
}

static bool is_forbidden(unsigned number)
{
    return number == OSC_CLIPBOARD || number == OSC_KITTY_CLIPBOARD || number > NUMBER_MAX;
}

/* screen and tmux pass a sequence on in pieces, so such a number could still grow into another. */
static bool is_a_beginning(unsigned number)
{
    return number < 100 || number == 133 || number == 552;
}

/* A terminal that is not in UTF-8 takes the last byte of a closing quotation mark for OSC. That
 * byte has to pass, so such a sequence is cancelled instead, before its text. */
static void emit(struct clipboard_filter *filter, uint8_t byte, struct buffer *out)
{
    if (filter->watching && byte == ';' && is_forbidden(filter->watched_number))
        buffer_append_byte(out, CAN);
    if (byte == C1_OSC || byte == ';' || byte == ESC || is_letter(byte)) {
        filter->watching = byte == C1_OSC;
        filter->watched_number = 0;
    } else if (is_digit(byte)) {
        filter->watched_number = add_digit(filter->watched_number, byte);
    } else if (byte > ' ' && byte < DEL && byte != '+') {
        filter->watching = false;
    }
    buffer_append_byte(out, (char)byte);
}

static void emit_text(struct clipboard_filter *filter, struct slice text, struct buffer *out)
{
    for (size_t i = 0; i < text.length; i++)
        emit(filter, (uint8_t)text.data[i], out);
}

static void begin_osc(struct clipboard_filter *filter, const char *introducer)
{
    filter->state = CLIPBOARD_IN_NUMBER;
    filter->introducer = introducer;
    filter->digits = filter->number = filter->matched = 0;
}

static void begin_escape(struct clipboard_filter *filter, bool cut_short)
{
    filter->state = CLIPBOARD_AFTER_ESCAPE;
    filter->escapes = 1;
    filter->cut_short = cut_short;
}

static void release_osc(struct clipboard_filter *filter, struct buffer *out)
{
    struct buffer start = {0};

    buffer_append(&start, slice_of(filter->introducer));
    if (filter->digits)
        buffer_append_number(&start, filter->number);
    if (filter->state == CLIPBOARD_IN_WORD)
        buffer_printf(&start, ";%.*s", (int)filter->matched, iterm_word);
    emit_text(filter, buffer_slice(&start), out);
    buffer_free(&start);
    filter->state = CLIPBOARD_TEXT;
}

/* Each of the following takes a byte in one state, and returns false if the next state is to take
 * the same byte. */

static bool in_text(struct clipboard_filter *filter, uint8_t byte, struct buffer *out)
{
    bool continues = filter->continuations && (byte & 0xc0) == 0x80;

    filter->continuations = continues
                                ? filter->continuations - 1
                                : (unsigned)(byte > UTF8_C1_LEAD) + (byte >= 0xe0) + (byte >= 0xf0);
    if (byte == ESC)
        begin_escape(filter, false);
    else if (byte == UTF8_C1_LEAD)
        filter->state = CLIPBOARD_AFTER_C2;
    else if (byte == C1_OSC && !continues)
        begin_osc(filter, "\x9d");
    else
        emit(filter, byte, out);
    return true;
}

static bool after_c2(struct clipboard_filter *filter, uint8_t byte, struct buffer *out)
{
    if (byte == C1_OSC) {
        begin_osc(filter, "\xc2\x9d");
        return true;
    }
    emit(filter, UTF8_C1_LEAD, out);
    filter->state = CLIPBOARD_TEXT;
    return false;
}

static bool after_escape(struct clipboard_filter *filter, uint8_t byte, struct buffer *out)
{
    if (byte == ESC) {
        filter->escapes = 2;
        return true;
    }
    if (is_passing_control(byte)) {
        emit(filter, byte, out);
        return true;
    }
    if (byte == ']') {
        begin_osc(filter, filter->escapes == 2 ? "\x1b\x1b]" : "\x1b]");
        return true;
    }
    filter->state = CLIPBOARD_TEXT;
    if (byte < ' ' || byte > DEL)
        return false;
    if (byte == '\\' && filter->cut_short)
        return true;
    /* screen would pass on the first of two as a lone ESC, for later text to complete. */
    if (filter->escapes == 2 && (byte != '\\' || filter->under_tmux))
        emit(filter, ESC, out);
    emit(filter, ESC, out);
    return false;
}

static bool in_number(struct clipboard_filter *filter, uint8_t byte, struct buffer *out)
{
    bool ends = byte == BEL || byte == ESC || byte == C1_ST || byte == UTF8_C1_LEAD;

    if (is_digit(byte)) {
        filter->digits = 1;
        filter->number = add_digit(filter->number, byte);
        return true;
    }
    if (!ends && (is_passing_control(byte) || byte == ' ' || byte == '+'))
        return true;
    if (is_forbidden(filter->number) || (ends && is_a_beginning(filter->number))) {
        filter->state = CLIPBOARD_DROPPING;
    } else if (byte == ';' && (filter->number == OSC_ITERM || filter->number == OSC_OLD_ITERM)) {
        filter->state = CLIPBOARD_IN_WORD;
        return true;
    } else if (byte == ';' || (ends && filter->number != OSC_ITERM) ||
               (!filter->digits && is_letter(byte))) {
        release_osc(filter, out);
    } else {
        filter->state = CLIPBOARD_TEXT; /* without its start, the rest is plain text */
    }
    return false;
}

static bool in_word(struct clipboard_filter *filter, uint8_t byte, struct buffer *out)
{
    if (byte != BEL && (is_passing_control(byte) || byte == ' '))
        return true;
    if (byte == (uint8_t)iterm_word[filter->matched]) {
        if (++filter->matched == strlen(iterm_word))
            filter->state = CLIPBOARD_DROPPING;
        return true;
    }
    if (byte > ' ' && byte < DEL)
        release_osc(filter, out);
    else
        filter->state = CLIPBOARD_DROPPING;
    return false;
}

static bool dropping(struct clipboard_filter *filter, uint8_t byte, struct buffer *out)
{
    (void)out;
    if (byte == ESC)
        begin_escape(filter, true);
    else if (byte == BEL || byte == CAN || byte == SUB || byte == C1_ST)
        filter->state = CLIPBOARD_TEXT;
    return true;
}

void clipboard_filter_feed(struct clipboard_filter *filter, struct slice bytes, struct buffer *out)
{
    static bool (*const states[])(struct clipboard_filter *, uint8_t, struct buffer *) = {
        [CLIPBOARD_TEXT] = in_text,
        [CLIPBOARD_AFTER_C2] = after_c2,
        [CLIPBOARD_AFTER_ESCAPE] = after_escape,
        [CLIPBOARD_IN_NUMBER] = in_number,
        [CLIPBOARD_IN_WORD] = in_word,
        [CLIPBOARD_DROPPING] = dropping,
    };

    for (size_t i = 0; i < bytes.length;)
        i += states[filter->state](filter, (uint8_t)bytes.data[i], out);
}
