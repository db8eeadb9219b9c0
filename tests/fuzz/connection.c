/* Whole connections through a real worker. The input is a script for a client and its origins, of
 * steps that each start with "@@" and a letter:
 *
 *     c BYTES   the client sends           o BYTES   the latest origin connection sends
 *     f         the client half-closes     F         that origin half-closes
 *     r         the client resets          R         that origin resets
 *     t NAME    the client starts TLS      h NAME    the same, offering h2
 *     n         a new client               d         a new client of the DNS listener
 *     p         the policy is reloaded     x         the rules are all removed
 *     y         a held request is approved Y         it is denied
 *     k IP:PORT a new client, captured on its way there
 *     u         a parent proxy is used     U         one that resolves names
 *     S BYTES   that origin sends, then starts TLS
 *     w DIGIT   so many hours pass; rig.c has the timeouts
 *
 * Whatever they say, the origins see only what the policy allows and the log has recorded, no name
 * server is asked anything, and nothing is left once they have all gone. */
#include "tests/fuzz/fuzz.h"

#include <nghttp2/nghttp2.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/clock.h"
#include "proxy/sandbox/synthetic_addresses.h"
#include "proxy/sandbox/usage_counters.h"
#include "proxy/stages/approval_queue.h"
#include "proxy/stages/stages.h"
#include "proxy/wire/cursor.h"
#include "proxy/wire/http1.h"
#include "secrets/leak_patterns.h"
#include "secrets/secrets.h"
#include "tests/fuzz/rig/peer.h"
#include "tests/fuzz/rig/rig.h"

enum { PROXY_PORT = 3128, CAPTURE_PORT = 3129, DNS_PORT = 5353, PARENT_PORT = 8080 };
enum { TLS_PORT = 443, H2_PORT = 8443 };
enum { STEPS_MAX = 64, ORIGINS_MAX = 16, QUIET_TURNS = 3, TURNS_MAX = 1000, PATIENCE_MS = 30000 };

/* The last byte of each host's address tells an origin whom the proxy meant. */
enum bucket { OPEN = 2, READ_ONLY, RAW, BYPASSED, ASKED, DENIED, PARENT };
enum { RAW_UPLOAD_MAX = 100 };

static const char hosts[] = "127.0.0.2 a.test\n127.0.0.3 get.test\n127.0.0.4 tcp.test\n"
                            "127.0.0.5 bypass.test\n127.0.0.6 ask.test\n127.0.0.7 denied.test\n";

#define JSON(...) SLICE(#__VA_ARGS__)
/* clang-format off */
#define POLICY JSON({"version": 1, "scan": "block", "rules": [ \
    {"action": "allow", "host": "a.test:*", "private": true}, \
    {"action": "allow", "host": "get.test", "private": true, "methods": ["GET"], "paths": ["/p/**"]}, \
    {"action": "tcp", "host": "tcp.test:22", "private": true}, \
    {"action": "bypass", "host": "bypass.test", "private": true}, \
    {"action": "ask", "host": "ask.test", "private": true}], \
    "limits": {"bytes": 6000, "requests": 12, "scoped": [{"host": "tcp.test:22", "upload": 100}]}})
#define SECRETS JSON({"version": 1, "secrets": {"KEY": {"value": "the-value-of-the-secret-1234567", \
    "placeholder": "EGRESSAAAAAAAAAAAAAAAAAAAAAAAA2", "hosts": ["a.test:443"]}}})
/* clang-format on */

static const uint16_t origin_ports[] = {22, 80, TLS_PORT, H2_PORT, PARENT_PORT};

static struct rig rig;
static struct pollfd origin_listeners[COUNT_OF(origin_ports)];
static struct policy *policy, *no_rules;
static struct sandbox sandbox;
static const struct sandbox *sandboxes[] = {&sandbox};
static struct listener listeners[3];
static struct snapshot snapshot, empty_snapshot;

/* What one input has brought about. */
static struct {
    struct sandbox_runtime runtime;
    struct peer client, origins[ORIGINS_MAX];
    size_t origin_count;
    bool logged_allow, approved;
} run;

