#include "secrets/aws.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <time.h>

#include "common/text.h"

#define ALGORITHM "AWS4-HMAC-SHA256"
#define TERMINATOR "aws4_request"

enum { AUTHORIZATION_MAX = 4096, DATE_LENGTH = 8 };

/* A field or a parameter in its canonical spelling. */
struct pair {
    struct buffer name, value;
    size_t place;
};

static bool take_prefix(struct slice *text, struct slice prefix)
{
    bool has = slice_starts_with(*text, prefix);

    *text = slice_skip(*text, prefix.length);
    return has;
}

static bool is_word(struct slice text, const char *others)
{
    for (size_t i = 0; i < text.length; i++) {
        char c = ascii_lower(text.data[i]);

        if (!(c >= 'a' && c <= 'z') && !(c >= '0' && c <= '9') && !(c && strchr(others, c)))
            return false;
    }
    return text.length > 0;
}

bool aws_parse_authorization(struct slice value, struct aws_authorization *authorization)
{
    if (value.length > AUTHORIZATION_MAX || !take_prefix(&value, SLICE(ALGORITHM " ")))
        return false;

    struct slice scope = slice_trim(slice_split(&value, ','));
    struct slice names = slice_trim(slice_split(&value, ',')), signature = slice_trim(value);

    if (!take_prefix(&scope, SLICE("Credential=")) ||
        !take_prefix(&names, SLICE("SignedHeaders=")) ||
        !take_prefix(&signature, SLICE("Signature=")))
        return false;
    authorization->key_id = slice_split(&scope, '/');

    struct slice date = slice_split(&scope, '/');

    authorization->region = slice_split(&scope, '/');
    authorization->service = slice_split(&scope, '/');
    authorization->signed_headers = names;
    return date.length == DATE_LENGTH && is_word(authorization->region, "-_") &&
           is_word(authorization->service, "-_.") && slice_equals(scope, SLICE(TERMINATOR)) &&
           is_word(names, "-_.;") && is_word(signature, "");
}

struct slice aws_format_time(int64_t wall_ms, char text[AWS_TIME_SIZE])
{
    time_t seconds = (time_t)(wall_ms / 1000);
    struct tm parts = {0};

    gmtime_r(&seconds, &parts);
    return (struct slice){text, strftime(text, AWS_TIME_SIZE, "%Y%m%dT%H%M%SZ", &parts)};
}

void aws_hash(struct buffer *out, struct slice bytes)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];

    must(SHA256((const unsigned char *)bytes.data, bytes.length, digest));
    text_hex(out, (struct slice){(const char *)digest, sizeof(digest)});
}

/* Replaces `key` with its HMAC of `text`. */
static void derive(struct buffer *key, struct slice text)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];

    must(HMAC(EVP_sha256(), buffer_slice(key).data, (int)buffer_length(key),
              (const unsigned char *)text.data, text.length, digest, NULL));
    buffer_clear(key);
    buffer_append(key, (struct slice){(const char *)digest, sizeof(digest)});
}

static bool is_s3(struct slice service)
{
    return slice_equals(service, SLICE("s3")) || slice_equals(service, SLICE("s3express")) ||
           slice_starts_with(service, SLICE("s3-"));
}

/* Without dots and empty segments, and encoded a second time. */
static void append_normal_path(struct buffer *out, struct slice path)
{
    size_t root = out->end;
    bool is_folder = path.length && path.data[path.length - 1] == '/';

    while (path.length) {
        struct slice segment = slice_split(&path, '/');

        if (slice_equals(segment, SLICE(".."))) {
            while (out->end > root && out->data[--out->end] != '/')
                continue;
        } else if (segment.length && !slice_equals(segment, SLICE("."))) {
            buffer_append_byte(out, '/');
            text_percent(out, segment);
        }
    }
    if (is_folder || out->end == root)
        buffer_append_byte(out, '/');
}

static int compare_texts(const struct buffer *a, const struct buffer *b)
{
    struct slice left = buffer_slice(a), right = buffer_slice(b);
    size_t common = left.length < right.length ? left.length : right.length;
    int order = common ? memcmp(left.data, right.data, common) : 0;

    return order ? order : (left.length > common) - (right.length > common);
}

/* Fields of one name keep their order; parameters, which all have one place, go by value. */
static int compare_pairs(const void *a, const void *b)
{
    const struct pair *left = a, *right = b;
    int order = compare_texts(&left->name, &right->name);

    if (!order)
        order = (left->place > right->place) - (left->place < right->place);
    return order ? order : compare_texts(&left->value, &right->value);
}

static void free_pairs(struct pair *pairs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        buffer_free(&pairs[i].name);
        buffer_free(&pairs[i].value);
    }
    free(pairs);
}

static void encode_again(struct buffer *out, struct slice text)
{
    struct buffer plain = {0};

    text_from_form(&plain, text);
    text_percent(out, buffer_slice(&plain));
    buffer_free(&plain);
}

