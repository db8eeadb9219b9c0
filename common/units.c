#include "common/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

struct unit {
    const char *names; /* separated by spaces; the first is the one printed */
    uint64_t size;
};

static const struct unit size_units[] = {
    {"PB p", 1000000000000000}, {"TB t", 1000000000000}, {"GB g", 1000000000},
    {"MB m", 1000000},          {"kB k", 1000},          {"B byte bytes", 1},
    {"KiB ki", 1ULL << 10},     {"MiB mi", 1ULL << 20},  {"GiB gi", 1ULL << 30},
    {"TiB ti", 1ULL << 40},     {"PiB pi", 1ULL << 50},  {0},
};

static const struct unit duration_units[] = {
    {"w week weeks", 604800000},
    {"d day days", 86400000},
    {"h hr hrs hour hours", 3600000},
    {"m min mins minute minutes", 60000},
    {"s sec secs second seconds", 1000},
    {"ms", 1},
    {0},
};

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_letter(char c)
{
    return ascii_lower(c) >= 'a' && ascii_lower(c) <= 'z';
}

static struct slice take_while(struct slice *text, bool (*fits)(char))
{
    size_t length = 0;

    while (length < text->length && fits(text->data[length]))
        length++;

    struct slice taken = slice_take(*text, length);

    *text = slice_skip(*text, length);
    return taken;
}

static bool take_prefix(struct slice *text, struct slice prefix)
{
    if (!slice_equals_nocase(slice_take(*text, prefix.length), prefix))
        return false;
    *text = slice_skip(*text, prefix.length);
    return true;
}

/* Word processors put a no-break space between a number and its unit. */
static void skip_spaces(struct slice *text)
{
    while (take_prefix(text, SLICE(" ")) || take_prefix(text, SLICE("\xc2\xa0")) ||
           take_prefix(text, SLICE("\xe2\x80\xaf")))
        continue;
}

static uint64_t unit_size(const struct unit *units, struct slice name)
{
    for (; units->names; units++)
        for (struct slice names = slice_of(units->names); names.length;)
            if (slice_equals_nocase(slice_split(&names, ' '), name))
                return units->size;
    return 0;
}

/* Adds one number and unit to `total`, which stays below 2^62. Without a unit, the number is of
 * `bare` each, or an error if that is 0. */
static bool take_quantity(struct slice *text, const struct unit *units, uint64_t bare,
                          uint64_t *total)
{
    struct slice whole = take_while(text, is_digit), fraction = {0};
    uint64_t value = 0, part = 0;

    if (take_prefix(text, SLICE(".")) && (fraction = take_while(text, is_digit)).length == 0)
        return false;
    if ((whole.length || !fraction.length) && !slice_to_number(whole, &value))
        return false;
    skip_spaces(text);

    struct slice name = take_while(text, is_letter);
    uint64_t size = name.length ? unit_size(units, name) : bare;

    skip_spaces(text);
    /* "1.000" is one byte to some and a thousand to others. */
    if (size == 0 || (size == 1 && fraction.length))
        return false;
    for (size_t i = fraction.length; i-- > 0;)
        part = (part + (uint64_t)(fraction.data[i] - '0') * size) / 10;
    return !__builtin_mul_overflow(value, size, &value) &&
           !__builtin_add_overflow(*total + part, value, total) && *total < 1ULL << 62;
}

bool size_parse(struct slice text, uint64_t *bytes, struct diag *diag)
{
    struct slice rest = slice_trim(text);
    uint64_t total = 0;

    if (rest.length && memchr(rest.data, ',', rest.length))
        return diag_quote(diag, text, "has a comma, which is ambiguous; write 1500kB or 1.5MB");
    if (!take_quantity(&rest, size_units, 1, &total) || rest.length)
        return diag_quote(diag, text, "is not a size such as 4096, 10MB or 1.5GiB");
    *bytes = total;
    return true;
}

const char *size_format(uint64_t bytes, char text[SIZE_TEXT_SIZE])
{
    const struct unit *unit = size_units;

    /* 999,950 rounds to 1000.0 kB, which reads better as 1 MB. */
    while (unit->size > 1 && bytes < unit->size - unit->size / 20000)
        unit++;

    uint64_t tenths = (uint64_t)((double)bytes * 10 / (double)unit->size + 0.5);
    struct slice names = slice_of(unit->names), name = slice_split(&names, ' ');

    if (tenths % 10)
        snprintf(text, SIZE_TEXT_SIZE, "%u.%u %.*s", (unsigned)(tenths / 10),
                 (unsigned)(tenths % 10), SLICE_ARGS(name));
    else
        snprintf(text, SIZE_TEXT_SIZE, "%u %.*s", (unsigned)(tenths / 10), SLICE_ARGS(name));
    return text;
}

