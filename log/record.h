/* One record of the audit log. It borrows all of its text; zeroed members are left out. */
#pragma once

#include "common/buffer.h"
#include "common/net/address.h"
#include "common/reason.h"

enum record_event {
    EVENT_CONNECT,
    EVENT_SEND,
    EVENT_REQUEST,
    EVENT_CLOSE,
    EVENT_DNS,
    EVENT_PACKET,
    EVENT_CHANGE,
    EVENT_APPROVAL,
    EVENT_ALERT,
    EVENT_DAEMON,
};

enum via { VIA_NONE, VIA_HTTP, VIA_CONNECT, VIA_SOCKS5, VIA_TRANSPARENT, VIA_PUBLISHED };
enum mode { MODE_NONE, MODE_INTERCEPT, MODE_BYPASS, MODE_TCP, MODE_PLAIN };
enum outcome { OUTCOME_NONE, OUTCOME_ALLOW, OUTCOME_BLOCK, OUTCOME_WOULD_BLOCK };

/* What one request to a model used. */
struct model_usage {
    struct slice model; /* empty if there is no usage */
    uint64_t input, output, cache_read, cache_write;
    uint64_t cost;  /* in NANO_DOLLARS */
    bool priced;    /* else the cost is not known */
    bool estimated; /* the provider never said */
};

static inline uint64_t model_usage_tokens(const struct model_usage *usage)
{
    return usage->input + usage->output + usage->cache_read + usage->cache_write;
}

struct record {
    enum record_event event;
    int64_t time_ms; /* 0 means now */
    struct slice sandbox;
    struct slice run_of; /* if that is a run's, the one that it extends; the supervisor adds it */
    struct slice instance, parent, ancestors, labels; /* see log/attribution.h */
    uint64_t conn;
    struct endpoint client;
    uint64_t pid;              /* of the process that made a run's connection, inside the jail */
    struct slice program, cwd; /* its executable and its folder; at a run's start, the folder */
    enum via via;
    struct slice host;
    uint16_t port;
    struct address address;
    enum mode mode;
    enum outcome verdict;
    enum reason reason;
    struct slice rule; /* its id */
    struct slice method, path;
    struct slice api;
    struct slice actions;     /* a line for each, of NAME=VALUE with tabs between */
    uint64_t actions_omitted; /* those that had no room */
    struct model_usage usage;
    struct slice tools_removed; /* the provider's, with commas between */
    uint16_t status;
    uint64_t bytes_up, bytes_down, ms; /* always written for EVENT_REQUEST and EVENT_CLOSE */
    struct slice capture;              /* see log/capture.h */
    struct slice command;              /* at a run's start */
    uint16_t exit_status;              /* see record_has_exit_status() */
    /* The kind of thing within the event: a DNS type, "udp", "start", "approve", "new_host"; for
     * EVENT_CLOSE, "tunnel" if its bytes belong to no request. */
    struct slice kind;
    struct slice detail;      /* what happened, in words */
    struct slice fix;         /* what would have allowed it, from fix_pack() */
    struct slice user;        /* who made a change or a decision */
    struct slice login, note; /* for a change: who had logged in, and why it was made */
    struct slice added, removed,
        settings;         /* JSON in ASCII, and never read back; see rule_history.h */
    struct slice machine; /* the writer adds it */
    uint64_t count;       /* how many like it this record stands for, if more than one */
};

enum {
    RECORD_VERSION = 1,
    EVENT_COUNT = EVENT_DAEMON + 1,
    OUTCOME_COUNT = OUTCOME_WOULD_BLOCK + 1,
    /* Longer texts are cut to these lengths in the log. */
    RECORD_WORD_MAX = 256,
    RECORD_PROSE_MAX = 2048, /* detail and fix */
    RECORD_FILE_MAX = 1024,  /* program and cwd */
    RECORD_PATH_MAX = 4096,
    RECORD_ACTIONS_MAX = 4096,
    RECORD_LABELS_MAX = 4096,
    /* No line that record_format() makes is longer, whatever has to be escaped. */
    RECORD_LINE_MAX = 128 * 1024,
};

/* The details of the EVENT_CHANGE records that open and close a run. */
#define RUN_STARTED "run"
#define RUN_ENDED "run ended"

/* The kind of a request's record whose detail lists the releases that its answer left out. */
#define RECORD_KIND_WITHHELD "withheld"

/* The names that the log uses; "" for the zero of all but events. */
const char *event_name(enum record_event event);
const char *via_name(enum via via);
const char *mode_name(enum mode mode);
const char *outcome_name(enum outcome outcome);

/* Appends the members from "event" on as JSON, each after a comma. */
void record_format(const struct record *record, struct buffer *out);

/* How many occurrences the record stands for: at least one. */
static inline uint64_t record_weight(const struct record *record)
{
    return record->count ? record->count : 1;
}

/* True if its bytes are in no other record, so that adding such records up gives the total. */
static inline bool record_owns_bytes(const struct record *record)
{
    return record->event == EVENT_REQUEST ||
           (record->event == EVENT_CLOSE && slice_equals(record->kind, SLICE("tunnel")));
}

/* True at the end of a run, unless `egressctl run` was killed. */
static inline bool record_has_exit_status(const struct record *record)
{
    return record->event == EVENT_CHANGE && slice_equals(record->kind, SLICE("exit"));
}
