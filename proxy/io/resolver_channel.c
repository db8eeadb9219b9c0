#include "proxy/io/resolver_channel.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/random.h>

#include "common/alloc.h"
#include "common/slice.h"

enum {
    FIRST_WAIT_SHARE = 10,
    FIRST_WAIT_MIN_MS = 250, /* also the least that c-ares chooses by itself */
    FIRST_WAIT_MAX_MS = 1000,
    TRIES_MIN = 4,
    CLASS_IN = 1,
};

struct socket_event {
    struct event *event;
    LIST_ENTRY(socket_event) link;
};

struct resolver_channel {
    ares_channel ares;
    struct loop *loop;
    struct timer retry;
    LIST_HEAD(, socket_event) watches;

    char *servers;
    int64_t timeout_ms;
    struct resolver_channel *patient; /* see struct doubled_question */
    size_t patient_questions;
};

/* From 1.34.6, c-ares stops listening for the answer to a try when it makes the next, and so never
 * hears a slow server. A question that is not answered at once is therefore also put, once, on a
 * channel that waits for the whole timeout. The first answer counts. */
struct doubled_question {
    struct resolver_channel *channel;
    char *name;
    int family;
    ares_addrinfo_callback answered; /* NULL once it has been called */
    void *argument;
    struct timer timer;
    unsigned pending;
};

static void schedule_retry(struct resolver_channel *channel)
{
    struct timeval wait;

    if (ares_timeout(channel->ares, NULL, &wait))
        timer_set(&channel->retry, (int64_t)wait.tv_sec * 1000 + wait.tv_usec / 1000 + 1);
    else
        timer_stop(&channel->retry);
}

