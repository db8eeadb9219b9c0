/* What the files of the chain share. */
#pragma once

#include "content/decoder.h"
#include "proxy/core/chain.h"
#include "proxy/core/stage.h"

/* A passage stops while this much waits for the next one. */
enum { BACKLOG_MAX = 64 * 1024 };

enum passage_state {
    PASSAGE_BEFORE_HEAD,
    PASSAGE_AT_HEAD,
    PASSAGE_IN_BODY,
    PASSAGE_IN_MESSAGES,
    PASSAGE_AT_TRAILERS,
    PASSAGE_DONE,
};

/* One direction through one stage. Passages form a list, each reading from its own queue and
 * writing to that of the next. */
struct passage {
    struct stage *stage; /* NULL for the exit, which ends the list */
    const struct stage_direction *ops;
    struct passage *next;
    enum direction direction;
    enum passage_state state;
    bool waiting, resumed;

    struct buffer input; /* as it was sent */
    bool input_ended;
    size_t read; /* how much of `input` has been read, and is being held */

    struct body_plan plan;
    struct decoder *decoder;
    struct buffer decoded, emitted;
    bool has_emitted, shows_as_sent;

    /* For BODY_WATCH. */
    size_t shown, kept;
    uint64_t decoded_total;
    size_t mark; /* so much of `input` may go once `mark_total` decoded bytes are clear */
    uint64_t mark_total;

    struct websocket_reader messages;
    bool has_message; /* `messages` has one that the stage has not yet let go */
};

struct chain {
    struct exchange *exchange;
    struct passage *first[2], exits[2];
    bool pumping[2];
    uint32_t unasked, present; /* by their place in worker->stages */
    struct http_head response;
    size_t memory; /* what the flow has been charged */
    uint64_t work; /* bytes decoded or passed on */
    struct task next_turn;
    struct timer client_check;
};

/* The request or the response. */
struct http_head *passage_head(const struct passage *passage);
/* The head may go on to the next passage. */
void passage_release_head(struct passage *passage);
/* Moves the first `size` bytes of the input on. */
void passage_release(struct passage *passage, size_t size);
/* Notes what an operation answered. True for STAGE_NEXT. */
bool passage_note(struct passage *passage, enum stage_result result);
/* Tells the stage that it cannot be shown a body or a message, and returns its answer. `why` is the
 * refusal to give if that is of no use. */
enum stage_result passage_report(struct passage *passage, enum body_fault fault,
                                 const char *problem, struct refusal *why);

/* chain_body.c */
enum coding head_coding(const struct http_head *head);
/* The head has its plan. */
void passage_begin_body(struct passage *passage);
/* Each does one step, and returns false if there was none to do. */
bool passage_step_body(struct passage *passage);
/* chain_websocket.c */
bool passage_step_messages(struct passage *passage);

/* chain_open_stages.c. Adds the next stage that the request needs; false if there is none. */
bool chain_open_next(struct chain *chain);
/* chain.c */
struct chain *chain_new(struct exchange *exchange);
