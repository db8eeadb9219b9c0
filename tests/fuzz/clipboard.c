/* A command's output to its terminal. What passes the filter uses no terminal's clipboard. */
#include "tests/fuzz/fuzz.h"

#include "ctl/run/clipboard_filter.h"
#include "tests/unit/ctl/run/lax_terminal.h"

static void fuzz(struct slice input)
{
    struct clipboard_filter whole = {.under_tmux = input.length % 2}, split = whole;
    struct buffer at_once = {0}, in_parts = {0};
    size_t place = pick(input, input.length + 1);

    clipboard_filter_feed(&whole, input, &at_once);
    clipboard_filter_feed(&split, slice_take(input, place), &in_parts);
    clipboard_filter_feed(&split, slice_skip(input, place), &in_parts);
    REQUIRE(buffers_equal(&at_once, &in_parts));
    REQUIRE(!lax_terminal_uses_clipboard(buffer_slice(&at_once)));
    buffer_free(&at_once);
    buffer_free(&in_parts);
}