static void on_retry(struct timer *timer)
{
    struct resolver_channel *channel = CONTAINER_OF(timer, struct resolver_channel, retry);

    ares_process_fd(channel->ares, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    schedule_retry(channel);
}

static void on_ready(evutil_socket_t fd, short events, void *argument)
{
    struct resolver_channel *channel = argument;

    ares_process_fd(channel->ares, events & EV_READ ? fd : ARES_SOCKET_BAD,
                    events & EV_WRITE ? fd : ARES_SOCKET_BAD);
    schedule_retry(channel);
}

static void on_socket_state(void *argument, ares_socket_t fd, int readable, int writable)
{
    struct resolver_channel *channel = argument;
    short events = (short)((readable ? EV_READ : 0) | (writable ? EV_WRITE : 0));
    struct socket_event *watch;

    LIST_FOREACH (watch, &channel->watches, link) {
        if (event_get_fd(watch->event) == fd) {
            LIST_REMOVE(watch, link);
            event_free(watch->event);
            free(watch);
            break;
        }
    }
    if (!events)
        return;

    watch = xmalloc(sizeof(*watch));
    watch->event = must(
        event_new(loop_base(channel->loop), fd, (short)(events | EV_PERSIST), on_ready, channel));
    LIST_INSERT_HEAD(&channel->watches, watch, link);
    event_add(watch->event, NULL); /* if this fails, the question times out */
}

/* Where it cannot open /dev/urandom, c-ares before 1.19.1 keys its query ids from rand(). */
static void seed_query_ids(void)
{
    unsigned seed;

    if (getrandom(&seed, sizeof(seed), 0) == sizeof(seed))
        srand(seed);
}

static int first_wait_ms(int64_t timeout_ms)
{
    int64_t wait_ms = timeout_ms / FIRST_WAIT_SHARE;

    if (wait_ms < FIRST_WAIT_MIN_MS)
        return FIRST_WAIT_MIN_MS;
    return wait_ms > FIRST_WAIT_MAX_MS ? FIRST_WAIT_MAX_MS : (int)wait_ms;
}

static void channel_free(struct resolver_channel *channel)
{
    if (!channel)
        return;
    ares_destroy(channel->ares); /* reports each socket as closed, which frees its watch */
    timer_stop(&channel->retry);
    free(channel->servers);
    free(channel);
}

static bool has_version(int least)
{
    int version;

    ares_version(&version);
    return version >= least;
}

static int longest_wait_ms(int64_t timeout_ms)
{
    int64_t wait_ms = timeout_ms / 2;

    return wait_ms < FIRST_WAIT_MAX_MS ? FIRST_WAIT_MAX_MS
           : wait_ms > INT_MAX         ? INT_MAX
                                       : (int)wait_ms;
}

/* Enough of them to keep a question open for the whole timeout. The wait doubles with each. From
 * 1.22 c-ares takes up to half off a wait, and from 1.32 it starts from how quick the server was.
 */
static int count_tries(int64_t timeout_ms)
{
    int tries = 1;
    bool shortens = has_version(0x011600);
    int64_t wait_ms = shortens ? FIRST_WAIT_MIN_MS : first_wait_ms(timeout_ms);

    for (int64_t total_ms = wait_ms; total_ms < timeout_ms || tries < TRIES_MIN; tries++) {
        wait_ms *= 2;
        if (shortens && wait_ms > longest_wait_ms(timeout_ms))
            wait_ms = longest_wait_ms(timeout_ms);
        total_ms += shortens ? wait_ms / 2 : wait_ms;
    }
    return tries;
}

static struct resolver_channel *channel_new(struct loop *loop, const char *servers,
                                            int64_t timeout_ms, bool patient)
{
    struct resolver_channel *channel = xcalloc(1, sizeof(*channel));
    char only_dns[] = "b";
    struct ares_options options = {
        .flags = ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES,
        .timeout = patient ? longest_wait_ms(2 * timeout_ms) : first_wait_ms(timeout_ms),
        .tries = patient ? 1 : count_tries(timeout_ms),
        .lookups = only_dns,
        .sock_state_cb = on_socket_state,
        .sock_state_cb_data = channel,
    };
    /* 1.18 ignores ARES_FLAG_NOSEARCH, so it is given an empty list of domains as well. */
    int given = ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_LOOKUPS |
                ARES_OPT_SOCK_STATE_CB | ARES_OPT_DOMAINS | ARES_OPT_NDOTS | ARES_OPT_SERVERS |
                ARES_OPT_NOROTATE;
#ifdef ARES_OPT_MAXTIMEOUTMS
    options.maxtimeout = patient ? options.timeout : longest_wait_ms(timeout_ms);
    given |= ARES_OPT_MAXTIMEOUTMS;
#endif
#ifdef ARES_OPT_QUERY_CACHE
    given |= ARES_OPT_QUERY_CACHE; /* with a lifetime of 0: its own cache has no size limit */
#endif

    channel->loop = loop;
    timer_init(&channel->retry, loop, on_retry);
    seed_query_ids();
    if (ares_init_options(&channel->ares, &options, given) != ARES_SUCCESS) {
        free(channel);
        return NULL;
    }
    if (ares_set_servers_ports_csv(channel->ares, servers) != ARES_SUCCESS) {
        channel_free(channel);
        return NULL;
    }
    channel->servers = slice_dup(slice_of(servers));
    channel->timeout_ms = timeout_ms;
    return channel;
}

struct resolver_channel *resolver_channel_new(struct loop *loop, const char *servers,
                                              int64_t timeout_ms)
{
    return channel_new(loop, servers, timeout_ms, false);
}

void resolver_channel_free(struct resolver_channel *channel)
{
    if (channel)
        channel_free(channel->patient);
    channel_free(channel);
}

static void ask(struct resolver_channel *channel, const char *name, int family,
                ares_addrinfo_callback answered, void *argument)
{
    /* Sorting would connect a socket to each address before it has been judged. */
    struct ares_addrinfo_hints hints = {.ai_family = family, .ai_flags = ARES_AI_NOSORT};

    ares_getaddrinfo(channel->ares, name, NULL, &hints, answered, argument);
    schedule_retry(channel);
}

static void on_either_answer(void *argument, int status, int timeouts, struct ares_addrinfo *info)
{
    struct doubled_question *question = argument;
    ares_addrinfo_callback answered = question->answered;
    bool is_last = --question->pending == 0;

    timer_stop(&question->timer);
    if (answered &&
        (is_last || status == ARES_SUCCESS || status == ARES_ENOTFOUND || status == ARES_ENODATA)) {
        question->answered = NULL;
        answered(question->argument, status, timeouts, info);
    } else if (info) {
        ares_freeaddrinfo(info);
    }
    if (is_last) {
        free(question->name);
        free(question);
    }
}

static void on_patient_answer(void *argument, int status, int timeouts, struct ares_addrinfo *info)
{
    ((struct doubled_question *)argument)->channel->patient_questions--;
    on_either_answer(argument, status, timeouts, info);
}

static void ask_patiently(struct timer *timer)
{
    struct doubled_question *question = CONTAINER_OF(timer, struct doubled_question, timer);
    struct resolver_channel *channel = question->channel;

    /* A new one has seen no quick answers, by which it would shorten its wait. */
    if (channel->patient_questions == 0) {
        channel_free(channel->patient);
        channel->patient = channel_new(channel->loop, channel->servers, channel->timeout_ms, true);
    }
    if (!channel->patient)
        return;
    channel->patient_questions++;
    question->pending++;
    ask(channel->patient, question->name, question->family, on_patient_answer, question);
}

void resolver_channel_ask(struct resolver_channel *channel, const char *name, int family,
                          ares_addrinfo_callback answered, void *argument)
{
    if (!has_version(0x012206)) {
        ask(channel, name, family, answered, argument);
        return;
    }

    struct doubled_question *question = xmalloc(sizeof(*question));

    *question = (struct doubled_question){.channel = channel,
                                          .name = slice_dup(slice_of(name)),
                                          .family = family,
                                          .answered = answered,
                                          .argument = argument,
                                          .pending = 1};
    timer_init(&question->timer, channel->loop, ask_patiently);
    timer_set(&question->timer, first_wait_ms(channel->timeout_ms));
    ask(channel, name, family, on_either_answer, question);
}

void resolver_channel_query(struct resolver_channel *channel, const char *name, int type,
                            ares_callback answered, void *argument)
{
    ares_query(channel->ares, name, CLASS_IN, type, answered, argument);
    schedule_retry(channel);
}
