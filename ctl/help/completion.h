/* Tab completion. The shells' scripts know no commands: they ask egressctl, and so never go stale.
 */
#pragma once

#include <stdio.h>

/* NULL for an unknown shell. */
const char *completion_script(const char *shell);

/* Prints what the last of `words` may become, one a line, each with a tab and its meaning. */
void completion_print(FILE *stream, char **words, size_t count);
