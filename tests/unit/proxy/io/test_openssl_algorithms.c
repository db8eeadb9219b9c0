/* The narrowed provider against a library context that has all of OpenSSL's algorithms. */
#include <openssl/ssl.h>

#include "proxy/io/openssl_algorithms.c" // NOLINT(bugprone-suspicious-include)
#include "tests/unit/bytes.h"

static bool narrowed;

TEST(only_a_slow_openssl_is_narrowed)
{
    EVP_CIPHER *unused = EVP_CIPHER_fetch(NULL, "AES-128-XTS", NULL);

    assert_int_equal(narrowed, OPENSSL_version_major() == 3 && OPENSSL_version_minor() < 2);
    assert_int_equal(unused == NULL, narrowed);
    EVP_CIPHER_free(unused);
}

/* It names every suite, group and signature algorithm that the context can use. */
static long size_of_hello(OSSL_LIB_CTX *library, int *suites)
{
    SSL_CTX *context = SSL_CTX_new_ex(library, NULL, TLS_client_method());

    assert_true(SSL_CTX_set_cipher_list(context, "ALL:COMPLEMENTOFALL:@SECLEVEL=0"));
    SSL_CTX_clear_options(context, SSL_OP_TLSEXT_PADDING);

    SSL *ssl = SSL_new(context);

    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    assert_int_equal(SSL_get_error(ssl, SSL_connect(ssl)), SSL_ERROR_WANT_READ);

    long size = BIO_pending(SSL_get_wbio(ssl));

    *suites = sk_SSL_CIPHER_num(SSL_get_ciphers(ssl));
    SSL_free(ssl);
    SSL_CTX_free(context);
    return size;
}

TEST(tls_offers_as_much_as_before)
{
    OSSL_LIB_CTX *whole = OSSL_LIB_CTX_new();
    int ours, all;

    assert_int_equal(size_of_hello(NULL, &ours), size_of_hello(whole, &all));
    assert_int_equal(ours, all);
    OSSL_LIB_CTX_free(whole);
}

TEST(no_list_is_cut_short)
{
    for (size_t i = 0; i < COUNT_OF(listed); i++)
        assert_null(listed[i][LISTED_MAX - 1].algorithm_names);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_slow_openssl_is_narrowed),
        cmocka_unit_test(tls_offers_as_much_as_before),
        cmocka_unit_test(no_list_is_cut_short),
    };

    narrowed = openssl_narrow_algorithms();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
