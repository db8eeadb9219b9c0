/* The content decoders. The first byte picks the coding. However the rest is split, it decodes to
 * the same bytes; and taken as a body itself, it comes back from the library's own encoder. */
#include "tests/fuzz/fuzz.h"

#include "tests/encoders.h"

enum { ENOUGH = 1 << 20 };

/* True if the input was a whole, valid body of a modest size. */
static bool decode(enum coding coding, struct slice wire, size_t step, struct buffer *plain)
{
    struct decoder *decoder = decoder_new(coding);
    bool valid = true;

    for (; wire.length && valid; wire = slice_skip(wire, step)) {
        struct slice part = slice_take(wire, step);

        while (valid && (part.length || decoder_has_output(decoder)))
            valid =
                decoder_step(decoder, &part, plain) == DECODE_OK && buffer_length(plain) < ENOUGH;
    }
    valid = valid && decoder_is_complete(decoder);
    REQUIRE(!valid || decoder_is_drained(decoder));
    decoder_free(decoder);
    return valid;
}

static void fuzz(struct slice input)
{
    uint8_t choice = input.length ? (uint8_t)input.data[0] : 0;
    const struct encoding *encoding = &encodings[1 + choice % (COUNT_OF(encodings) - 1)];
    struct buffer whole = {0}, split = {0}, wire = {0};

    input = slice_skip(input, 1);
    if (decode(encoding->coding, input, SIZE_MAX, &whole) &&
        decode(encoding->coding, input, 1 + choice / 8, &split))
        REQUIRE(slice_equals(buffer_slice(&whole), buffer_slice(&split)));

    buffer_clear(&split);
    encode(&wire, encoding, input);
    REQUIRE(decode(encoding->coding, buffer_slice(&wire), 1 + choice, &split));
    REQUIRE(slice_equals(buffer_slice(&split), input));
    buffer_free(&whole);
    buffer_free(&split);
    buffer_free(&wire);
}