static void append_query(struct buffer *out, struct slice query)
{
    struct pair *pairs = xcalloc(query.length / 2 + 1, sizeof(*pairs));
    size_t count = 0;

    while (query.length) {
        struct slice parameter = slice_split(&query, '&');

        if (parameter.length == 0)
            continue;
        encode_again(&pairs[count].name, slice_split(&parameter, '='));
        encode_again(&pairs[count++].value, parameter);
    }
    qsort(pairs, count, sizeof(*pairs), compare_pairs);
    for (size_t i = 0; i < count; i++)
        buffer_printf(out, "%s%s=%s", i ? "&" : "", buffer_text(&pairs[i].name),
                      buffer_text(&pairs[i].value));
    free_pairs(pairs, count);
}

static bool is_signed(struct slice names, struct slice name)
{
    while (names.length)
        if (slice_equals_nocase(slice_split(&names, ';'), name))
            return !slice_equals_nocase(name, SLICE("authorization"));
    return slice_equals_nocase(name, SLICE("host")) ||
           slice_equals_nocase(slice_take(name, strlen("x-amz-")), SLICE("x-amz-"));
}

static void spell_field(struct pair *pair, const struct aws_field *field)
{
    struct slice value = slice_trim(field->value);
    bool after_space = false;

    for (size_t i = 0; i < field->name.length; i++)
        buffer_append_byte(&pair->name, ascii_lower(field->name.data[i]));
    for (size_t i = 0; i < value.length; i++) {
        bool space = value.data[i] == ' ' || value.data[i] == '\t';

        if (!space || !after_space)
            buffer_append_byte(&pair->value, (char)(space ? ' ' : value.data[i]));
        after_space = space;
    }
}

static void append_fields(struct buffer *out, struct buffer *names, struct slice wanted,
                          const struct aws_request *request)
{
    struct pair *pairs = xcalloc(request->field_count + 1, sizeof(*pairs));
    size_t count = 0;

    for (size_t i = 0; i < request->field_count; i++) {
        if (!is_signed(wanted, request->fields[i].name))
            continue;
        pairs[count].place = i;
        spell_field(&pairs[count++], &request->fields[i]);
    }
    qsort(pairs, count, sizeof(*pairs), compare_pairs);
    for (size_t i = 0; i < count; i++) {
        if (i && compare_texts(&pairs[i - 1].name, &pairs[i].name) == 0) {
            buffer_append_byte(out, ',');
        } else {
            buffer_printf(out, "\n%s:", buffer_text(&pairs[i].name));
            buffer_printf(names, "%s%s", i ? ";" : "", buffer_text(&pairs[i].name));
        }
        buffer_append(out, buffer_slice(&pairs[i].value));
    }
    free_pairs(pairs, count);
}

static void append_canonical_request(struct buffer *out, struct buffer *names,
                                     const struct aws_authorization *given,
                                     const struct aws_request *request)
{
    struct slice query = request->target, path = slice_split(&query, '?');

    buffer_printf(out, "%.*s\n", SLICE_ARGS(request->method));
    if (is_s3(given->service))
        buffer_append(out, path);
    else
        append_normal_path(out, path);
    buffer_append_byte(out, '\n');
    append_query(out, query);
    append_fields(out, names, given->signed_headers, request);
    buffer_printf(out, "\n\n%s\n%.*s", buffer_text(names), SLICE_ARGS(request->payload_hash));
}

void aws_sign(const struct secret *secret, const struct aws_authorization *given,
              const struct aws_request *request, struct buffer *out)
{
    struct buffer canonical = {0}, names = {0}, scope = {0}, text = {0}, key = {0};

    append_canonical_request(&canonical, &names, given, request);
    buffer_printf(&scope, "%.*s/%.*s/%.*s/" TERMINATOR, DATE_LENGTH, request->time.data,
                  SLICE_ARGS(given->region), SLICE_ARGS(given->service));
    buffer_printf(&text, ALGORITHM "\n%.*s\n%s\n", SLICE_ARGS(request->time), buffer_text(&scope));
    aws_hash(&text, buffer_slice(&canonical));

    buffer_printf(&key, "AWS4%.*s", SLICE_ARGS(secret->value));
    for (struct slice rest = buffer_slice(&scope); rest.length;)
        derive(&key, slice_split(&rest, '/'));
    derive(&key, buffer_slice(&text));

    buffer_printf(out, ALGORITHM " Credential=%.*s/%s, SignedHeaders=%s, Signature=",
                  SLICE_ARGS(secret->aws.key_id), buffer_text(&scope), buffer_text(&names));
    text_hex(out, buffer_slice(&key));
    buffer_free(&canonical);
    buffer_free(&names);
    buffer_free(&scope);
    buffer_free(&text);
    buffer_free(&key);
}
