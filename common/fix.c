#include "common/fix.h"

#include "common/store/state.h"
#include "common/text.h"

/* How a command begins, and how the flag of `run` that does the same begins. */
static const struct {
    const char *command, *flag;
} run_flags[] = {
    {"allow-", "--allow-"},     {"bypass-", "--bypass-"}, {"ask-", "--ask-"},
    {"preset\n", "--preset\n"}, {"limit\n--", "--max-"},  {"proxy\n--allow-", "--allow-"},
    {"scan\n--", "--scan-"},
};

bool fix_append(struct fix *fix, struct slice argument)
{
    size_t length = strlen(fix->packed);
    bool fits = argument.length && length + argument.length + 2 <= sizeof(fix->packed);

    for (size_t i = 0; fits && i < argument.length; i++)
        fits = argument.data[i] >= ' ' && argument.data[i] <= '~';
    if (fits)
        memcpy(mempcpy(fix->packed + length, argument.data, argument.length), "\n", 2);
    else
        fix_clear(fix);
    return fits;
}

static bool append_packed(struct fix *fix, struct slice packed)
{
    while (packed.length && fix_append(fix, fix_next_argument(&packed)))
        continue;
    return fix_exists(fix);
}

static bool start(struct fix *fix, const char *sandbox)
{
    fix_clear(fix);
    return !sandbox || strcmp(sandbox, DEFAULT_SANDBOX) == 0 ||
           (fix_append(fix, SLICE("-s")) && fix_append(fix, slice_of(sandbox)));
}

void fix_set(struct fix *fix, const char *sandbox, const char *const *arguments)
{
    if (start(fix, sandbox) && fix_append(fix, slice_of(arguments[0])))
        fix_add(fix, arguments + 1);
}

void fix_add(struct fix *fix, const char *const *arguments)
{
    while (*arguments && fix_exists(fix))
        fix_append(fix, slice_of(*arguments++));
}

bool fix_unpack(struct fix *fix, struct slice packed)
{
    fix_clear(fix);
    return append_packed(fix, packed);
}

/* Returns the arguments from the command's name on. */
static struct slice split_sandbox(const struct fix *fix, struct slice *sandbox)
{
    struct slice rest = fix_pack(fix);

    *sandbox = SLICE(DEFAULT_SANDBOX);
    if (slice_starts_with(rest, SLICE("-s\n"))) {
        fix_next_argument(&rest);
        *sandbox = fix_next_argument(&rest);
    }
    return rest;
}

struct slice fix_sandbox(const struct fix *fix)
{
    struct slice sandbox;

    split_sandbox(fix, &sandbox);
    return sandbox;
}

void fix_move(struct fix *fix, const char *sandbox)
{
    struct fix old = *fix;
    struct slice unused, command = split_sandbox(&old, &unused);

    if (command.length && start(fix, sandbox))
        append_packed(fix, command);
}

static void append_quoted(struct buffer *out, struct slice packed)
{
    while (packed.length) {
        text_shell_word(out, fix_next_argument(&packed));
        if (packed.length)
            buffer_append_byte(out, ' ');
    }
}

bool fix_format_command(const struct fix *fix, struct buffer *out)
{
    if (!fix_exists(fix))
        return false;
    buffer_append(out, SLICE("egressctl "));
    append_quoted(out, fix_pack(fix));
    return true;
}

bool fix_format_run_flags(const struct fix *fix, const char *sandbox, struct buffer *out)
{
    struct slice owner, command = split_sandbox(fix, &owner);

    for (size_t i = 0; slice_equals(owner, slice_of(sandbox)) && i < COUNT_OF(run_flags); i++) {
        struct buffer flags = {0};

        if (!slice_starts_with(command, slice_of(run_flags[i].command)))
            continue;
        buffer_append(&flags, slice_of(run_flags[i].flag));
        buffer_append(&flags, slice_skip(command, strlen(run_flags[i].command)));
        append_quoted(out, buffer_slice(&flags));
        buffer_free(&flags);
        return true;
    }
    return false;
}
