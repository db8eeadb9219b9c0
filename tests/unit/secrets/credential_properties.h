/* What must hold for any text that is read as a part of a login, a signed request or a command's
 * output. The fuzzer and the seeded test share it. */
#pragma once

#include "common/text.h"
#include "secrets/aws.h"
#include "secrets/command_output.h"
#include "secrets/oauth.h"
#include "secrets/swap.h"
#include "tests/fuzz/require.h"

#define ACCESS_STAND_IN "EGRESSACCESSACCESSAC"
#define REFRESH_STAND_IN "EGRESSREFRESHREFRESH"
#define AWS_STAND_IN "EGRESSAWSAWSAWSAWSAW"

enum { THE_LOGIN, THE_AWS_KEYS };

/* The AWS keys are those of AWS's published examples. */
static inline struct secrets *login_and_aws_keys(void)
{
    return must(secrets_compile(
        SLICE("{\"version\": 1, \"secrets\": {"
              "\"LOGIN\": {\"oauth\": \"https://auth.test/token\", \"hosts\": [\"api.test\"],"
              " \"placeholder\": \"" ACCESS_STAND_IN "\", \"in_query\": \"t\","
              " \"refresh_placeholder\": \"" REFRESH_STAND_IN "\","
              " \"current\": {\"value\": \"real-access\", \"refresh_token\": \"real/refresh\"}},"
              "\"AWS\": {\"value\": \"wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY\","
              " \"aws\": {\"key_id\": \"AKIDEXAMPLE\"}, \"hosts\": [\"aws.test\"],"
              " \"placeholder\": \"" AWS_STAND_IN "\"}}}"),
        NULL));
}

static inline bool holds(const struct buffer *text, struct slice part)
{
    return buffer_length(text) &&
           memmem(buffer_slice(text).data, buffer_length(text), part.data, part.length);
}

/* Once the real token is in, the request is still a refresh, and no longer with the placeholder. */
static inline void check_token_request(const struct secret *login, struct slice text)
{
    struct oauth_request request;
    struct buffer sent = {0};

    if (!oauth_read_request(login, text, &request, NULL) || request.grant != GRANT_OWN_REFRESH)
        return;
    oauth_write_refresh(login, text, &request, &sent);
    REQUIRE(holds(&sent, request.is_json ? SLICE("\"real/refresh\"") : SLICE("=real%2Frefresh")));
    REQUIRE(oauth_read_request(login, buffer_slice(&sent), &request, NULL));
    REQUIRE(request.grant == GRANT_OTHER_REFRESH);
    buffer_free(&sent);
}

/* What is taken out can be stored, and is not in what goes on. */
static inline void check_token_answer(const struct secret *login, struct slice text)
{
    struct buffer given = {0};
    json_t *tokens = NULL;

    if (oauth_read_answer(login, text, false, &given, &tokens, NULL) && tokens) {
        struct slice value = slice_of(json_string_value(json_object_get(tokens, "value")));

        REQUIRE(secret_check_current(tokens, NULL));
        REQUIRE(value.length < 8 || memchr(value.data, '*', value.length) || !holds(&given, value));
    }
    json_decref(tokens);
    buffer_free(&given);
}

/* The first line is an Authorization field, and the rest a target. */
static inline void check_signing(const struct secret *keys, struct slice text)
{
    struct slice line = slice_split(&text, '\n');
    const struct aws_field fields[] = {{SLICE("host"), SLICE("aws.test")}, {SLICE("x-one"), text}};
    const struct aws_request request = {SLICE("GET"), text,   SLICE("20300131T120000Z"),
                                        SLICE("-"),   fields, COUNT_OF(fields)};
    struct aws_authorization given, again;
    struct buffer sent = {0};

    if (line.length > 2000 || !aws_parse_authorization(line, &given))
        return;
    aws_sign(keys, &given, &request, &sent);
    REQUIRE(aws_parse_authorization(buffer_slice(&sent), &again));
    REQUIRE(slice_equals(again.key_id, keys->aws.key_id));
    REQUIRE(slice_equals(again.region, given.region) && slice_equals(again.service, given.service));
    buffer_free(&sent);
}

static inline void check_credential_text(const struct secrets *secrets, struct slice text)
{
    struct buffer sent = {0};

    check_token_request(&secrets->list[THE_LOGIN], text);
    check_token_answer(&secrets->list[THE_LOGIN], text);
    check_signing(&secrets->list[THE_AWS_KEYS], text);
    for (int aws = 0; aws <= 1; aws++) {
        json_t *current = command_output_read(text, aws, SECRET_TTL_SHORTEST_MS, NULL);

        REQUIRE(!current || secret_check_current(current, NULL));
        json_decref(current);
    }
    /* No text has an AWS key swapped in. */
    REQUIRE((swap_value(secrets, 3, text, &sent) | swap_query(secrets, 3, text, &sent)) <=
            1 << THE_LOGIN);
    swap_is_foreign_query(secrets, secrets, 3, text);
    buffer_free(&sent);
}
