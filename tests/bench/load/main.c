/* An HTTPS load generator that can CONNECT, and that never resumes a TLS session. */
#include "tests/bench/load/connection.h"

#include <openssl/err.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { EVENTS = 256, WARM_ROUNDS = 3 };

static SSL_CTX *make_tls(const struct options *options)
{
    static const unsigned char http1[] = "\010http/1.1";
    SSL_CTX *tls = SSL_CTX_new(TLS_client_method());

    if (!tls || !SSL_CTX_load_verify_file(tls, options->ca)) {
        ERR_print_errors_fp(stderr);
        SSL_CTX_free(tls);
        return NULL;
    }
    SSL_CTX_set_verify(tls, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_min_proto_version(tls, TLS1_3_VERSION);
    SSL_CTX_set_ciphersuites(tls, "TLS_AES_128_GCM_SHA256");
    SSL_CTX_set1_groups_list(tls, "X25519:P-256");
    SSL_CTX_set_alpn_protos(tls, http1, sizeof http1 - 1);
    SSL_CTX_set_session_cache_mode(tls, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_read_ahead(tls, 1);
    if (options->hold)
        SSL_CTX_set_mode(tls, SSL_MODE_RELEASE_BUFFERS);
    else if (options->length > 1 << 20)
        SSL_CTX_set_default_read_buffer_len(tls, 1 << 18);
    return tls;
}

static void await_port(const struct options *options)
{
    for (double began = tally_now(); tally_now() - began < options->limit; usleep(500)) {
        int fd = connection_dial(options, 0);

        if (fd >= 0) {
            close(fd);
            return;
        }
    }
}

static void await_stdin(const struct options *options)
{
    poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, (int)(options->limit * 1000));
}

static void work(struct run *run)
{
    while (run->in_flight > run->parked && tally_elapsed(&run->tally) < run->options.limit) {
        struct epoll_event events[EVENTS];
        int count = epoll_wait(run->epoll, events, EVENTS, 100);

        for (int i = 0; i < count; i++)
            connection_step(events[i].data.ptr);
    }
}

static void resume_all(struct run *run, struct connection *slots)
{
    for (long i = 0; i < run->options.connections; i++)
        connection_resume(&slots[i]);
    work(run);
}

static void pass_barrier(struct run *run, struct connection *slots)
{
    /* Requests that come all at once make a proxy fill its pool of connections to the origin. */
    for (int round = 0; round < WARM_ROUNDS; round++)
        resume_all(run, slots);
    puts("{}");
    fflush(stdout);
    await_stdin(&run->options);
    run->options.barrier = false;
    run->tally.bytes = 0;
    run->tally.began = tally_now();
    resume_all(run, slots);
}

static void count_alive(const struct run *run)
{
    long alive = 0;
    char byte;

    await_stdin(&run->options);
    for (long i = 0; i < run->held_count; i++) {
        SSL *ssl = run->held[i];

        ERR_clear_error();
        alive += SSL_get_error(ssl, SSL_read(ssl, &byte, 1)) == SSL_ERROR_WANT_READ;
    }
    printf("{\"alive\":%ld}\n", alive);
}

static void generate(struct run *run, struct connection *slots)
{
    if (run->options.wait)
        await_port(&run->options);
    run->tally.began = tally_now();
    for (long i = 0; i < run->options.connections; i++)
        connection_open(&slots[i], run);
    work(run);
    if (run->options.barrier)
        pass_barrier(run, slots);
    for (; run->in_flight; run->in_flight--)
        tally_error(&run->tally, "timed out");
    tally_report(&run->tally);
    if (run->options.hold)
        count_alive(run);
}

int main(int argc, char **argv)
{
    struct run run = {0};
    int status = 2;

    if (!options_parse(&run.options, argc, argv))
        return status;
    signal(SIGPIPE, SIG_IGN);
    struct connection *slots = calloc((size_t)run.options.connections, sizeof *slots);
    run.tally.latencies = calloc((size_t)run.options.requests, sizeof *run.tally.latencies);
    run.held = calloc((size_t)run.options.requests, sizeof *run.held);
    run.tls = make_tls(&run.options);
    run.epoll = epoll_create1(0);
    if (slots && run.tally.latencies && run.held && run.tls && run.epoll >= 0) {
        generate(&run, slots);
        status = run.tally.errors != 0;
    }
    SSL_CTX_free(run.tls);
    free(run.held);
    free(run.tally.latencies);
    free(slots);
    return status;
}
