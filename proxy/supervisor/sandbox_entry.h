/* One sandbox as the supervisor knows it, and how the proxy process is told about it. */
#pragma once

#include "proxy/supervisor/config.h"
#include "proxy/supervisor/listen_sockets.h"
#include "proxy/supervisor/proxy_link.h"
#include "proxy/supervisor/secret_values.h"

/* The parts that are passed on, each of which can be at fault by itself. */
enum part { PART_POLICY, PART_SECRETS, PART_SPEC, PARTS };
enum { TEXT_PARTS = PART_SPEC };

/* The contents of a file, which may have been absent. */
struct text {
    char *data;
    size_t length;
    bool known, absent;
};

struct sandbox_entry {
    uint64_t id;
    struct sandbox_spec spec;
    struct socket_set sockets; /* of the spec's ports */
    struct socket_set handed;  /* by a jail, or by a firewall */
    struct attached_run *run;  /* if it is attached */
    struct logger *logger;     /* which is told of each policy that compiles */
    char *faults[PARTS];
    bool loaded;        /* the spec is one that could be put into force */
    bool attached;      /* it belongs to a control connection, which frees it */
    bool dropped;       /* it is no longer served, and never will be */
    bool pause_unsaved; /* it is paused, whatever its file says */
    bool announced;     /* the proxy process has the spec, and all of its descriptors */
    bool was_sound;     /* the daemon before this one served it, and found no fault */
    bool has_usage;     /* it has been sent a usage file */

    /* The entry's own. */
    const struct state *state;
    struct proxy_link *link;
    struct secret_values *values;
    const char *policy_file;
    struct text good[TEXT_PARTS]; /* the last that compiled, for a new proxy process */
    unsigned unanswered[PARTS];
    uint64_t usage_stamp, usage_id;
    bool policy_unsaved;   /* the policy in force is newer than its file ... */
    uint64_t policy_stamp; /* ... as long as that has this stamp */
};

/* `policy_file` is NULL for the policy in the sandbox's folder. */
struct sandbox_entry *sandbox_entry_new(const struct state *state, struct proxy_link *link,
                                        struct secret_values *values, const char *name,
                                        const char *policy_file);
/* Its memory lasts until the proxy process has answered for it. */
void sandbox_entry_free(void *object);

/* Keeps the fault for `status`, and fails the completion with it. */
void sandbox_entry_fail(struct sandbox_entry *entry, enum part part, const char *fault,
                        struct completion *completion);

/* Sends the spec and the sockets, with the files that the proxy process lacks. */
void sandbox_entry_send_spec(struct sandbox_entry *entry, struct completion *completion);
/* Reads the policy or the secrets, and sends them unless they are those in force. */
void sandbox_entry_reread(struct sandbox_entry *entry, enum part part,
                          struct completion *completion);
/* Sends text that comes from no file. */
void sandbox_entry_send_text(struct sandbox_entry *entry, enum part part, struct slice bytes,
                             struct completion *completion);
/* Sends word that the file is absent. */
void sandbox_entry_send_absence(struct sandbox_entry *entry, enum part part,
                                struct completion *completion);
/* Sends a policy that could not be stored. It stays in force until the file changes. */
void sandbox_entry_enforce(struct sandbox_entry *entry, struct slice policy,
                           struct completion *completion);
/* That policy, or nothing. */
struct slice sandbox_entry_unsaved_policy(const struct sandbox_entry *entry);
/* Sends all that was in force to a new proxy process. */
void sandbox_entry_replay(struct sandbox_entry *entry, struct completion *completion);
/* Closes its sockets, and has the proxy process forget it. */
void sandbox_entry_drop(struct sandbox_entry *entry, struct completion *completion);

/* True if someone made its folder anew. If only the usage file is another, or is damaged, that will
 * go with the next spec. */
bool sandbox_entry_is_replaced(struct sandbox_entry *entry);
