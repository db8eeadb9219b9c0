#include "proxy/sandbox/leaf_cache.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include <openssl/err.h>

#include "certs/certificate.h"
#include "certs/leaf_message.h"
#include "common/clock.h"
#include "common/table.h"

enum { SIGNER_TIMEOUT_MS = 10000, USES_BEFORE_PARSING = 16 };

struct leaf {
    struct leaf_cache *leaf_cache;
    struct share *share;
    X509 *certificate;
    struct leaf_term term;
    uint64_t uses;
    TAILQ_ENTRY(leaf) link;
    char name[];
};

enum minting_stage { MINTING_QUEUED, MINTING_ASKED, MINTING_FINISHED };

/* A leaf that is awaited. Only those that were asked for outlive their last waiter, so there are
 * hardly more of them than there are connections. */
struct minting {
    struct leaf_cache *leaf_cache;
    struct share *share; /* of whoever asked first */
    uint64_t turn;
    struct host host;
    enum minting_stage stage;
    struct timer timer;
    TAILQ_HEAD(, leaf_wait) waits;
    TAILQ_ENTRY(minting) link;
};

struct leaf_cache {
    struct loop *loop;
    int fd; /* -1 while there is no signer */
    struct event readable;
    char *message;

    /* From the signer's greeting; NULL before it. */
    EVP_PKEY *key;
    STACK_OF(X509) * chain;

    struct table cached;
    TAILQ_HEAD(, leaf) by_use; /* the least recently used first */

    struct table mintings;
    TAILQ_HEAD(mintings, minting) queue; /* by turn */
    uint64_t turn;                       /* of the last that was asked for */
    unsigned unanswered;
};

static void evict(struct leaf_cache *leaf_cache, struct leaf *leaf)
{
    table_remove(&leaf_cache->cached, slice_of(leaf->name));
    TAILQ_REMOVE(&leaf_cache->by_use, leaf, link);
    share_return(leaf->share, RESOURCE_LEAVES, 1);
    X509_free(leaf->certificate);
    free(leaf);
}

/* Leaves stay long after their use, so a sandbox without room takes it from whichever holds the
 * most. That is itself, if it floods. */
static void make_room(struct leaf_cache *leaf_cache, struct share *share)
{
    if (share_has_room(share, RESOURCE_LEAVES, 1))
        return;

    struct leaf *victim = TAILQ_FIRST(&leaf_cache->by_use), *leaf;
    size_t total = leaf_cache->cached.count;

    TAILQ_FOREACH (leaf, &leaf_cache->by_use, link) {
        if (leaf->share->used[RESOURCE_LEAVES] > victim->share->used[RESOURCE_LEAVES])
            victim = leaf;
        if (victim->share->used[RESOURCE_LEAVES] > total / 2)
            break;
    }
    share_note_shortage(share, RESOURCE_LEAVES);
    if (victim)
        evict(leaf_cache, victim);
}

static struct leaf *store(struct leaf_cache *leaf_cache, struct share *share, struct slice name,
                          X509 *certificate, struct leaf_term term)
{
    struct leaf *stale = table_get(&leaf_cache->cached, name);

    if (stale)
        evict(leaf_cache, stale);
    else
        make_room(leaf_cache, share);
    share_add(share, RESOURCE_LEAVES, 1);

    struct leaf *leaf = xcalloc(1, sizeof *leaf + name.length + 1);
    leaf->leaf_cache = leaf_cache;
    leaf->share = share;
    leaf->certificate = certificate;
    leaf->term = term;
    memcpy(leaf->name, name.data, name.length);
    table_put(&leaf_cache->cached, slice_of(leaf->name), leaf);
    TAILQ_INSERT_TAIL(&leaf_cache->by_use, leaf, link);
    return leaf;
}

/* Tells the waiters, any of whom may ask for a leaf or cancel another, and frees the minting. */
static void finish(struct minting *minting, const struct leaf *leaf)
{
    struct leaf_cache *leaf_cache = minting->leaf_cache;
    struct leaf_wait *wait;

    table_remove(&leaf_cache->mintings, host_slice(&minting->host));
    if (minting->stage == MINTING_QUEUED)
        TAILQ_REMOVE(&leaf_cache->queue, minting, link);
    minting->stage = MINTING_FINISHED;
    timer_stop(&minting->timer);
    while ((wait = TAILQ_FIRST(&minting->waits))) {
        TAILQ_REMOVE(&minting->waits, wait, link);
        wait->minting = NULL;
        wait->done(wait, leaf);
    }
    minting->share->pins--;
    free(minting);
}

