#include "tests/unit/secret_fixture.h"

#include "common/text.h"
#include "secrets/mask.h"
#include "secrets/placeholder.h"
#include "secrets/swap.h"

#define STARS "*******************************"

static struct secrets *secrets;

static uint64_t chosen_for(const char *name, uint16_t port)
{
    struct host host = host_of(name);

    return secrets_for(secrets, &host, port);
}

TEST(binds_by_host_and_port)
{
    assert_int_equal(chosen_for("API.test.", 443), FOR_KEY);
    assert_int_equal(chosen_for("api.test", 8443), FOR_TOKEN);
    assert_int_equal(chosen_for("x.git.test", 443), FOR_TOKEN);
    assert_int_equal(chosen_for("x.git.test", 22), 0);
    assert_int_equal(chosen_for("api.test.evil.test", 443), 0);
}

#define FILE_WITH(entry) "{\"version\": 1, \"secrets\": {\"K\": {" entry "}}}"
#define BOUND_TO(hosts)                                                                            \
    FILE_WITH("\"value\": \"" KEY "\", \"placeholder\": \"" KEY_STAND_IN "\", \"hosts\": " hosts)

TEST(refuses_bad_files_without_quoting_them)
{
    const char *cases[][2] = {
        {"", "not valid JSON"},
        {"{\"value\": \"" KEY "\" " KEY, "line 1, column"},
        {"{\"version\": 2}", "upgrade"},
        {"{\"version\": 1}", "expected"},
        {"{\"version\": 1, \"secrets\": {\"1x\": {}}}", "named like"},
        {FILE_WITH("\"value\": \"" KEY "\""), "K: expected the keys"},
        {FILE_WITH("\"value\": \"" KEY "\\nb\", \"placeholder\": \"\", \"hosts\": []"),
         "line break"},
        {FILE_WITH("\"value\": \"" KEY "\", \"placeholder\": \"short\", \"hosts\": []"),
         "placeholder"},
        {BOUND_TO("[]"), "hosts"},
        {BOUND_TO("[\"a.test\", \"*:443\"]"), "any host"},
        {BOUND_TO("[\"~.*\"]"), "regular expression"},
        {BOUND_TO("[\"0.0.0.0/0\"]"), "range"},
    };
    struct diag diag;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(secrets_compile(slice_of(cases[i][0]), &diag));
        assert_contains(diag.text, cases[i][1]);
        assert_null(strstr(diag.text, "real"));
    }
}

TEST(placeholders_keep_the_shape_and_nothing_else)
{
    struct buffer one = {0}, two = {0};

    placeholder_make(&one, SLICE(TOKEN));
    placeholder_make(&two, SLICE(TOKEN));
    assert_int_equal(buffer_length(&one), strlen(TOKEN));
    assert_memory_equal(buffer_text(&one), "ghp_EGRESS", 10);
    assert_string_not_equal(buffer_text(&one), buffer_text(&two));
    buffer_clear(&one);
    placeholder_make(&one, SLICE("own_word"));
    assert_int_equal(buffer_length(&one), PLACEHOLDER_SHORTEST);
    assert_memory_equal(buffer_text(&one), "EGRESS", 6);
    buffer_clear(&one);
    placeholder_make(&one, SLICE("00112233445566778899aabbccddeeff"));
    assert_int_equal(strspn(buffer_text(&one), "0123456789abcdef"), 32);
    buffer_free(&one);
    buffer_free(&two);
}

/* Lasts until the call after the next. */
static struct slice basic(const char *credentials)
{
    static struct buffer texts[2];
    static size_t turn;
    struct buffer *text = &texts[turn++ % 2];

    buffer_clear(text);
    buffer_append(text, SLICE("Basic "));
    text_base64(text, slice_of(credentials));
    return buffer_slice(text);
}

TEST(swaps_only_what_is_chosen)
{
    struct slice both = SLICE("a=" TOKEN_STAND_IN "; b=" KEY_STAND_IN ";");
    struct buffer out = {0};

    assert_int_equal(swap_value(secrets, FOR_BOTH, both, &out), FOR_BOTH);
    assert_drained(&out, SLICE("a=" TOKEN "; b=" KEY ";"));
    assert_int_equal(swap_value(secrets, FOR_KEY, both, &out), FOR_KEY);
    assert_drained(&out, SLICE("a=" TOKEN_STAND_IN "; b=" KEY ";"));
    assert_int_equal(swap_value(secrets, FOR_KEY, basic("me:" KEY_STAND_IN), &out), FOR_KEY);
    assert_drained(&out, basic("me:" KEY));
    assert_int_equal(swap_value(secrets, FOR_TOKEN, basic("me:" KEY_STAND_IN), &out), 0);
    assert_int_equal(swap_value(secrets, FOR_BOTH, SLICE("Basic !!"), &out), 0);
    assert_drained(&out, SLICE(""));
}

