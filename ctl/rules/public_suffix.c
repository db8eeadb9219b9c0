#include "ctl/rules/public_suffix.h"

#include <stdlib.h>

#include <libpsl.h>

bool suffix_is_public(const struct pattern *pattern)
{
    static psl_ctx_t *list; /* kept, since a file may bring thousands of wildcards */

    if (pattern->kind != PATTERN_WILDCARD)
        return false;
    if (!list)
        list = psl_latest(NULL);

    char *suffix = slice_dup(slice_skip(pattern->host, strlen("*.")));
    bool public = list && psl_is_public_suffix2(list, suffix, PSL_TYPE_ANY | PSL_TYPE_NO_STAR_RULE);

    free(suffix);
    return public;
}
