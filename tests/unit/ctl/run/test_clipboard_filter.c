#include "ctl/run/clipboard_filter.h"

#include "tests/unit/bytes.h"
#include "tests/unit/ctl/run/lax_terminal.h"

#define ESC "\033"
#define ST ESC "\\"

static void check_at_every_split(const char *input, const char *expected)
{
    struct slice bytes = slice_of(input);

    for (size_t split = 0; split <= bytes.length; split++) {
        struct clipboard_filter filter = {0};
        struct buffer out = {0};

        clipboard_filter_feed(&filter, slice_take(bytes, split), &out);
        clipboard_filter_feed(&filter, slice_skip(bytes, split), &out);
        assert_drained(&out, slice_of(expected));
    }
}

TEST(every_spelling_is_dropped)
{
    static const char *const spellings[] = {
        ESC "]52;c;aGk=\a",           ESC "]52;c;?" ST,
        ESC "]0052;;aGk=\a",          ESC "] +52;c;aGk=\a",
        ESC "]5\n\1772;c;aGk=\a",     ESC ESC "]52;c;aGk=\a",
        ESC "]65588;c;aGk=\a",        ESC "]4294967348;c;aGk=\a",
        "\23552;c;aGk=\234",          "\302\23552;c;aGk=\302\234",
        ESC "]52;c;aGk=\030",         ESC "]5522;type=write" ST,
        ESC "]1337;Copy=:aGk=\a",     ESC "]1337;Co\npyToClipboard=\a",
        ESC "]50;CopyToClipboard=\a",
    };

    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        char *input = xasprintf("<%s>", spellings[i]);

        check_at_every_split(input, "<>");
        free(input);
    }
}

TEST(what_is_left_cannot_join_into_a_sequence)
{
    static const char *const cases[][2] = {
        {ESC ESC "]52;c;a\a]52;c;b\a", "]52;c;b\a"},
        {ESC "]5" ESC "]52;c;a\a2;c;b\a", "2;c;b\a"},
        {ESC "\n]52;c;a\a", "\n"},
        {ESC "\377]52;c;a\a", "\377]52;c;a\a"},
        {ESC "]52;c;a" ESC "[1mbold", ESC "[1mbold"},
        {"end" ESC "]5", "end"},
        {ESC "Ptmux;" ESC ESC "]52;c;a\a" ST, ESC "Ptmux;" ST},
        {ESC "P" ESC ESC "\\]52;c;a\a", ESC "P" ST "]52;c;a\a"},
        {"\342\200\23552;c;a\a", "\342\200\23552\030;c;a\a"},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_at_every_split(cases[i][0], cases[i][1]);
}

TEST(other_output_is_unchanged)
{
    static const char *const texts[] = {
        ESC "[1;31mred" ESC "[0m" ESC "7" ESC "(B",
        ESC "]0;title\a" ESC "]8;;https://a.test/52;" ST "link" ESC "]8;;" ST,
        ESC "]104" ST ESC "]112\a" ESC "]133;A\a" ESC "]11;?\a" ESC "]520;x\a" ESC "]P0112233",
        ESC "]1337;CurrentDir=/\a" ESC "]1337;File=inline=1:aGk=\a",
        ESC "Ptmux;" ESC ESC "]0;title\a" ST,
        "\342\200\234quoted\342\200\235 52, \302\243 52; \360\237\230\235 \321\235",
    };

    for (size_t i = 0; i < COUNT_OF(texts); i++)
        check_at_every_split(texts[i], texts[i]);
}

TEST(no_mixture_of_pieces_reaches_the_clipboard)
{
    static const char *const pieces[] = {ESC,    ESC "]", "]",    "5",    "2",    "52", "0",
                                         ";",    "52;",   "\a",   "\\",   "\n",   " ",  "\235",
                                         "\302", "\342",  "\200", "\030", "\234", "P",  "1337;"};
    unsigned seed = 52, attacks = 0;

    for (int round = 0; round < 50000; round++) {
        struct clipboard_filter filter = {.under_tmux = round % 2};
        struct buffer input = {0}, out = {0};

        for (int i = 0; i < 12; i++)
            buffer_append(&input, slice_of(pieces[(size_t)rand_r(&seed) % COUNT_OF(pieces)]));
        clipboard_filter_feed(&filter, buffer_slice(&input), &out);
        attacks += lax_terminal_uses_clipboard(buffer_slice(&input));
        require(!lax_terminal_uses_clipboard(buffer_slice(&out)), "round %d", round);
        buffer_free(&input);
        buffer_free(&out);
    }
    assert_in_range(attacks, 1000, 50000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_is_dropped),
        cmocka_unit_test(what_is_left_cannot_join_into_a_sequence),
        cmocka_unit_test(other_output_is_unchanged),
        cmocka_unit_test(no_mixture_of_pieces_reaches_the_clipboard),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
