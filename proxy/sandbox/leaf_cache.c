#include "proxy/sandbox/leaf_cache.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include <openssl/err.h>

#include "certs/certificate.h"
#include "certs/leaf_message.h"
#include "common/clock.h"
#include "common/table.h"

enum { SIGNER_TIMEOUT_MS = 10000 };

struct leaf {
    struct leaves *leaves;
    X509 *certificate;
    struct leaf_term term;
    TAILQ_ENTRY(leaf) link;
    char name[];
};

enum minting_stage { MINTING_QUEUED, MINTING_ASKED, MINTING_FINISHED };

/* A leaf that is awaited. Only those that were asked for outlive their last waiter, so there are
 * hardly more of them than there are connections. */
struct minting {
    struct leaves *leaves;
    struct host host;
    enum minting_stage stage;
    struct timer timer;
    TAILQ_HEAD(, leaf_wait) waits;
    TAILQ_ENTRY(minting) link;
};

struct leaves {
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
    TAILQ_HEAD(, minting) queue;
    unsigned unanswered;
};

static void evict(struct leaves *leaves, struct leaf *leaf)
{
    table_remove(&leaves->cached, slice_of(leaf->name));
    TAILQ_REMOVE(&leaves->by_use, leaf, link);
    X509_free(leaf->certificate);
    free(leaf);
}

static struct leaf *store(struct leaves *leaves, struct slice name, X509 *certificate,
                          struct leaf_term term)
{
    struct leaf *stale = table_get(&leaves->cached, name);

    if (stale)
        evict(leaves, stale);
    else if (leaves->cached.count == LEAVES_CACHED_MAX)
        evict(leaves, TAILQ_FIRST(&leaves->by_use));

    struct leaf *leaf = xcalloc(1, sizeof *leaf + name.length + 1);
    leaf->leaves = leaves;
    leaf->certificate = certificate;
    leaf->term = term;
    memcpy(leaf->name, name.data, name.length);
    table_put(&leaves->cached, slice_of(leaf->name), leaf);
    TAILQ_INSERT_TAIL(&leaves->by_use, leaf, link);
    return leaf;
}

/* Tells the waiters, any of whom may ask for a leaf or cancel another, and frees the minting. */
static void finish(struct minting *minting, const struct leaf *leaf)
{
    struct leaves *leaves = minting->leaves;
    struct leaf_wait *wait;

    table_remove(&leaves->mintings, host_slice(&minting->host));
    if (minting->stage == MINTING_QUEUED)
        TAILQ_REMOVE(&leaves->queue, minting, link);
    minting->stage = MINTING_FINISHED;
    timer_stop(&minting->timer);
    while ((wait = TAILQ_FIRST(&minting->waits))) {
        TAILQ_REMOVE(&minting->waits, wait, link);
        wait->minting = NULL;
        wait->done(wait, leaf);
    }
    free(minting);
}

static void on_timeout(struct timer *timer)
{
    finish(CONTAINER_OF(timer, struct minting, timer), NULL);
}

