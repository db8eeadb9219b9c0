#include "certs/signer.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#include <openssl/err.h>

#include "certs/ca_files.h"
#include "certs/leaf_issuer.h"

struct signer {
    struct authority authority;
    struct leaf_issuer *mint;
    struct buffer greeting, certificate;
};

/* Only a host in canonical spelling is signed, so a worker that has been taken over gets no
 * wildcard, and no say in any other byte of the certificate. */
static bool sign(struct signer *signer, struct slice name, struct leaf_term *term)
{
    struct host host;

    for (size_t i = 0; i < name.length; i++)
        if ((unsigned char)name.data[i] > '~')
            return false; /* keeps the IDNA library out of this process */

    buffer_clear(&signer->certificate);
    return host_parse(name, &host, NULL) && slice_equals(host_slice(&host), name) &&
           leaf_issuer_issue(signer->mint, &host, &signer->certificate, term);
}

struct signer *signer_open(const struct state *state, struct diag *diag)
{
    struct signer *signer = xcalloc(1, sizeof *signer);
    struct leaf_term term;

    if (!ca_load(state, &signer->authority, diag))
        goto fail;
    signer->mint = leaf_issuer_new(&signer->authority, diag);
    if (!signer->mint)
        goto fail;

    /* A trial makes the libraries open now whatever files they will need. */
    if (!sign(signer, SLICE("localhost"), &term)) {
        diag_openssl(diag, "cannot sign with the CA's key");
        goto fail;
    }
    buffer_append(&signer->greeting, (struct slice){(const char *)leaf_issuer_key(signer->mint),
                                                    sizeof(struct leaf_key)});
    authority_chain(&signer->authority, &signer->greeting);
    return signer;

fail:
    signer_free(signer);
    return NULL;
}

void signer_free(struct signer *signer)
{
    if (!signer)
        return;
    leaf_issuer_free(signer->mint);
    authority_free(&signer->authority);
    key_buffer_free(&signer->greeting);
    buffer_free(&signer->certificate);
    free(signer);
}

/* Never waits: a worker that keeps to LEAF_REQUESTS_MAX has room, and no other may hold us up. */
static bool deliver(int fd, const struct buffer *message)
{
    struct slice bytes = buffer_slice(message);

    return send(fd, bytes.data, bytes.length, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

/* Returns false if the worker is gone. */
static bool answer(struct signer *signer, int fd, struct buffer *message)
{
    char text[HOST_MAX + 2]; /* whatever is cut to this size is too long to be a host */
    ssize_t length = recv(fd, text, sizeof text, MSG_DONTWAIT);

    if (length <= 0)
        return length < 0 && (errno == EAGAIN || errno == EINTR);

    struct slice name = {text, (size_t)length};
    struct leaf_reply reply = {.host_length = name.length};
    bool granted = sign(signer, name, &reply.term);

    buffer_clear(message);
    buffer_append(message, (struct slice){(const char *)&reply, sizeof reply});
    buffer_append(message, name);
    if (granted)
        buffer_append(message, buffer_slice(&signer->certificate));
    else
        ERR_clear_error();
    return deliver(fd, message);
}

void signer_serve(struct signer *signer, const int *fds, size_t count)
{
    struct pollfd *workers = xcalloc(count, sizeof *workers);
    struct buffer message = {0};
    size_t left = 0;

    for (size_t i = 0; i < count; i++)
        if (deliver(fds[i], &signer->greeting))
            workers[left++] = (struct pollfd){.fd = fds[i], .events = POLLIN};

    while (left > 0 && (poll(workers, left, -1) >= 0 || errno == EINTR))
        for (size_t i = left; i-- > 0;)
            if (workers[i].revents && !answer(signer, workers[i].fd, &message))
                workers[i] = workers[--left];

    buffer_free(&message);
    free(workers);
}