static bool foreign(const char *name, struct slice value)
{
    return swap_is_foreign_field(secrets, FOR_KEY, slice_of(name), value);
}

TEST(tells_other_credentials_from_the_placeholder)
{
    assert_false(foreign("Authorization", SLICE("Bearer " KEY_STAND_IN)));
    assert_false(foreign("Authorization", basic("x-access-token:" KEY_STAND_IN)));
    assert_false(foreign("Authorization", basic(KEY_STAND_IN ":x-oauth-basic")));
    assert_false(foreign("Idempotency-Key", SLICE("anything")));
    assert_true(foreign("X_API_KEY", SLICE("theirs")));
    assert_true(foreign("Cookie", SLICE("session=theirs")));
    assert_true(foreign("Authorization", SLICE("Bearer " TOKEN_STAND_IN)));
    assert_true(foreign("Authorization", SLICE("Bearer " KEY_STAND_IN ", theirs")));
    assert_true(foreign("Authorization", SLICE("Bearer " TOKEN " " KEY_STAND_IN)));
    assert_true(foreign("Authorization", basic(TOKEN ":" KEY_STAND_IN)));
    assert_true(foreign("Authorization", basic(KEY_STAND_IN ":" TOKEN)));
    assert_true(swap_is_foreign_query(NULL, secrets, FOR_BOTH, SLICE("/v1?a=b&%41pi_Key=theirs")));
    assert_false(swap_is_foreign_query(NULL, secrets, FOR_BOTH, SLICE("/key?page_token=2&q=key")));
}

TEST(masks_every_spelling)
{
    const char *users[] = {":" KEY, "a:" KEY, "ab:" KEY};
    struct buffer out = {0};

    for (size_t i = 0; i < COUNT_OF(users); i++) {
        assert_true(mask_text(secrets, FOR_KEY, basic(users[i]), &out));
        assert_contains(buffer_text(&out), STARS "*********");
        buffer_clear(&out);
    }
    assert_true(mask_text(secrets, FOR_KEY, SLICE("real-key%2F0123%2B4567%3D89abcdefghij"), &out));
    assert_true(mask_text(secrets, FOR_KEY, SLICE("real-key\\/0123+4567=89abcdefghij"), &out));
    assert_int_equal(strspn(buffer_text(&out), "*"), buffer_length(&out));
    assert_false(mask_text(secrets, FOR_TOKEN, SLICE(KEY), &out));
    buffer_free(&out);
}

TEST(masks_a_stream_however_it_is_cut)
{
    const struct slice text = SLICE("real-real-key/0 " KEY KEY " real-key/01");
    const struct slice masked = SLICE("real-real-key/0 " STARS STARS " real-key/01");

    for (size_t first = 0; first <= text.length; first++) {
        for (size_t step = 1; step < 40; step++) {
            struct masker masker = {.secrets = secrets, .chosen = FOR_BOTH};
            struct buffer out = {0};

            buffer_append(&out, masker_feed(&masker, fenced(slice_take(text, first)), false));
            for (size_t at = first; at < text.length; at += step)
                buffer_append(
                    &out,
                    masker_feed(&masker, fenced(slice_take(slice_skip(text, at), step)), false));
            buffer_append(&out, masker_feed(&masker, SLICE(""), true));
            assert_int_equal(buffer_length(&out), text.length);
            assert_drained(&out, masked);
            masker_free(&masker);
        }
    }
}

TEST(holds_back_only_what_may_be_a_secret)
{
    struct masker masker = {.secrets = secrets, .chosen = FOR_KEY};

    assert_slice(masker_feed(&masker, SLICE("data: real\n\n"), false), SLICE("data: real\n\n"));
    assert_slice(masker_feed(&masker, SLICE("we went"), false), SLICE("we went"));
    assert_slice(masker_feed(&masker, SLICE(" real-k"), false), SLICE(" "));
    assert_slice(masker_feed(&masker, SLICE("in"), false), SLICE("real-kin"));
    masker_free(&masker);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(binds_by_host_and_port),
        cmocka_unit_test(refuses_bad_files_without_quoting_them),
        cmocka_unit_test(placeholders_keep_the_shape_and_nothing_else),
        cmocka_unit_test(swaps_only_what_is_chosen),
        cmocka_unit_test(tells_other_credentials_from_the_placeholder),
        cmocka_unit_test(masks_every_spelling),
        cmocka_unit_test(masks_a_stream_however_it_is_cut),
        cmocka_unit_test(holds_back_only_what_may_be_a_secret),
    };

    secrets = two_secrets();

    int failed = cmocka_run_group_tests(tests, NULL, NULL);

    secrets_free(secrets);
    return failed;
}
