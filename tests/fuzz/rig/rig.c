#include "tests/fuzz/rig/rig.h"

#include <ftw.h>
#include <net/if.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "certs/ca_files.h"
#include "certs/signer.h"
#include "log/batch.h"
#include "tests/fuzz/require.h"

enum { DNS_PORT = 53, HOUR_MS = 3600000 };

static const struct address loopback = {AF_INET, {127, 0, 0, 1}};

/* Whatever an input makes the proxy dial, no packet can leave. */
static void leave_the_network(void)
{
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};

    if (unshare(CLONE_NEWNET) != 0 && unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) {
        perror("this target needs root or user namespaces, for a network of its own");
        exit(1);
    }

    int fd = socket(AF_INET, SOCK_DGRAM, 0);

    REQUIRE(ioctl(fd, SIOCSIFFLAGS, &request) == 0);
    close(fd);
}

int rig_listen(int type, uint16_t port)
{
    struct sockaddr_storage name;
    socklen_t size = endpoint_to_sockaddr(&(struct endpoint){{.family = AF_INET}, port}, &name);
    int fd = socket(AF_INET, type | SOCK_NONBLOCK, 0);

    REQUIRE(bind(fd, (struct sockaddr *)&name, size) == 0);
    REQUIRE(type != SOCK_STREAM || listen(fd, SOMAXCONN) == 0);
    return fd;
}

int rig_connect(uint16_t port)
{
    struct sockaddr_storage name;
    socklen_t size = endpoint_to_sockaddr(&(struct endpoint){loopback, port}, &name);
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    REQUIRE(connect(fd, (struct sockaddr *)&name, size) == 0);
    return fd;
}

static struct {
    struct signer *signer;
    int fds[2];
} signing;

static void *sign(void *unused)
{
    signer_serve(signing.signer, &signing.fds[0], 1);
    return unused;
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

/* The CA is needed on the disk only until the signer has loaded it and the worker trusts it. */
static void make_workers(struct rig *rig, int log_queue_fd)
{
    char folder[] = "/tmp/egress-fuzz-XXXXXX";
    struct state state;
    struct ca ca = {0};

    REQUIRE(mkdtemp(folder) && state_open(&state, folder, NULL) && ca_read(&state, &ca, NULL));
    REQUIRE(state_write(&state, "root.pem", buffer_slice(&ca.certificate), STATE_VOLATILE, NULL));
    signing.signer = must(signer_open(&state, NULL));

    char *root = xasprintf("%s/root.pem", folder);

    rig->settings.upstream_cas = &root;
    rig->settings.upstream_ca_count = 1;
    rig->workers = must(workers_new(&rig->settings, &log_queue_fd, NULL));
    rig->settings.upstream_cas = NULL;
    rig->settings.upstream_ca_count = 0;
    free(root);
    ca_free(&ca);
    state_close(&state);
    REQUIRE(nftw(folder, remove_one, 8, FTW_DEPTH | FTW_PHYS) == 0);
}

static void start_signer(struct rig *rig)
{
    pthread_t thread;

    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, signing.fds) == 0);
    REQUIRE(pthread_create(&thread, NULL, sign, NULL) == 0);
    pthread_detach(thread);
    workers_use_signer(rig->workers, &signing.fds[1]);
}

static void leaf_arrived(struct leaf_wait *wait, const struct leaf *leaf)
{
    REQUIRE(leaf);
    wait->done = NULL;
}

static void make_contexts(struct rig *rig, const char *origin_name)
{
    struct share *share = shares_of(rig->worker->shares, NULL);
    struct leaf_wait wait = {.done = leaf_arrived};
    struct host name;

    REQUIRE(host_parse(slice_of(origin_name), &name, NULL));
    REQUIRE(!leaf_cache_get(rig->worker->leaf_cache, share, &name, &wait));
    while (wait.done)
        loop_turn(rig->worker->loop, true);

    rig->client = must(SSL_CTX_new(TLS_client_method()));
    rig->origin = must(SSL_CTX_new(TLS_server_method()));

    SSL *holder = must(SSL_new(rig->origin));

    REQUIRE(leaf_install(must((void *)leaf_cache_get(rig->worker->leaf_cache, share, &name, &wait)),
                         holder));
    REQUIRE(SSL_CTX_use_certificate(rig->origin, SSL_get_certificate(holder)));
    REQUIRE(SSL_CTX_use_PrivateKey(rig->origin, SSL_get_privatekey(holder)));
    SSL_CTX_set1_groups_list(rig->client, "X25519");
    SSL_free(holder);
}

static void find_worker(struct worker *worker, void *rig)
{
    ((struct rig *)rig)->worker = worker;
}

void rig_open(struct rig *rig, struct slice hosts, const char *origin_name)
{
    struct endpoint name_server = {loopback, DNS_PORT};
    int log_queue[2];

    /* No timeout fires unless the caller lets hours pass, so that none hides a connection that is
     * stuck. The limits are small enough for an input to reach. */
    rig->settings = (struct settings){
        .workers = 1,
        .timeouts = {.connect_ms = HOUR_MS,
                     .dns_ms = HOUR_MS,
                     .head_ms = 2 * HOUR_MS,
                     .approval_ms = 3 * HOUR_MS,
                     .stall_ms = 4 * HOUR_MS,
                     .pool_idle_ms = 5 * HOUR_MS,
                     .client_idle_ms = 6 * HOUR_MS,
                     .tunnel_idle_ms = 7 * HOUR_MS},
        .limits = {.head_bytes = 2048,
                   .connections = 8,
                   .sandbox_connections = 8,
                   .h2_streams = 4,
                   .pooled_connections = 2,
                   .buffered_bytes = 1 << 20},
        .synthetic = {{AF_INET, {198, 18}}, 29},
    };
    leave_the_network();
    signal(SIGPIPE, SIG_IGN);
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, log_queue) == 0);
    rig->log = log_queue[0];
    rig->name_server = rig_listen(SOCK_DGRAM, DNS_PORT);

    make_workers(rig, log_queue[1]);
    workers_call(rig->workers, find_worker, rig);
    workers_use_resolver(rig->workers, &(struct resolver_config){.servers = &name_server,
                                                                 .server_count = 1,
                                                                 .hosts = hosts,
                                                                 .timeout_ms = HOUR_MS});
    start_signer(rig);
    make_contexts(rig, origin_name);
}

bool rig_keep_log(struct rig *rig, void (*seen)(const struct record *record))
{
    static char batch[LOG_BATCH_MAX];
    struct log_batch_head head;
    struct record record;
    ssize_t size = read(rig->log, batch, sizeof(batch));

    if (size < 0)
        return false;
    REQUIRE((size_t)size >= sizeof(head));
    memcpy(&head, batch, sizeof(head));
    for (struct slice rest = {batch + sizeof(head), (size_t)size - sizeof(head)}; rest.length;) {
        REQUIRE(log_batch_unpack(&rest, &record));
        seen(&record);
    }

    struct log_receipt receipt = {.written = head.ticket, .condition = LOG_AVAILABLE};

    REQUIRE(!head.ticket || write(rig->log, &receipt, sizeof(receipt)) == sizeof(receipt));
    return true;
}
