#include "common/units.h"

#include <inttypes.h>
#include <stdio.h>

bool dollars_parse(struct slice text, uint64_t *nano, struct diag *diag)
{
    struct slice fraction = slice_trim(text);
    uint64_t dollars = 0, part = 0;

    fraction = slice_skip(fraction, slice_starts_with(fraction, SLICE("$")));

    struct slice whole = slice_split(&fraction, '.');

    /* An unquoted $5 is a variable to the shell, and comes as nothing. */
    if (!whole.length && !fraction.length)
        return diag_set(diag, "expected dollars, as in 5 or 0.25; a shell takes $5 for a variable");
    if ((whole.length && !slice_to_number(whole, &dollars)) || dollars > NANO_DOLLARS ||
        (fraction.length && !slice_to_number(fraction, &part)) || fraction.length > 9)
        return diag_quote(diag, text, "is not an amount of dollars such as 5 or 0.25");
    for (size_t places = fraction.length; places < 9; places++)
        part *= 10;
    *nano = dollars * NANO_DOLLARS + part;
    return true;
}

const char *dollars_format(uint64_t nano, char text[DOLLARS_TEXT_SIZE])
{
    int length = snprintf(text, DOLLARS_TEXT_SIZE, "%" PRIu64 ".%09" PRIu64, nano / NANO_DOLLARS,
                          nano % NANO_DOLLARS);

    while (text[length - 1] == '0')
        length--;
    text[length - (text[length - 1] == '.')] = '\0';
    return text;
}

const char *dollars_show(uint64_t nano, char text[DOLLARS_TEXT_SIZE])
{
    int places = !nano || nano >= NANO_DOLLARS / 10 ? 2 : nano >= NANO_DOLLARS / 1000 ? 4 : 6;

    snprintf(text, DOLLARS_TEXT_SIZE, "$%.*f", places, (double)nano / NANO_DOLLARS);
    return text;
}

uint64_t dollars_from_real(double dollars)
{
    if (!(dollars > 0))
        return 0;
    return dollars < 1e9 ? (uint64_t)(dollars * 1e9 + 0.5) : NANO_DOLLARS * NANO_DOLLARS;
}
