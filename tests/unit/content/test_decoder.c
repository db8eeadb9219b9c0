#include "tests/unit/bytes.h"

#include "content/grpc.h"
#include "tests/encoders.h"

static enum decode decode(enum coding coding, struct slice wire, size_t step, struct buffer *plain,
                          bool *complete)
{
    struct decoder *decoder = decoder_new(coding);
    enum decode result = DECODE_OK;

    for (size_t at = 0; at < wire.length && result == DECODE_OK; at += step) {
        struct slice part = fenced(slice_take(slice_skip(wire, at), step));

        while ((part.length || decoder_has_output(decoder)) && result == DECODE_OK)
            result = decoder_step(decoder, &part, plain);
    }
    *complete = decoder_is_complete(decoder);
    decoder_free(decoder);
    return result;
}

/* Words, so that it compresses, with some noise, so that it spans blocks. */
static void make_text(struct buffer *text, size_t size, unsigned *seed)
{
    while (buffer_length(text) < size)
        buffer_printf(text, "word %x ", (unsigned)rand_r(seed) % (rand_r(seed) % 2 ? 16 : 1 << 30));
}

TEST(every_coding_comes_back_at_any_step)
{
    unsigned seed = 1;

    for (size_t round = 0; round < 100; round++) {
        const struct encoding *encoding = &encodings[1 + round % (COUNT_OF(encodings) - 1)];
        struct buffer text = {0}, wire = {0}, plain = {0};
        bool complete;

        make_text(&text, round < 10 ? 300000 : 1 + (size_t)rand_r(&seed) % 2000, &seed);
        encode(&wire, encoding, buffer_slice(&text));

        size_t step = 1 + (size_t)rand_r(&seed) % (round < 10 ? 200000 : 9);
        struct slice cut = slice_take(buffer_slice(&wire), buffer_length(&wire) - 1);

        assert_int_equal(decode(encoding->coding, buffer_slice(&wire), step, &plain, &complete), 0);
        assert_true(complete);
        assert_drained(&plain, buffer_slice(&text));
        decode(encoding->coding, cut, step, &plain, &complete);
        assert_false(complete);
        buffer_append(&wire, SLICE("and more"));
        assert_int_equal(decode(encoding->coding, buffer_slice(&wire), step, &plain, &complete),
                         DECODE_MALFORMED);
        buffer_free(&text), buffer_free(&wire), buffer_free(&plain);
    }
}

TEST(growth_is_bounded_across_members_and_frames)
{
    struct slice zeros = {xcalloc(1, 32 << 20), 32 << 20};

    for (size_t i = 1; i < COUNT_OF(encodings); i++) {
        bool repeats = encodings[i].coding == CODING_GZIP || encodings[i].coding == CODING_ZSTD;
        struct buffer wire = {0}, plain = {0};
        bool complete;

        for (int count = repeats ? 32 : 1; count > 0; count--)
            encode(&wire, &encodings[i], slice_take(zeros, repeats ? 1 << 20 : zeros.length));
        assert_int_equal(decode(encodings[i].coding, buffer_slice(&wire), 4096, &plain, &complete),
                         DECODE_TOO_LARGE);
        assert_in_range(buffer_length(&plain), DECODER_ALLOWANCE, zeros.length - 1);
        buffer_free(&wire), buffer_free(&plain);
    }
    free((char *)zeros.data);
}

TEST(zstd_is_not_drained_in_the_middle_of_a_block)
{
    struct buffer text = {0}, wire = {0}, plain = {0};
    struct decoder *decoder = decoder_new(CODING_ZSTD);
    unsigned seed = 2;

    make_text(&text, 1000, &seed);
    encode(&wire, &encodings[4], buffer_slice(&text));
    for (size_t at = 0; at < buffer_length(&wire); at++) {
        struct slice byte = slice_take(slice_skip(buffer_slice(&wire), at), 1);

        assert_int_equal(decoder_step(decoder, &byte, &plain), DECODE_OK);
        assert_int_equal(decoder_is_drained(decoder), at + 1 == buffer_length(&wire));
    }
    decoder_free(decoder);
    buffer_free(&text), buffer_free(&wire), buffer_free(&plain);
}

TEST(reads_the_names_of_codings)
{
    assert_int_equal(coding_add(CODING_IDENTITY, SLICE("identity, X-Gzip")), CODING_GZIP);
    assert_int_equal(coding_add(CODING_IDENTITY, SLICE("gzip,br")), CODING_UNKNOWN);
    assert_int_equal(coding_add(CODING_ZSTD, SLICE("zstd")), CODING_UNKNOWN);
    assert_int_equal(coding_add(CODING_IDENTITY, SLICE("compress")), CODING_UNKNOWN);
    assert_int_equal(coding_sniff(SLICE("(")), CODING_UNKNOWN);
    assert_int_equal(coding_sniff(SLICE("(a")), CODING_IDENTITY);
    assert_int_equal(coding_sniff(SLICE("\x1f\x8b")), CODING_GZIP);
}

TEST(finds_the_ends_of_grpc_messages_at_any_split)
{
    const struct slice wire = SLICE("\0\0\0\0\2ab\0\0\0\0\0\1\0\0\0\3xy");

    for (size_t split = 0; split <= wire.length; split++) {
        struct grpc_reader reader = {0};

        assert_int_equal(grpc_read(&reader, slice_take(wire, split)), split < 7    ? 0
                                                                      : split < 12 ? 7
                                                                                   : 12);
        assert_int_equal(reader.compressed, split > 12);
        assert_int_equal(grpc_read(&reader, slice_skip(wire, split)), split < 12 ? 12 - split : 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_coding_comes_back_at_any_step),
        cmocka_unit_test(growth_is_bounded_across_members_and_frames),
        cmocka_unit_test(zstd_is_not_drained_in_the_middle_of_a_block),
        cmocka_unit_test(reads_the_names_of_codings),
        cmocka_unit_test(finds_the_ends_of_grpc_messages_at_any_split),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
