/* The APIs whose requests rules can judge. Each is a reader: pure functions from bytes to actions,
 * which the daemon, `check` and the fuzzers all call. To add one, define its `struct api` in a file
 * of its own and list it in api.c. */
#pragma once

#include "api/action.h"

/* Of a fact that the action has, but that cannot be told. Every filter's condition holds for it. */
#define API_FACT_UNKNOWN SLICE("(unknown)")

/* A request, or one message on the WebSocket that it opened. All is borrowed. */
struct api_request {
    struct slice host, method, path, query; /* as sent; the query without its ? */
    size_t prefix_length; /* of a mirror's folder in the path; see package_prefix_length() */
    bool has_body, opens_websocket, is_message;
    struct slice body; /* decoded; only its start, if the plan asked for no more */

    /* These may be NULL. `header` gives how many fields have the name, and the value of one. */
    size_t (*header)(void *context, struct slice name, struct slice *value);
    /* Appends what an earlier answer said of an id; see `remember`. */
    void (*recall)(void *context, struct slice id, struct buffer *out);
    void *context;
};

/* How much of a body its reader needs. */
struct api_plan {
    size_t limit;     /* the most to hold, of a body or a message; 0 if it is not looked at */
    const char *name; /* for a refusal: "a GraphQL request" */
    /* If set, only the start is held, until this finds it enough. `progress` starts zeroed, and is
     * for going on where the last call stopped. */
    bool (*has_enough)(struct slice start, size_t progress[2]);
};

/* A refusal in the API's own form. */
struct api_reply {
    /* In. */
    const char *reason; /* "not_allowed" */
    const char *message;
    const char *fix; /* a command, or "" */
    /* Out. Only the body counts on a WebSocket. */
    unsigned status;
    const char *content_type;
    struct buffer body;
};

/* One JSON text from the origin: a body, a server-sent event or a message. */
struct api_answer {
    const struct api_actions *asked;
    struct slice text;
    struct buffer edited; /* goes to the client instead, unless it stays empty */

    /* Whether the rules would let such an action through, if only with approval. */
    bool (*allows)(void *context, const struct api_action *action);
    void (*remember)(void *context, struct slice id, struct slice meaning);
    void *context;
};

struct api_fact {
    const char *name;
    const char *phrase; /* in a sentence, with * for its value; NULL for the value alone */
    const char *values; /* all that it can be, with spaces between; NULL for any text */
    const char *host;   /* the only host on which actions have it, or NULL */
    bool only_explains; /* so no rule may depend on it */
    /* Appends the canonical spelling of a glob. NULL leaves it as typed. */
    void (*spell)(struct slice glob, struct buffer *out);
};

/* A member of a rule that only some APIs have. Its flag also needs a row in ctl/rules/flags.c. */
struct api_option {
    const char *key;  /* "provider_tools"; NULL ends the table */
    const char *flag; /* "provider-tool" */
    bool is_list;     /* of strings, which the flag gives with commas; else one string, or true */
    bool repeats;     /* or else by being given once for each */
    bool is_derived;  /* what was read from the files that the flag names */
};

struct api {
    const char *name;  /* "graphql" */
    const char *title; /* "GraphQL" */
    struct api_fact facts[API_FACTS_MAX];

    /* Whether such a request is one of its own. This is asked of each way to read the path. NULL if
     * all that a rule covers are. */
    bool (*claims)(struct slice method, struct slice path);
    struct api_plan (*plan)(const struct api_request *request);
    /* Adds at least one action, or says why the request cannot be read in just one way. */
    bool (*read)(const struct api_request *request, struct api_actions *actions, struct diag *diag);

    /* The rest are optional. */

    /* False if the usual denial does as well. `actions` is empty if the request was unreadable. */
    bool (*refuse)(const struct api_request *request, const struct api_actions *actions,
                   struct api_reply *reply);
    /* For an action that stands for others to come, so that a rule made from its facts would be
     * too wide: what to tell a person instead. Else NULL. */
    const char *(*advise)(const struct api_action *action);
    /* Reads the start of a large body as it comes, so that `read` has little left to do. */
    void (*read_ahead)(const struct api_request *request, struct api_actions *actions);
    void (*free_details)(void *details);
    bool (*wants_answers)(const struct api_actions *actions);
    void (*read_answer)(struct api_answer *answer);

    /* `compile` is given an object of those that a rule has, for every rule with this API. What it
     * returns is the rule's `scope->settings`; NULL is failure. */
    const struct api_option *options;
    void *(*compile)(const json_t *options, struct diag *diag);
    void (*free_settings)(void *settings);
};

/* Every API: pass 0, 1, 2... until it returns NULL. */
const struct api *api_at(size_t index);
/* A set of them has bit i for api_at(i). */
unsigned api_bit(const struct api *api);
/* These give NULL, or -1, if there is none. */
const struct api *api_named(struct slice name);
int api_fact_index(const struct api *api, struct slice name);
const struct api_option *api_option_for_key(const struct api *api, const char *key);
const struct api_option *api_option_for_flag(const char *flag); /* of any API */

/* These take the set of APIs that rules would read a request as. One that knows its own requests
 * comes before one that takes any. If more than one can read the request, it is unreadable. */
struct api_plan api_plan(unsigned set, const struct api_request *request);
void api_read_ahead(unsigned set, const struct api_request *request, struct api_actions *actions);
/* `actions` are zeroed, or as the last left them. On failure they are empty, but have an API. Free
 * them either way. */
bool api_read(unsigned set, const struct api_request *request, struct api_actions *actions,
              struct diag *diag);
/* The set without those that others in it come before. */
unsigned api_likeliest(unsigned set);

/* For readers. Fails if the field is there twice; sets `*value` to the empty slice if never. */
bool api_header(const struct api_request *request, const char *name, struct slice *value,
                struct diag *diag);
/* The media type without its parameters. Fails if it names a character set other than UTF-8, in
 * which the origin would read another text than we do. */
bool api_media_type(const struct api_request *request, struct slice *type, struct diag *diag);
/* Appends the reply's message and its fix as one sentence, for clients that show nothing else. */
void api_reply_sentence(const struct api_reply *reply, struct buffer *out);
/* Appends the members "reason" and "fix" of a JSON object. */
void api_reply_members(const struct api_reply *reply, struct buffer *out);
