/* The jail's mounts, as data. Making a plan changes nothing; ctl/jail/mount_steps.h carries it out.
 * Every path in it is absolute and has no symbolic link before its last name. */
#pragma once

#include "common/buffer.h"
#include "ctl/jail/paths.h"

enum mount_kind {
    /* Guards restrict the host's files where they are, in this order. */
    MOUNT_WRITABLE,  /* stays as it is, whatever guards a folder above it */
    MOUNT_OVERLAY,   /* writes to the folder go to the stage */
    MOUNT_READ_ONLY, /* with all that is inside it */
    MOUNT_PIN,       /* cannot be renamed or removed */
    MOUNT_REDIRECT,  /* the file appears as a symbolic link to `text` */
    MOUNT_HIDE,      /* appears empty */
    /* The layout then decides what is at a path. Of the host's files it shows the guarded view. */
    MOUNT_EMPTY,         /* a read-only folder that holds only what later steps put in it */
    MOUNT_SCRATCH,       /* a writable folder on the stage, with these `permissions` */
    MOUNT_HOME,          /* the folder that `text` names, even if a guard hides that */
    MOUNT_HOME_OVERLAY,  /* the same, but writes go to the stage */
    MOUNT_SHOW,          /* the host's, read-only */
    MOUNT_SHOW_WRITABLE, /* the host's */
    MOUNT_SOCKET,        /* the host's, even if a guard hides it */
    MOUNT_TERMINALS,     /* a devpts of the jail's own */
    MOUNT_LINK,          /* a symbolic link to `text` */
    MOUNT_FILE,          /* a read-only file that holds `text` */
    MOUNT_COPY,          /* the same inside a MOUNT_SCRATCH, to be changed or replaced */
    /* In ctl/jail/etc_layer.h's place: a file that holds `text`, whatever becomes of the host's. */
    MOUNT_ETC_FILE,
};

struct mount_step {
    enum mount_kind kind;
    char *path;
    struct buffer text;
    mode_t permissions;
    unsigned id; /* names its folder on the stage */
};

/* Owns its steps. A zeroed one is empty. */
struct mount_plan {
    struct mount_step *steps;
    size_t count;
    unsigned next_id;
    bool sealed; /* what the layout does not make writable is read-only */
};

/* The step is valid until the plan next changes. In the layout, it replaces any other at `path`. */
struct mount_step *mount_plan_add(struct mount_plan *plan, enum mount_kind kind, const char *path);
void mount_plan_add_text(struct mount_plan *plan, enum mount_kind kind, const char *path,
                         struct slice text);
void mount_plan_add_scratch(struct mount_plan *plan, const char *path, mode_t permissions);

/* Adds a step for the file that `named` leads to, and the links on the way that would be hidden.
 * MOUNT_SHOW is left out if the file shows already. */
void mount_plan_show(struct mount_plan *plan, enum mount_kind kind, const char *named);

/* Repeats, in the layout, those of the host's links that it would hide. */
void mount_plan_keep_links(struct mount_plan *plan, const struct paths *links);

/* Puts the steps in the order in which they are to be taken. */
void mount_plan_sort(struct mount_plan *plan);
void mount_plan_free(struct mount_plan *plan);

static inline bool mount_is_guard(enum mount_kind kind)
{
    return kind < MOUNT_EMPTY;
}

static inline bool mount_is_layout(enum mount_kind kind)
{
    return kind >= MOUNT_EMPTY && kind != MOUNT_ETC_FILE;
}

/* The step of this kind at `path`, or NULL. */
const struct mount_step *mount_plan_find(const struct mount_plan *plan, enum mount_kind kind,
                                         const char *path);

/* The innermost step of the layout at or above `path`, or NULL. */
const struct mount_step *mount_plan_holder(const struct mount_plan *plan, const char *path);

/* What the command can do with the host's file at `path`. */
enum host_access { HOST_HIDDEN, HOST_READ_ONLY, HOST_WRITABLE };
enum host_access mount_plan_access(const struct mount_plan *plan, const char *path);

/* The first of the host's `links` that a command could have made in an earlier run; or NULL. */
const char *mount_plan_could_plant(const struct mount_plan *plan, const struct paths *links);
