/* Which limits bind a destination, and a spent one in words, for the proxy and `check` alike. */
#include "rules/limit.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/units.h"

/* A regular expression that gives up counts as a match. */
bool limit_scope_covers(const struct limit_scope *scope, const struct host *host,
                        const struct address *address, uint16_t port)
{
    struct host given;

    if (!scope->host || pattern_match(scope->host, host, port) != MATCH_NO)
        return true;
    if (!address || !address->family)
        return false;
    host_from_address(address, &given);
    return pattern_match(scope->host, &given, port) != MATCH_NO;
}

bool limit_set_meters(const struct limit_set *set, const struct host *host, uint16_t port)
{
    for (size_t i = 0; i < set->count; i++) {
        const struct limit_scope *at = &set->scopes[i];

        if ((at->caps[LIMIT_TOKENS] != LIMIT_NONE || at->caps[LIMIT_COST] != LIMIT_NONE) &&
            limit_scope_covers(at, host, NULL, port))
            return true;
    }
    return false;
}

/* Twice what would have been needed, rounded up to two digits. */
static uint64_t roomier_cap(const struct shortfall *shortfall)
{
    uint64_t wanted = shortfall->wanted;
    uint64_t needed = shortfall->used + (wanted > 1 ? wanted : 0), step = 1;

    if (wanted > LIMIT_LARGEST || needed > LIMIT_LARGEST / 4)
        return LIMIT_NONE;
    if (shortfall->kind == LIMIT_DURATION)
        return (2 * shortfall->used / 60000 + 1) * 60000;
    while (2 * needed / step >= 100)
        step *= 10;
    if (shortfall->kind == LIMIT_COST && 2 * needed < NANO_DOLLARS)
        return NANO_DOLLARS;
    return needed ? (2 * needed + step - 1) / step * step : 1000;
}

bool limit_explain(const struct shortfall *shortfall, struct refusal *refusal)
{
    const struct limit_scope *scope = shortfall->scope;
    enum limit_kind kind = shortfall->kind;
    uint64_t cap = scope->caps[kind];
    char *flag = xasprintf("--%s", limit_kind_name(kind)), text[LIMIT_TEXT_SIZE];
    struct buffer what = {0};
    struct fix fix;

    buffer_printf(&what, "the %s limit of %s%s", limit_kind_name(kind),
                  kind == LIMIT_COST ? "$" : "", limit_format(kind, cap, text));
    FIX_SET(&fix, shortfall->owner, "limit", flag,
            limit_format(kind, roomier_cap(shortfall), text));
    if (scope->window) {
        buffer_printf(&what, " per %s", limit_window_name(scope->window));
        FIX_ADD(&fix, "--per", limit_window_name(scope->window));
    }
    if (scope->host) {
        buffer_printf(&what, " for %s", pattern_text(scope->host));
        FIX_ADD(&fix, "--host", pattern_text(scope->host));
    }
    if (shortfall->inherited)
        buffer_printf(&what, " in the sandbox %s", shortfall->owner);
    if (shortfall->used < cap && !limit_is_on_models(kind))
        buffer_printf(&what, " leaves %" PRIu64 " bytes, and %" PRIu64 " are needed",
                      cap - shortfall->used, shortfall->wanted);
    else
        buffer_printf(&what, " is %s", kind == LIMIT_CONNECTIONS ? "reached" : "used up");
    refusal_set(refusal, REASON_BUDGET_EXHAUSTED, "%s", buffer_text(&what));
    refusal->fix = fix;
    buffer_free(&what);
    free(flag);
    return false;
}