static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *length,
                           const unsigned char *offered, unsigned offered_length, void *unused)
{
    const struct peer *origin = SSL_get_app_data(ssl);

    (void)unused;
    if (origin->local.port != H2_PORT || !memmem(offered, offered_length, "\2h2", 3))
        return SSL_TLSEXT_ERR_NOACK;
    *chosen = (const unsigned char *)"h2";
    *length = 2;
    return SSL_TLSEXT_ERR_OK;
}

static void open_listener(size_t index, enum listener_kind kind, uint16_t port)
{
    listeners[index] = (struct listener){
        .id = index + 1,
        .kind = kind,
        .fd = rig_listen(SOCK_STREAM, port),
        .sandboxes = sandboxes,
        .sandbox_count = 1,
    };
}

int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerInitialize(int *count, char ***arguments)
{
    (void)count, (void)arguments;
    rig_open(&rig, slice_of(hosts), "a.test");
    SSL_CTX_set_alpn_select_cb(rig.origin, choose_protocol, NULL);
    for (size_t i = 0; i < COUNT_OF(origin_ports); i++)
        origin_listeners[i] = (struct pollfd){rig_listen(SOCK_STREAM, origin_ports[i]), POLLIN, 0};

    policy = must(policy_compile(POLICY, NULL));
    no_rules = policy_empty();
    sandbox = (struct sandbox){
        .name = "box",
        .secrets = must(secrets_compile(SECRETS, NULL)),
        .leak_patterns = must(leak_patterns_compile(SLICE("made-up - leak-[0-9]{6}\n"), NULL)),
        .runtime = &run.runtime,
    };
    open_listener(0, LISTENER_PROXY, PROXY_PORT);
    open_listener(1, LISTENER_DNS_TCP, DNS_PORT);
    open_listener(2, LISTENER_TRANSPARENT, CAPTURE_PORT);
    snapshot = (struct snapshot){
        .listeners = listeners,
        .listener_count = COUNT_OF(listeners),
        .sandboxes = sandboxes,
        .sandbox_count = 1,
        .machine.synthetic = rig.settings.synthetic,
    };
    return 0;
}

static void see_record(const struct record *record)
{
    REQUIRE(is_printable(record->host));
    REQUIRE(!record->fix.length || fix_unpack(&(struct fix){0}, record->fix));
    run.logged_allow |= record->event == EVENT_CONNECT && record->verdict == OUTCOME_ALLOW;
}

static enum bucket bucket_of(const struct peer *origin)
{
    return origin->local.address.bytes[3];
}

static void secure_origin(struct peer *origin)
{
    peer_secure(origin, must(SSL_new(rig.origin)));
    SSL_set_app_data(origin->ssl, origin);
    SSL_set_accept_state(origin->ssl);
}

static void accept_origin(int listener)
{
    int fd = accept(listener, NULL, NULL);
    struct peer origin;

    if (fd < 0)
        return;
    peer_open(&origin, fd);
    REQUIRE(run.logged_allow);
    REQUIRE(bucket_of(&origin) >= OPEN && bucket_of(&origin) <= PARENT);
    REQUIRE(bucket_of(&origin) != DENIED && (bucket_of(&origin) != ASKED || run.approved));
    REQUIRE(bucket_of(&origin) != PARENT || rig.settings.parent.host.length);
    REQUIRE(bucket_of(&origin) == OPEN || (bucket_of(&origin) == RAW) == (origin.local.port == 22));
    if (run.origin_count == ORIGINS_MAX) {
        peer_free(&origin);
        return;
    }

    struct peer *kept = &run.origins[run.origin_count++];

    *kept = origin;
    if (bucket_of(kept) == OPEN && (kept->local.port == TLS_PORT || kept->local.port == H2_PORT))
        secure_origin(kept);
}

/* One turn for the worker and for everyone around it. True if they saw it do anything. */
static bool turn(void)
{
    bool moved = peer_move(&run.client);

    for (size_t i = 0; i < run.origin_count; i++)
        moved |= peer_move(&run.origins[i]);
    loop_turn(rig.worker->loop, false);

    /* Before the log is read, so that a connection that ran ahead of its record is caught. */
    moved |= poll(origin_listeners, COUNT_OF(origin_listeners), 0) > 0;
    for (size_t i = 0; i < COUNT_OF(origin_listeners); i++)
        if (origin_listeners[i].revents)
            accept_origin(origin_listeners[i].fd);
    return rig_keep_log(&rig, see_record) || moved;
}

