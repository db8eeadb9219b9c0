/* The cure for a refusal: the arguments of one egressctl command, kept apart and unquoted. It is
 * shown as a command or as flags of `run`; ctl/rules/fix_rule.h gives the rule that it adds. */
#pragma once

#include "common/buffer.h"

/* A plain value; a zeroed one is no fix. */
struct fix {
    char packed[768]; /* a string: each argument in printable ASCII, and a newline after it */
};

/* FIX_SET(&refusal->fix, sandbox, "preset", "npm"). The sandbox may be NULL. */
#define FIX_SET(fix, sandbox, ...) fix_set(fix, sandbox, (const char *const[]){__VA_ARGS__, NULL})
#define FIX_ADD(fix, ...) fix_add(fix, (const char *const[]){__VA_ARGS__, NULL})

/* `arguments` ends with NULL. A fix that would not fit, or is not printable, becomes no fix rather
 * than a different command, and adding to no fix does nothing. */
void fix_set(struct fix *fix, const char *sandbox, const char *const *arguments);
void fix_add(struct fix *fix, const char *const *arguments);

/* Appends one argument, which may be the first. False, leaving no fix, if it cannot. */
bool fix_append(struct fix *fix, struct slice argument);

static inline bool fix_exists(const struct fix *fix)
{
    return fix->packed[0] != '\0';
}

static inline void fix_clear(struct fix *fix)
{
    fix->packed[0] = '\0';
}

/* The form in which a record carries it, and the way back. Bytes that are malformed give no fix. */
static inline struct slice fix_pack(const struct fix *fix)
{
    return slice_of(fix->packed);
}
bool fix_unpack(struct fix *fix, struct slice packed);

/* Takes the first argument off what fix_pack() gave. */
static inline struct slice fix_next_argument(struct slice *packed)
{
    return slice_split(packed, '\n');
}

/* The sandbox that the command acts on, and the same command for another. */
struct slice fix_sandbox(const struct fix *fix);
void fix_move(struct fix *fix, const char *sandbox);

/* These append text that is safe to paste into a shell, or return false if there is none. */

/* "egressctl -s job allow-host a.test" */
bool fix_format_command(const struct fix *fix, struct buffer *out);
/* "--allow-host a.test": what would have done the same for a run whose sandbox is `sandbox`. */
bool fix_format_run_flags(const struct fix *fix, const char *sandbox, struct buffer *out);
