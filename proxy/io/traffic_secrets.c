#include "proxy/io/traffic_secrets.h"

#include <openssl/core_dispatch.h>
#include <openssl/core_names.h>

#include "common/text.h"

enum { CLIENT, SERVER, SIDES, KDF_FUNCTIONS_MAX = 16 };

/* In the key schedule (RFC 8446, section 7.1), and in the key log. */
static const char *const labels[SIDES] = {"c ap traffic", "s ap traffic"};
static const char *const log_labels[SIDES] = {"CLIENT_TRAFFIC_SECRET_0", "SERVER_TRAFFIC_SECRET_0"};

/* Those of the handshake that this thread is in. */
static _Thread_local struct traffic_secret *wanted[SIDES];

static OSSL_FUNC_kdf_derive_fn *original_derive;

static struct traffic_secret *place_for(struct slice label, const char *const *names, size_t size)
{
    for (int side = 0; size <= TRAFFIC_SECRET_MAX && side < SIDES; side++)
        if (wanted[side] && slice_equals(label, slice_of(names[side]))) {
            wanted[side]->size = size;
            return wanted[side];
        }
    return NULL;
}

static int derive(void *context, unsigned char *key, size_t size, const OSSL_PARAM *params)
{
    const OSSL_PARAM *label = OSSL_PARAM_locate_const(params, OSSL_KDF_PARAM_LABEL);
    int result = original_derive(context, key, size, params);
    struct traffic_secret *secret =
        result == 1 && label
            ? place_for((struct slice){label->data, label->data_size}, labels, size)
            : NULL;

    if (secret)
        memcpy(secret->bytes, key, size);
    return result;
}

const OSSL_DISPATCH *traffic_secrets_tap(const OSSL_DISPATCH *functions)
{
    static OSSL_DISPATCH tapped[KDF_FUNCTIONS_MAX + 1];

    for (size_t i = 0; i < KDF_FUNCTIONS_MAX && functions[i].function_id; i++) {
        tapped[i] = functions[i];
        if (functions[i].function_id == OSSL_FUNC_KDF_DERIVE) {
            original_derive = OSSL_FUNC_kdf_derive(&functions[i]);
            tapped[i].function = (void (*)(void))derive;
        }
    }
    return tapped;
}

/* A label, the client's random, and the secret in hex. */
static void read_log_line(const SSL *ssl, const char *line)
{
    struct slice hex = slice_of(line), label = slice_split(&hex, ' ');

    (void)ssl;
    slice_split(&hex, ' ');

    struct traffic_secret *secret = place_for(label, log_labels, hex.length / 2);

    for (size_t i = 0; secret && i < secret->size; i++)
        secret->bytes[i] = (unsigned char)(text_hex_digit(hex.data[2 * i]) * 16 +
                                           text_hex_digit(hex.data[2 * i + 1]));
}

void traffic_secrets_prepare_context(SSL_CTX *context)
{
    if (!original_derive)
        SSL_CTX_set_keylog_callback(context, read_log_line);
}

int traffic_secrets_handshake(SSL *ssl, struct traffic_secret *of_client,
                              struct traffic_secret *of_server)
{
    wanted[CLIENT] = of_client;
    wanted[SERVER] = of_server;

    int result = SSL_do_handshake(ssl);

    wanted[CLIENT] = wanted[SERVER] = NULL;
    return result;
}