static void settle(void)
{
    for (int turns = 0, quiet = 0; quiet < QUIET_TURNS && turns < TURNS_MAX; turns++)
        quiet = turn() ? 0 : quiet + 1;
}

static void adopt(const struct policy *rules)
{
    sandbox.rules = (struct ruleset){sandbox.name, rules, NULL};
    sandbox.stages = stages_used_by(all_stages, &sandbox);
    workers_adopt(rig.workers, &snapshot);
}

static void connect_client(uint16_t port)
{
    peer_free(&run.client);
    peer_open(&run.client, rig_connect(port));
}

static void secure_client(struct slice name, struct slice protocols)
{
    char *text = slice_dup(name);
    SSL *ssl = must(SSL_new(rig.client));

    SSL_set_tlsext_host_name(ssl, text);
    SSL_set_alpn_protos(ssl, (const unsigned char *)protocols.data, (unsigned)protocols.length);
    SSL_set_connect_state(ssl);
    peer_secure(&run.client, ssl);
    free(text);
}

/* As a parent does that consents to a CONNECT, and then stands in for the origin. */
static void send_and_secure(struct peer *origin, struct slice bytes)
{
    buffer_append(&origin->unsent, bytes);
    peer_move(origin);
    secure_origin(origin);
}

static void capture_client(struct slice destination)
{
    struct endpoint original;

    if (!endpoint_parse(destination, 80, &original, NULL))
        return;
    rig_redirect_from(&original);
    connect_client(CAPTURE_PORT);
}

static void use_parent(bool resolves)
{
    rig.settings.parent = (struct parent_proxy){.port = PARENT_PORT, .resolves = resolves};
    host_from_address(&(struct address){AF_INET, {127, 0, 0, PARENT}}, &rig.settings.parent.host);
}

static void decide_oldest(bool approve)
{
    json_t *held = approval_list();
    struct decision decision = {
        .id = json_string_value(json_object_get(json_array_get(held, 0), "id")),
        .user = "fuzzer",
        .approve = approve};

    if (decision.id)
        workers_call(rig.workers, approval_decide, &decision);
    run.approved |= decision.found && approve;
    json_decref(held);
}

static void take_step(char letter, struct slice bytes)
{
    bool for_origin = letter == 'o' || letter == 'F' || letter == 'R' || letter == 'S';

    if (for_origin && !run.origin_count)
        return;

    struct peer *peer = for_origin ? &run.origins[run.origin_count - 1] : &run.client;

    if (letter == 'c' || letter == 'o')
        buffer_append(&peer->unsent, bytes);
    else if (letter == 'f' || letter == 'F')
        peer->finishing = true;
    else if (letter == 'r' || letter == 'R')
        peer_reset(peer);
    else if (letter == 't' || letter == 'h')
        secure_client(bytes, letter == 'h' ? SLICE("\2h2") : SLICE("\10http/1.1"));
    else if (letter == 'n' || letter == 'd')
        connect_client(letter == 'n' ? PROXY_PORT : DNS_PORT);
    else if (letter == 'p' || letter == 'x')
        adopt(letter == 'p' ? policy : no_rules);
    else if (letter == 'k')
        capture_client(bytes);
    else if (letter == 'u' || letter == 'U')
        use_parent(letter == 'U');
    else if (letter == 'S')
        send_and_secure(peer, bytes);
    else if (letter == 'y' || letter == 'Y')
        decide_oldest(letter == 'y');
    else if (letter == 'w' && bytes.length)
        rig_pass_hours(&rig, bytes.data[0] & 15);
    settle();
}

static void check_no_data_frames(struct slice received)
{
    for (struct cursor frames = cursor_of(received); frames.rest.length;) {
        size_t length = cursor_number(&frames, 3);
        uint8_t type = cursor_u8(&frames);

        REQUIRE(frames.overrun || type != NGHTTP2_DATA || length == 0);
        cursor_bytes(&frames, 5 + length); /* flags, stream, payload */
    }
}

