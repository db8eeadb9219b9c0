/* Decides which changes to a repository's settings reach the host: those that git's ordinary work
 * makes, such as a branch's upstream, and none that could name a program. */
#pragma once

#include "ctl/workspace/git_config.h"

/* `git_folder` holds the file of settings, in `workspace`. */
struct git_place {
    const char *git_folder, *workspace;
};

bool git_setting_is_harmless(const struct git_setting *setting, const struct git_place *place);

/* Both append words for a person, with commas between. A zeroed one is empty. */
struct git_review {
    struct buffer refused;   /* the keys that were left out */
    struct buffer addresses; /* KEY=VALUE, for each setting kept that says where git connects */
};

/* Makes in `text` the harmless changes that lead from `before` to `after`, and leaves the rest of
 * it as it is. False, with no change, if one of the three cannot be read. */
bool git_changes_apply(struct buffer *text, struct slice before, struct slice after,
                       const struct git_place *place, struct git_review *review);
void git_review_free(struct git_review *review);
