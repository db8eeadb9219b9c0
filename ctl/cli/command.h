/* What a command of egressctl is, and what it is given. Its table entry feeds the parser, --help,
 * the manual page and shell completion. */
#pragma once

#include "common/store/state.h"

/* A command that runs a program fails with the last, since 1 would pass for the program's. */
enum { EXIT_DONE = 0, EXIT_REFUSED = 1, EXIT_USAGE = 2, EXIT_NO_JAIL = 125 };

/* Tables of flags end with a zeroed entry. */
struct flag {
    const char *name;  /* "method", for --method */
    const char *value; /* "METHODS"; NULL if it takes none */
    const char *help;
    char letter; /* 'f', for -f */
    bool repeats;
};

/* A flag with its value, or an operand. */
struct argument {
    const struct flag *flag; /* NULL for an operand */
    const char *value;
};

struct invocation {
    const struct command *command;
    struct state state;     /* open, unless the command is stateless */
    const char *state_path; /* as given with --state, or NULL */
    const char *sandbox;    /* a valid name; it exists, unless the command is stateless */
    bool sandbox_given, json;
    const struct argument *arguments; /* in the order typed, without the global options */
    size_t argument_count;
    char **operands; /* ends with NULL */
    size_t operand_count;
};

enum { OPERANDS_ANY = -1 };

/* Tables of commands end with a zeroed entry. */
struct command {
    const char *name;     /* "rules", or "ca export"; the longest name that fits is chosen */
    const char *operands; /* "PATTERN..." */
    int min_operands, max_operands;
    const char *summary;         /* one line */
    const char *details;         /* paragraphs, or NULL */
    const char *examples;        /* one command a line */
    const struct flag *flags[3]; /* tables, so that commands can share one */
    bool stateless;              /* it needs no state directory */
    bool runs_program;           /* its first operand ends the flags */
    bool flags_follow;           /* but not that operand, which names a profile: only -- does */
    int (*run)(struct invocation *invocation);
};

/* The value of the flag's last use; "" for one that takes none; NULL if it was not given. */
const char *flag_value(const struct invocation *invocation, const char *name);
bool flag_given(const struct invocation *invocation, const char *name);
bool argument_is(const struct argument *argument, const char *name);

/* Every command, in the order of the help: pass 0, 1, 2... until it returns NULL. `heading`, if
 * given, receives the title of the command's group. */
const struct command *command_at(size_t index, const char **heading);
/* NULL if there is none of exactly this name. */
const struct command *command_named(struct slice name);
/* True if the command's name is `words`, or goes on from them: "ca" and "ca export". */
bool command_is_under(const struct command *command, struct slice words);
/* The command's own flags, likewise by index. One that takes a value may be given once, unless it
 * `repeats`. */
const struct flag *command_flag_at(const struct command *command, size_t index);

enum { GLOBAL_SANDBOX, GLOBAL_STATE, GLOBAL_JSON, GLOBAL_HELP, GLOBAL_VERSION };
extern const struct flag global_flags[];
/* --note, for a command that makes a change. */
extern const struct flag note_flags[];