static void check_only_reads(struct slice received)
{
    if (slice_starts_with(received, SLICE(NGHTTP2_CLIENT_MAGIC))) {
        check_no_data_frames(slice_skip(received, NGHTTP2_CLIENT_MAGIC_LEN));
        return;
    }
    for (size_t length, scanned = 0; (length = http1_measure_head(received, &scanned));) {
        struct http_head head = {0};

        REQUIRE(!http1_parse_request(slice_take(received, length), &head));
        REQUIRE(http_method_is(&head, SLICE("GET")) && head.framing == FRAMING_NONE);
        REQUIRE(!head.websocket && !slice_starts_with(head.target, SLICE("/q")));
        REQUIRE(slice_equals_nocase(slice_take(head.authority, 8), SLICE("get.test")));
        http_head_free(&head);
        received = slice_skip(received, length);
    }
}

/* The first request on a connection to the parent names a host that may be reached. */
static void check_parents_order(struct slice received)
{
    struct slice line = slice_split(&received, '\r');

    slice_split(&line, ' ');
    if (slice_starts_with(line, SLICE("http://")))
        line = slice_skip(line, strlen("http://"));
    REQUIRE(!slice_starts_with(line, SLICE("denied.test")));
    REQUIRE(!slice_starts_with(line, SLICE("127.0.0.7:")));
    REQUIRE(run.approved || !slice_starts_with(line, SLICE("ask.test")));
    REQUIRE(run.approved || !slice_starts_with(line, SLICE("127.0.0.6:")));
}

static void check_origins(void)
{
    size_t raw_bytes = 0;
    char query;

    for (size_t i = 0; i < run.origin_count; i++) {
        const struct peer *origin = &run.origins[i];

        if (bucket_of(origin) == READ_ONLY && origin->local.port != TLS_PORT)
            check_only_reads(buffer_slice(&origin->received));
        if (bucket_of(origin) == PARENT && origin->local.port == PARENT_PORT)
            check_parents_order(buffer_slice(&origin->received));
        if (bucket_of(origin) == RAW)
            raw_bytes += buffer_length(&origin->received);
    }
    REQUIRE(raw_bytes <= RAW_UPLOAD_MAX);
    REQUIRE(read(rig.name_server, &query, 1) < 0);
}

static bool is_idle(void)
{
    struct object_counts counts;

    workers_count(rig.workers, &counts);
    return !counts.clients && !counts.exchanges && !counts.tunnels && !counts.sockets &&
           !counts.pooled && !counts.buffered_bytes;
}

static void begin(void)
{
    int usage = memfd_create("usage", 0);

    REQUIRE(usage_file_prepare(usage, NULL));
    run.runtime.account = must(usage_counters_open(usage, NULL));
    run.runtime.synthetic_addresses =
        must(synthetic_addresses_open(memfd_create("names", 0), &rig.settings.synthetic, NULL));
    run.client.fd = -1;
    sandbox.id++;
    adopt(policy);
    connect_client(PROXY_PORT);
}

/* When its peers have gone, the worker must let go of everything by itself. */
static void end(void)
{
    int64_t deadline_ms = clock_steady_ms() + PATIENCE_MS;

    peer_free(&run.client);
    do {
        REQUIRE(clock_steady_ms() < deadline_ms);
        while (run.origin_count)
            peer_free(&run.origins[--run.origin_count]);
        settle();
    } while (!is_idle());
    for (size_t resource = 0; resource < PROCESS_RESOURCES; resource++)
        REQUIRE(run.runtime.used[resource] == 0);

    workers_adopt(rig.workers, &empty_snapshot);
    while (rig_keep_log(&rig, see_record))
        continue;
    usage_counters_close(run.runtime.account);
    synthetic_addresses_close(run.runtime.synthetic_addresses);
    rig.settings.parent = (struct parent_proxy){0};
    memset(&run, 0, sizeof(run));
}

static void fuzz(struct slice input)
{
    begin();
    for (int steps = 0; steps < STEPS_MAX && input.length; steps++) {
        const char *mark = memmem(input.data, input.length, "@@", 2);
        struct slice step = mark ? slice_take(input, (size_t)(mark - input.data)) : input;

        if (step.length)
            take_step(step.data[0], slice_skip(step, 1));
        input = slice_skip(input, step.length + 2);
    }
    check_origins();
    end();
}
