#include "tests/unit/bytes.h"

#include "secrets/jwt.h"
#include "tests/unit/secrets/credential_properties.h"

static struct secrets *secrets;

/* From the test suite that AWS publishes for Signature Version 4. */
TEST(signs_as_in_the_published_examples)
{
    static const struct {
        const char *target, *signature;
    } examples[] = {
        {"/", "5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31"},
        {"/one/two/../..", "5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31"},
        {"/?Param2=value2&Param1=value1",
         "b97d918cfa904a5beff61c982a1b6f458b799221646efd99d3219ec94cdf2500"},
    };
    const struct aws_field fields[] = {{SLICE("X-Amz-Date"), SLICE("20150830T123600Z")},
                                       {SLICE("User-Agent"), SLICE("not signed")},
                                       {SLICE("Host"), SLICE("example.amazonaws.com")}};
    const struct aws_authorization given = {.region = SLICE("us-east-1"),
                                            .service = SLICE("service")};
    struct buffer hash = {0}, sent = {0};

    aws_hash(&hash, SLICE(""));
    for (size_t i = 0; i < COUNT_OF(examples); i++) {
        const struct aws_request request = {SLICE("GET"),    slice_of(examples[i].target),
                                            fields[0].value, buffer_slice(&hash),
                                            fields,          COUNT_OF(fields)};

        buffer_clear(&sent);
        aws_sign(&secrets->list[THE_AWS_KEYS], &given, &request, &sent);
        assert_string_equal(strrchr(buffer_text(&sent), '=') + 1, examples[i].signature);
    }
    buffer_free(&hash);
    buffer_free(&sent);
}

TEST(only_a_signed_jwt_keeps_its_claims)
{
    assert_true(slice_equals(jwt_signature(SLICE("e30.e30.c2ln")), SLICE("c2ln")));
    assert_int_equal(jwt_signature(SLICE("e30.e30.")).length, 0);
    assert_int_equal(jwt_signature(SLICE("ya29.opaque.token")).length, 0);
    assert_int_equal(jwt_signature(SLICE("e30.e30")).length, 0);
}

TEST(damaged_texts_keep_every_promise)
{
    static const char *const texts[] = {
        "grant_type=refresh_token&refresh_token=" REFRESH_STAND_IN "&a=b",
        "{\"refresh_token\": \"" REFRESH_STAND_IN "\", \"grant_type\": \"refresh_token\"}",
        "{\"refresh_token\": \"refresh-1\", \"access_token\": \"e30.e30.c2lnbmVk\", \"a\": [1]}",
        "id_token=e30.e30.c2ln&access_token=access-1234&copy=access-1234",
        "AWS4-HMAC-SHA256 Credential=A/20300131/r/s/aws4_request, SignedHeaders=x-one, "
        "Signature=0\n/a/../b?b=%41&a",
        "{\"AccessKeyId\": \"an-id\", \"SecretAccessKey\": \"a-key\"}",
        "/?t=e30.e30." ACCESS_STAND_IN "&u=" AWS_STAND_IN,
    };
    const struct slice marks = SLICE("\"\\{}&=%+./,; \n\0a");
    unsigned seed = 1;

    for (size_t round = 0; round < 3000; round++) {
        char *text = xstrdup(texts[round % COUNT_OF(texts)]);
        size_t length = strlen(text);

        for (size_t i = 0; i < round % 3; i++)
            text[(size_t)rand_r(&seed) % length] = marks.data[(size_t)rand_r(&seed) % marks.length];
        check_credential_text(secrets, (struct slice){text, length});
        free(text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(signs_as_in_the_published_examples),
        cmocka_unit_test(only_a_signed_jwt_keeps_its_claims),
        cmocka_unit_test(damaged_texts_keep_every_promise),
    };

    secrets = login_and_aws_keys();

    int failed = cmocka_run_group_tests(tests, NULL, NULL);

    secrets_free(secrets);
    return failed;
}