bool duration_parse(struct slice text, int64_t *ms, struct diag *diag)
{
    struct slice rest = slice_trim(text);
    uint64_t total = 0, bare = slice_equals(rest, SLICE("0"));

    do {
        if (!take_quantity(&rest, duration_units, bare, &total))
            return diag_quote(diag, text,
                              "is not a duration with a unit, such as 90s, 10m or 1h30m");
    } while (rest.length);
    *ms = (int64_t)total;
    return true;
}

const char *duration_format(int64_t ms, char text[DURATION_TEXT_SIZE])
{
    uint64_t rest = ms > 0 ? (uint64_t)ms : 0;
    const struct unit *unit = duration_units + 1; /* days are clearer than weeks */

    while (unit->size > 1 && rest < unit->size)
        unit++;
    if (unit->size <= 1)
        snprintf(text, DURATION_TEXT_SIZE, rest ? "%ums" : "%us", (unsigned)rest);
    else if (unit[1].size == 1 && rest % 1000)
        snprintf(text, DURATION_TEXT_SIZE, "%.3gs", (double)rest / 1000);
    else if (rest % unit->size < unit[1].size)
        snprintf(text, DURATION_TEXT_SIZE, "%" PRIu64 "%c", rest / unit->size, unit->names[0]);
    else
        snprintf(text, DURATION_TEXT_SIZE, "%" PRIu64 "%c%u%c", rest / unit->size, unit->names[0],
                 (unsigned)(rest % unit->size / unit[1].size), unit[1].names[0]);
    return text;
}

static bool take_digits(struct slice *text, size_t count, int most, int *value)
{
    uint64_t number;

    if (text->length < count || !slice_to_number(slice_take(*text, count), &number) ||
        number > (uint64_t)most)
        return false;
    *value = (int)number;
    *text = slice_skip(*text, count);
    return true;
}

static bool take_date(struct slice *text, int64_t *ms)
{
    struct tm date = {0};
    int day;

    if (!take_digits(text, 4, 9999, &date.tm_year) || !take_prefix(text, SLICE("-")) ||
        !take_digits(text, 2, 12, &date.tm_mon) || !take_prefix(text, SLICE("-")) ||
        !take_digits(text, 2, 31, &day) || date.tm_mon == 0)
        return false;
    date.tm_year -= 1900;
    date.tm_mon -= 1;
    date.tm_mday = day;
    *ms = (int64_t)timegm(&date) * 1000;
    return date.tm_mday == day; /* timegm() turns 30 February into March */
}

/* HH:MM[:SS[.FFF]] */
static bool take_time_of_day(struct slice *text, int64_t *ms)
{
    int hour, minute, second = 0;

    if (!take_digits(text, 2, 23, &hour) || !take_prefix(text, SLICE(":")) ||
        !take_digits(text, 2, 59, &minute) ||
        (take_prefix(text, SLICE(":")) && !take_digits(text, 2, 60, &second)))
        return false;
    *ms = ((int64_t)hour * 3600 + (int64_t)minute * 60 + second) * 1000;
    if (!take_prefix(text, SLICE(".")))
        return true;

    struct slice fraction = take_while(text, is_digit);
    int64_t weight = 100;

    for (size_t i = 0; i < fraction.length; i++, weight /= 10)
        *ms += (fraction.data[i] - '0') * weight;
    return fraction.length > 0;
}

bool time_parse(struct slice text, int64_t *wall_ms, struct diag *diag)
{
    struct slice rest = slice_trim(text);
    int64_t date = 0, time = 0, zone = 0, sign = 1;
    bool valid = take_date(&rest, &date);

    if (valid && (take_prefix(&rest, SLICE("T")) || take_prefix(&rest, SLICE(" ")))) {
        valid = take_time_of_day(&rest, &time);
        if (take_prefix(&rest, SLICE("-")))
            sign = -1;
        if (sign < 0 || take_prefix(&rest, SLICE("+")))
            valid = valid && take_time_of_day(&rest, &zone);
        else
            take_prefix(&rest, SLICE("Z"));
    }
    if (!valid || rest.length)
        return diag_quote(diag, text, "is not a time such as 2030-01-31 or 2030-01-31T14:00:00Z");
    *wall_ms = date + time - sign * zone;
    return true;
}

const char *time_format(int64_t wall_ms, char text[TIME_TEXT_SIZE])
{
    static const int64_t end_of_9999 = 253402300799999;
    int64_t ms = wall_ms < 0 ? 0 : wall_ms > end_of_9999 ? end_of_9999 : wall_ms;
    time_t seconds = (time_t)(ms / 1000);
    struct tm parts;

    size_t length = strftime(text, TIME_TEXT_SIZE, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));

    snprintf(text + length, TIME_TEXT_SIZE - length, ".%03uZ", (unsigned)(ms % 1000));
    return text;
}