static void ask_signer(struct leaves *leaves)
{
    struct minting *minting;

    while (leaves->fd >= 0 && leaves->unanswered < LEAF_REQUESTS_MAX &&
           (minting = TAILQ_FIRST(&leaves->queue))) {
        /* If this fails the signer has died, and its successor will be asked. */
        if (send(leaves->fd, minting->host.text, minting->host.length,
                 MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
            return;
        TAILQ_REMOVE(&leaves->queue, minting, link);
        minting->stage = MINTING_ASKED;
        leaves->unanswered++;
    }
}

static bool take_greeting(struct leaves *leaves, struct slice message)
{
    if (message.length < sizeof(struct leaf_key))
        return false;
    leaves->key = leaf_key_load((const struct leaf_key *)message.data);
    OPENSSL_cleanse(leaves->message, sizeof(struct leaf_key));

    /* Even an empty chain keeps OpenSSL from searching for one in each handshake. */
    leaves->chain = must(sk_X509_new_null());
    return leaves->key &&
           certificates_parse(slice_skip(message, sizeof(struct leaf_key)), leaves->chain, NULL);
}

static bool take_reply(struct leaves *leaves, struct slice message)
{
    struct leaf_reply reply;

    if (message.length < sizeof reply || leaves->unanswered == 0)
        return false;
    memcpy(&reply, message.data, sizeof reply);
    message = slice_skip(message, sizeof reply);
    leaves->unanswered--;

    struct slice name = slice_take(message, reply.host_length);
    struct minting *minting = table_get(&leaves->mintings, name);
    if (!minting)
        return true; /* it came too late */

    X509 *certificate = leaf_load(slice_skip(message, name.length), leaves->key);
    if (!certificate)
        ERR_clear_error();
    finish(minting, certificate ? store(leaves, name, certificate, reply.term) : NULL);
    return true;
}

/* The cache goes on serving until another signer comes. */
static void disconnect(struct leaves *leaves)
{
    if (leaves->fd < 0)
        return;
    event_del(&leaves->readable);
    close(leaves->fd);
    leaves->fd = -1;
}

static void on_readable(evutil_socket_t fd, short events, void *argument)
{
    struct leaves *leaves = argument;

    (void)events;
    do {
        ssize_t length = recv(fd, leaves->message, LEAF_MESSAGE_MAX, MSG_DONTWAIT);

        if (length < 0 && (errno == EAGAIN || errno == EINTR))
            break;

        struct slice message = {leaves->message, length > 0 ? (size_t)length : 0};
        if (!(leaves->key ? take_reply(leaves, message) : take_greeting(leaves, message))) {
            ERR_clear_error();
            disconnect(leaves);
            return;
        }
    } while (leaves->unanswered > 0);
    ask_signer(leaves);
}

static void forget_signer(struct leaves *leaves)
{
    disconnect(leaves);
    for (struct leaf *leaf = TAILQ_FIRST(&leaves->by_use), *next; leaf; leaf = next) {
        next = TAILQ_NEXT(leaf, link);
        evict(leaves, leaf);
    }
    EVP_PKEY_free(leaves->key);
    certificates_free(leaves->chain);
    leaves->key = NULL;
    leaves->chain = NULL;
    leaves->unanswered = 0;
}

struct leaves *leaves_new(struct loop *loop)
{
    struct leaves *leaves = xcalloc(1, sizeof *leaves);

    leaves->loop = loop;
    leaves->fd = -1;
    leaves->message = xmalloc(LEAF_MESSAGE_MAX);
    TAILQ_INIT(&leaves->by_use);
    TAILQ_INIT(&leaves->queue);
    return leaves;
}

static void abandon(void *value)
{
    struct minting *minting = value;
    struct leaf_wait *wait;

    TAILQ_FOREACH (wait, &minting->waits, link)
        wait->minting = NULL;
    timer_stop(&minting->timer);
    free(minting);
}

void leaves_free(struct leaves *leaves)
{
    if (!leaves)
        return;
    forget_signer(leaves);
    table_free(&leaves->cached, NULL);
    table_free(&leaves->mintings, abandon);
    free(leaves->message);
    free(leaves);
}

void leaves_connect(struct leaves *leaves, int fd)
{
    struct minting *minting;

    forget_signer(leaves);
    leaves->fd = fd;
    event_assign(&leaves->readable, loop_base(leaves->loop), fd, EV_READ | EV_PERSIST, on_readable,
                 leaves);
    event_add(&leaves->readable, NULL);

    for (size_t cursor = 0; (minting = table_next(&leaves->mintings, &cursor));) {
        if (minting->stage == MINTING_ASKED) {
            minting->stage = MINTING_QUEUED;
            TAILQ_INSERT_HEAD(&leaves->queue, minting, link);
        }
    }
    ask_signer(leaves);
}

static struct minting *start_minting(struct leaves *leaves, const struct host *host)
{
    struct minting *minting = xcalloc(1, sizeof *minting);

    minting->leaves = leaves;
    minting->host = *host;
    TAILQ_INIT(&minting->waits);
    timer_init(&minting->timer, leaves->loop, on_timeout);
    timer_set(&minting->timer, SIGNER_TIMEOUT_MS);
    table_put(&leaves->mintings, host_slice(&minting->host), minting);
    TAILQ_INSERT_TAIL(&leaves->queue, minting, link);
    ask_signer(leaves);
    return minting;
}

const struct leaf *leaves_get(struct leaves *leaves, const struct host *host,
                              struct leaf_wait *wait)
{
    struct leaf *leaf = table_get(&leaves->cached, host_slice(host));
    int64_t now = clock_wall_ms() / 1000;

    leaves_cancel(leaves, wait);
    if (leaf && now >= leaf->term.from && now < leaf->term.until) {
        TAILQ_REMOVE(&leaves->by_use, leaf, link);
        TAILQ_INSERT_TAIL(&leaves->by_use, leaf, link);
        return leaf;
    }

    struct minting *minting = table_get(&leaves->mintings, host_slice(host));
    wait->minting = minting ? minting : start_minting(leaves, host);
    TAILQ_INSERT_TAIL(&wait->minting->waits, wait, link);
    return NULL;
}

void leaves_cancel(struct leaves *leaves, struct leaf_wait *wait)
{
    struct minting *minting = wait->minting;

    (void)leaves;
    if (!minting)
        return;
    TAILQ_REMOVE(&minting->waits, wait, link);
    wait->minting = NULL;
    if (minting->stage == MINTING_QUEUED && TAILQ_EMPTY(&minting->waits))
        finish(minting, NULL);
}

bool leaf_install(const struct leaf *leaf, SSL *ssl)
{
    return SSL_use_cert_and_key(ssl, leaf->certificate, leaf->leaves->key, leaf->leaves->chain, 1);
}
