/* One record of the audit log. It borrows all of its text; zeroed members are left out. */
#pragma once

#include "common/address.h"
#include "common/buffer.h"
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

enum via { VIA_NONE, VIA_HTTP, VIA_CONNECT, VIA_SOCKS5, VIA_TRANSPARENT };
enum mode { MODE_NONE, MODE_INTERCEPT, MODE_BYPASS, MODE_TCP, MODE_PLAIN };
enum outcome { OUTCOME_NONE, OUTCOME_ALLOW, OUTCOME_BLOCK, OUTCOME_WOULD_BLOCK };

struct record {
    enum record_event event;
    int64_t time_ms; /* 0 means now */
    struct slice sandbox;
    uint64_t conn;
    struct endpoint client;
    enum via via;
    struct slice host;
    uint16_t port;
    struct address address;
    enum mode mode;
    enum outcome verdict;
    enum reason reason;
    struct slice rule; /* its id */
    struct slice method, path;
    uint16_t status;
    uint64_t bytes_up, bytes_down, ms; /* always written for EVENT_REQUEST and EVENT_CLOSE */
    /* The kind of thing within the event: a DNS type, "udp", "start", "approve", "new_host"; for
     * EVENT_CLOSE, "tunnel" if its bytes belong to no request. */
    struct slice kind;
    struct slice detail; /* what happened, in words */
    struct slice fix;    /* the command that would have allowed it */
    struct slice user;   /* who made a change or a decision */
    uint64_t count;      /* how many like it this record stands for, if more than one */
};
