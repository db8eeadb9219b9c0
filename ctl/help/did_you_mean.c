#include "ctl/help/did_you_mean.h"

enum { LONGEST_WORD = 40, FAR = 1000 };

/* What other tools call the same thing. */
static const struct {
    const char *typed, *meant;
} synonyms[] = {
    {"list", "ls"},     {"ls", "list"},       {"list", "rules"},
    {"ls", "rules"},    {"rm", "remove"},     {"remove", "rm"},
    {"delete", "rm"},   {"delete", "remove"}, {"add", "create"},
    {"add", "set"},     {"create", "add"},    {"exec", "run"},
    {"quota", "limit"}, {"budget", "limit"},  {"deny-host", "block-host"},
};

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* Insertions, deletions, replacements and swaps of neighbours, ignoring letter case. */
static size_t count_edits(struct slice a, struct slice b)
{
    size_t cost[LONGEST_WORD + 1][LONGEST_WORD + 1];

    for (size_t i = 0; i <= a.length; i++) {
        for (size_t j = 0; j <= b.length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            char x = ascii_lower(a.data[i - 1]), y = b.data[j - 1];

            cost[i][j] =
                smaller(smaller(cost[i - 1][j], cost[i][j - 1]) + 1, cost[i - 1][j - 1] + (x != y));
            if (i > 1 && j > 1 && x == b.data[j - 2] && ascii_lower(a.data[i - 2]) == y)
                cost[i][j] = smaller(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[a.length][b.length];
}

/* Lower is nearer: a synonym, then a slip of the fingers, then a part of the name. */
static size_t distance(struct slice typed, struct slice name)
{
    if (typed.length == 0 || typed.length > LONGEST_WORD || name.length > LONGEST_WORD)
        return FAR;
    for (size_t i = 0; i < COUNT_OF(synonyms); i++)
        if (slice_equals(typed, slice_of(synonyms[i].typed)) &&
            slice_equals(name, slice_of(synonyms[i].meant)))
            return 0;

    size_t edits = count_edits(typed, name);

    if (edits <= smaller((typed.length + 1) / 3, 3))
        return edits;
    if (typed.length >= 3 && memmem(name.data, name.length, typed.data, typed.length))
        return slice_starts_with(name, typed) ? 4 : 5;
    return FAR;
}

bool suggest_command(const char *words, const char *word, struct diag *diag)
{
    const char *space = *words ? " " : "";
    const struct command *command;
    struct slice best = {0};
    size_t least = FAR;

    for (size_t i = 0; (command = command_at(i, NULL)); i++) {
        if (*words && !command_is_under(command, slice_of(words)))
            continue;

        struct slice rest = slice_of(command->name + strlen(words) + strlen(space));

        /* A later word of the name counts too, but for less: "verify" finds "log verify". */
        for (size_t penalty = 0; rest.length; penalty += 2) {
            struct slice part = slice_split(&rest, ' ');
            size_t score = distance(slice_of(word), part) + penalty;

            if (score < least) {
                least = score;
                best = (struct slice){command->name, part.data + part.length - command->name};
            }
        }
    }
    if (best.length)
        return diag_set(diag, "unknown command `%s%s%.60s`; did you mean `egressctl %.*s`?", words,
                        space, word, SLICE_ARGS(best));
    return diag_set(diag, "unknown command `%s%s%.60s`; `egressctl %s%s--help` lists them", words,
                    space, word, words, space);
}

static void weigh_flag(const struct flag *flag, struct slice typed, const struct flag **best,
                       size_t *least)
{
    size_t score = distance(typed, slice_of(flag->name));

    if (score < *least) {
        *least = score;
        *best = flag;
    }
}

const struct flag *suggest_flag(const struct command *command, struct slice typed)
{
    const struct flag *flag, *best = NULL;
    size_t least = FAR;

    for (size_t i = 0; command && (flag = command_flag_at(command, i)); i++)
        weigh_flag(flag, typed, &best, &least);
    for (flag = global_flags; flag->name; flag++)
        weigh_flag(flag, typed, &best, &least);
    return best;
}
