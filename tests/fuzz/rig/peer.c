#include "tests/fuzz/rig/peer.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <unistd.h>

enum { READ_SIZE = 4096 };

void peer_open(struct peer *peer, int fd)
{
    struct sockaddr_storage name = {0};
    socklen_t size = sizeof(name);

    getsockname(fd, (struct sockaddr *)&name, &size);
    *peer = (struct peer){.fd = fd, .local = endpoint_from_sockaddr((struct sockaddr *)&name)};
    fcntl(fd, F_SETFL, O_NONBLOCK);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
}

void peer_secure(struct peer *peer, SSL *ssl)
{
    SSL_free(peer->ssl);
    peer->ssl = ssl;
    SSL_set_fd(ssl, peer->fd);
    SSL_set_mode(ssl, SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
}

static bool send_some(struct peer *peer)
{
    struct slice bytes = buffer_slice(&peer->unsent);
    ssize_t sent = 0;

    if (bytes.length) {
        sent = peer->ssl ? SSL_write(peer->ssl, bytes.data, (int)bytes.length)
                         : write(peer->fd, bytes.data, bytes.length);
        buffer_consume(&peer->unsent, sent > 0 ? (size_t)sent : 0);
    } else if (peer->finishing && !peer->finished) {
        if (peer->ssl)
            SSL_shutdown(peer->ssl);
        shutdown(peer->fd, SHUT_WR);
        peer->finished = true;
        return true;
    }
    return sent > 0;
}

static bool receive_some(struct peer *peer)
{
    char *space = buffer_reserve(&peer->received, READ_SIZE);
    ssize_t got =
        peer->ssl ? SSL_read(peer->ssl, space, READ_SIZE) : read(peer->fd, space, READ_SIZE);

    buffer_commit(&peer->received, got > 0 ? (size_t)got : 0);
    return got > 0;
}

static uint64_t records_read(const struct peer *peer)
{
    return peer->ssl ? BIO_number_read(SSL_get_rbio(peer->ssl)) : 0;
}

bool peer_move(struct peer *peer)
{
    if (peer->fd < 0)
        return false;

    uint64_t before = records_read(peer);
    bool sent = send_some(peer), received = receive_some(peer);

    ERR_clear_error(); /* the proxy shares this thread's queue */
    return sent || received || records_read(peer) != before;
}

void peer_reset(struct peer *peer)
{
    SSL_free(peer->ssl);
    peer->ssl = NULL;
    if (peer->fd >= 0)
        close(peer->fd);
    peer->fd = -1;
}

void peer_free(struct peer *peer)
{
    peer_reset(peer);
    buffer_free(&peer->unsent);
    buffer_free(&peer->received);
}