static void on_timeout(struct timer *timer)
{
    finish(CONTAINER_OF(timer, struct minting, timer), NULL);
}

static void ask_signer(struct leaf_cache *leaf_cache)
{
    struct minting *minting;

    while (leaf_cache->fd >= 0 && leaf_cache->unanswered < LEAF_REQUESTS_MAX &&
           (minting = TAILQ_FIRST(&leaf_cache->queue))) {
        /* If this fails the signer has died, and its successor will be asked. */
        if (send(leaf_cache->fd, minting->host.text, minting->host.length,
                 MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
            return;
        TAILQ_REMOVE(&leaf_cache->queue, minting, link);
        minting->stage = MINTING_ASKED;
        leaf_cache->turn = minting->turn;
        leaf_cache->unanswered++;
    }
}

static bool take_greeting(struct leaf_cache *leaf_cache, struct slice message)
{
    if (message.length < sizeof(struct leaf_key))
        return false;
    leaf_cache->key = leaf_key_load((const struct leaf_key *)message.data);
    OPENSSL_cleanse(leaf_cache->message, sizeof(struct leaf_key));

    /* Even an empty chain keeps OpenSSL from searching for one in each handshake. */
    leaf_cache->chain = must(sk_X509_new_null());
    return leaf_cache->key && certificates_parse(slice_skip(message, sizeof(struct leaf_key)),
                                                 leaf_cache->chain, NULL);
}

static bool take_reply(struct leaf_cache *leaf_cache, struct slice message)
{
    struct leaf_reply reply;

    if (message.length < sizeof reply || leaf_cache->unanswered == 0)
        return false;
    memcpy(&reply, message.data, sizeof reply);
    message = slice_skip(message, sizeof reply);
    leaf_cache->unanswered--;

    struct slice name = slice_take(message, reply.host_length);
    struct minting *minting = table_get(&leaf_cache->mintings, name);
    if (!minting)
        return true; /* it came too late */

    X509 *certificate = leaf_load(slice_skip(message, name.length), leaf_cache->key);
    if (!certificate)
        ERR_clear_error();
    finish(minting,
           certificate ? store(leaf_cache, minting->share, name, certificate, reply.term) : NULL);
    return true;
}

/* The cache goes on serving until another signer comes. */
static void disconnect(struct leaf_cache *leaf_cache)
{
    if (leaf_cache->fd < 0)
        return;
    event_del(&leaf_cache->readable);
    close(leaf_cache->fd);
    leaf_cache->fd = -1;
}

/* One message a turn: loading all that the signer has ready would hold up other sandboxes. */
static void on_readable(evutil_socket_t fd, short events, void *argument)
{
    struct leaf_cache *leaf_cache = argument;
    ssize_t length = recv(fd, leaf_cache->message, LEAF_MESSAGE_MAX, MSG_DONTWAIT);
    struct slice message = {leaf_cache->message, length > 0 ? (size_t)length : 0};

    (void)events;
    if (length < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (leaf_cache->key ? take_reply(leaf_cache, message) : take_greeting(leaf_cache, message)) {
        ask_signer(leaf_cache);
    } else {
        ERR_clear_error();
        disconnect(leaf_cache);
    }
}

static void forget_signer(struct leaf_cache *leaf_cache)
{
    disconnect(leaf_cache);
    for (struct leaf *leaf = TAILQ_FIRST(&leaf_cache->by_use), *next; leaf; leaf = next) {
        next = TAILQ_NEXT(leaf, link);
        evict(leaf_cache, leaf);
    }
    EVP_PKEY_free(leaf_cache->key);
    certificates_free(leaf_cache->chain);
    leaf_cache->key = NULL;
    leaf_cache->chain = NULL;
    leaf_cache->unanswered = 0;
}

struct leaf_cache *leaf_cache_new(struct loop *loop)
{
    struct leaf_cache *leaf_cache = xcalloc(1, sizeof *leaf_cache);

    leaf_cache->loop = loop;
    leaf_cache->fd = -1;
    leaf_cache->message = xmalloc(LEAF_MESSAGE_MAX);
    TAILQ_INIT(&leaf_cache->by_use);
    TAILQ_INIT(&leaf_cache->queue);
    return leaf_cache;
}

static void abandon(void *value)
{
    struct minting *minting = value;
    struct leaf_wait *wait;

    TAILQ_FOREACH (wait, &minting->waits, link)
        wait->minting = NULL;
    timer_stop(&minting->timer);
    minting->share->pins--;
    free(minting);
}

void leaf_cache_free(struct leaf_cache *leaf_cache)
{
    if (!leaf_cache)
        return;
    forget_signer(leaf_cache);
    table_free(&leaf_cache->cached, NULL);
    table_free(&leaf_cache->mintings, abandon);
    free(leaf_cache->message);
    free(leaf_cache);
}

void leaf_cache_connect(struct leaf_cache *leaf_cache, int fd)
{
    struct minting *minting;

    forget_signer(leaf_cache);
    leaf_cache->fd = fd;
    event_assign(&leaf_cache->readable, loop_base(leaf_cache->loop), fd, EV_READ | EV_PERSIST,
                 on_readable, leaf_cache);
    event_add(&leaf_cache->readable, NULL);

    for (size_t cursor = 0; (minting = table_next(&leaf_cache->mintings, &cursor));) {
        if (minting->stage == MINTING_ASKED) {
            minting->stage = MINTING_QUEUED;
            TAILQ_INSERT_HEAD(&leaf_cache->queue, minting, link);
        }
    }
    ask_signer(leaf_cache);
}

/* A sandbox's next leaf comes after one more of each other sandbox's. */
static void enqueue(struct leaf_cache *leaf_cache, struct minting *minting)
{
    struct share *share = minting->share;
    struct minting *before = TAILQ_LAST(&leaf_cache->queue, mintings);

    if (share->signer_turn < leaf_cache->turn)
        share->signer_turn = leaf_cache->turn;
    minting->turn = ++share->signer_turn;
    while (before && before->turn > minting->turn)
        before = TAILQ_PREV(before, mintings, link);
    if (before)
        TAILQ_INSERT_AFTER(&leaf_cache->queue, before, minting, link);
    else
        TAILQ_INSERT_HEAD(&leaf_cache->queue, minting, link);
}

static struct minting *start_minting(struct leaf_cache *leaf_cache, struct share *share,
                                     const struct host *host)
{
    struct minting *minting = xcalloc(1, sizeof *minting);

    minting->leaf_cache = leaf_cache;
    minting->share = share;
    share->pins++;
    minting->host = *host;
    TAILQ_INIT(&minting->waits);
    timer_init(&minting->timer, leaf_cache->loop, on_timeout);
    timer_set(&minting->timer, SIGNER_TIMEOUT_MS);
    table_put(&leaf_cache->mintings, host_slice(&minting->host), minting);
    enqueue(leaf_cache, minting);
    ask_signer(leaf_cache);
    return minting;
}

/* OpenSSL keeps the encoding only of a certificate that it has parsed, and encodes any other anew
 * for each handshake. Parsing costs as much as 10 to 25 of those. */
static void keep_encoding(struct leaf *leaf)
{
    X509 *parsed = X509_dup(leaf->certificate);

    if (!parsed) {
        ERR_clear_error();
        return;
    }
    X509_free(leaf->certificate);
    leaf->certificate = parsed;
}

const struct leaf *leaf_cache_get(struct leaf_cache *leaf_cache, struct share *share,
                                  const struct host *host, struct leaf_wait *wait)
{
    struct leaf *leaf = table_get(&leaf_cache->cached, host_slice(host));
    int64_t now = clock_wall_ms() / 1000;

    leaf_cache_cancel(leaf_cache, wait);
    if (leaf && now >= leaf->term.from && now < leaf->term.until) {
        TAILQ_REMOVE(&leaf_cache->by_use, leaf, link);
        TAILQ_INSERT_TAIL(&leaf_cache->by_use, leaf, link);
        if (++leaf->uses == USES_BEFORE_PARSING)
            keep_encoding(leaf);
        return leaf;
    }

    struct minting *minting = table_get(&leaf_cache->mintings, host_slice(host));
    wait->minting = minting ? minting : start_minting(leaf_cache, share, host);
    TAILQ_INSERT_TAIL(&wait->minting->waits, wait, link);
    return NULL;
}

void leaf_cache_cancel(struct leaf_cache *leaf_cache, struct leaf_wait *wait)
{
    struct minting *minting = wait->minting;

    (void)leaf_cache;
    if (!minting)
        return;
    TAILQ_REMOVE(&minting->waits, wait, link);
    wait->minting = NULL;
    if (minting->stage == MINTING_QUEUED && TAILQ_EMPTY(&minting->waits))
        finish(minting, NULL);
}

bool leaf_install(const struct leaf *leaf, SSL *ssl)
{
    return SSL_use_cert_and_key(ssl, leaf->certificate, leaf->leaf_cache->key,
                                leaf->leaf_cache->chain, 1);
}
