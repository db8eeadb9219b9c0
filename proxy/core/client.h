/* One connection from a sandbox, whatever it comes to speak. It owns its stream, and writes the
 * `connect` and `close` records. */
#pragma once

#include "proxy/core/worker.h"
#include "proxy/io/stream.h"

struct client;

/* Whoever is speaking with the client now. Each is optional. */
struct client_ops {
    void (*timed_out)(struct client *client); /* client->timer */
    void (*wind_down)(struct client *client); /* the daemon stops: take no more requests */
    void (*release)(struct client *client);   /* free client->front */
    /* Every few seconds after a restart: move the client to the new daemon, and fail no request. */
    void (*retire)(struct client *client);
};

/* The process of a run that made a connection. */
struct client_program {
    uint32_t pid;
    struct slice path, cwd;
    char text[];
};

struct client {
    struct worker *worker;
    uint64_t id, listener_id;
    struct endpoint peer;
    const struct sandbox *sandbox;  /* NULL until it is known */
    struct client_program *program; /* owned; NULL unless it is known */
    struct stream *stream;
    const struct client_ops *ops;
    void *front;
    struct timer timer;

    bool jailed; /* it is a command of `egressctl run` */
    enum via via;
    enum mode mode;
    /* Where the connection leads; for VIA_HTTP, where its last request did. */
    struct destination destination;
    bool awaits_name; /* it gave only an address, and has not yet named a host */

    /* The last `connect` record. */
    enum outcome outcome;
    char rule[RULE_ID_SIZE];
    enum reason reason;
    uint64_t ticket; /* until it is known to be written */

    struct refusal *trouble; /* the first thing that went wrong, for the `close` record */
    bool refused;            /* `trouble` is the answer to every request */
    bool signed_in;          /* with NTLM or Negotiate: its origin connections are its alone */
    bool tunnelled;
    struct address address; /* of its tunnel */
    uint64_t bytes_up, bytes_down;
    int64_t opened_ms;

    TAILQ_HEAD(, flow) flows;
    bool closed;
    enum stream_closing closing;
    struct task task;
    TAILQ_ENTRY(client) link;
};

struct client *client_new(struct worker *worker, uint64_t listener_id, int fd,
                          const struct endpoint *peer);

/* Releases whoever spoke with the client, and gives it and its stream to the next. */
void client_hand_over(struct client *client, const struct client_ops *ops, void *front,
                      const struct stream_handler *handler);

/* Finds the client's sandbox, and takes a place among its connections. */
bool client_identify(struct client *client, const struct credentials *credentials,
                     struct refusal *refusal);

/* A record with what is known about the connection. */
struct record client_record(const struct client *client, enum record_event event);
/* Writes a `connect` record for client->destination. `refusal` is NULL unless it is denied. */
void client_announce(struct client *client, const struct verdict *verdict,
                     const struct refusal *refusal);
/* Whether that record is written. If not, log_queue_await() with client->ticket tells when it is.
 */
bool client_is_on_record(struct client *client);

/* Remembers the first trouble, for the `close` record. */
void client_note(struct client *client, const struct refusal *trouble);

/* Ends the connection and its flows, and frees it on a later turn. `why` is NULL if all is well. */
void client_close(struct client *client, enum stream_closing how, const struct refusal *why);
/* The same with a reason and a plain message. */
void client_fail(struct client *client, enum stream_closing how, enum reason reason,
                 const char *message);

/* A new snapshot has been adopted: finds the sandbox in it, and judges the flows again. */
void client_review(struct client *client);
