/* The ClientHello parser: a prefix never gets another result than the whole, and OpenSSL finds the
 * same server name in whatever both accept. */
#include "tests/fuzz/fuzz.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "proxy/wire/client_hello.h"

static int compare_name(SSL *ssl, int *alert, void *unused)
{
    const struct hello *hello = SSL_get_app_data(ssl);
    const unsigned char *extension;
    struct host name = {0};
    size_t length;

    (void)unused;
    if (SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_server_name, &extension, &length))
        REQUIRE(host_parse(slice_skip((struct slice){(const char *)extension, length}, 5), &name,
                           NULL));
    REQUIRE(host_equals(&name, &hello->name));
    *alert = SSL_AD_INTERNAL_ERROR;
    return SSL_CLIENT_HELLO_ERROR;
}

static void compare_with_openssl(struct slice input, struct hello *hello)
{
    static SSL_CTX *context;

    if (!context) {
        context = must(SSL_CTX_new(TLS_server_method()));
        SSL_CTX_set_client_hello_cb(context, compare_name, NULL);
    }

    SSL *ssl = must(SSL_new(context));

    SSL_set_app_data(ssl, hello);
    SSL_set_bio(ssl, BIO_new_mem_buf(input.data, (int)input.length), BIO_new(BIO_s_null()));
    SSL_accept(ssl);
    SSL_free(ssl);
    ERR_clear_error();
}

static void fuzz(struct slice input)
{
    struct hello whole, part;
    enum parse result = hello_parse(input, &whole);
    enum parse early = hello_parse(slice_take(input, pick(input, input.length + 1)), &part);

    REQUIRE((result == PARSE_ERROR) == (whole.error != NULL));
    REQUIRE(result != PARSE_MORE || input.length < HELLO_MAX);
    REQUIRE(!whole.name.length || is_canonical(&whole.name));
    if (early != PARSE_MORE) {
        REQUIRE(early == result && part.error == whole.error);
        REQUIRE(host_equals(&part.name, &whole.name));
        REQUIRE(part.offers_h2 == whole.offers_h2 && part.offers_http1 == whole.offers_http1);
    }
    if (result == PARSE_DONE) {
        REQUIRE(hello_detect(input) == PARSE_DONE);
        compare_with_openssl(input, &whole);
    }
}
