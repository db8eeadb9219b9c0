#include "content/decoder.h"

#include <brotli/decode.h>
#include <stdlib.h>
#include <zlib.h>
#include <zstd.h>

enum {
    GZIP_OR_ZLIB_HEADER = 32,
    ZSTD_WINDOW_BITS = 23,
    BROTLI_WINDOW = 16 << 20,
    TABLES_SIZE = 256 << 10,
};

struct decoder {
    enum coding coding;
    z_stream zlib;
    ZSTD_DStream *zstd;
    size_t zstd_wants; /* the bytes that would complete its current block */
    BrotliDecoderState *brotli;

    uint64_t taken, made;
    bool has_output, amid_block, complete;
};

/* One call of a library: what it is given, and how much of each it used. */
struct step {
    struct slice input;
    char *output;
    size_t taken, made;
};

enum coding coding_add(enum coding so_far, struct slice value)
{
    static const struct {
        const char *name;
        enum coding coding;
    } names[] = {
        {"", CODING_IDENTITY},       {"identity", CODING_IDENTITY}, {"gzip", CODING_GZIP},
        {"x-gzip", CODING_GZIP},     {"zstd", CODING_ZSTD},         {"br", CODING_BROTLI},
        {"deflate", CODING_DEFLATE},
    };

    while (value.length) {
        struct slice name = slice_trim(slice_split(&value, ','));
        enum coding coding = CODING_UNKNOWN;

        for (size_t i = 0; i < COUNT_OF(names); i++)
            if (slice_equals_nocase(name, slice_of(names[i].name)))
                coding = names[i].coding;
        if (coding != CODING_IDENTITY)
            so_far = so_far == CODING_IDENTITY ? coding : CODING_UNKNOWN;
    }
    return so_far;
}

enum coding coding_sniff(struct slice start)
{
    struct slice gzip = SLICE("\x1f\x8b"), zstd = SLICE("\x28\xb5\x2f\xfd");

    if (slice_starts_with(start, gzip))
        return CODING_GZIP;
    if (slice_starts_with(start, zstd))
        return CODING_ZSTD;
    return slice_starts_with(gzip, start) || slice_starts_with(zstd, start) ? CODING_UNKNOWN
                                                                            : CODING_IDENTITY;
}

struct decoder *decoder_new(enum coding coding)
{
    struct decoder *decoder = xcalloc(1, sizeof(*decoder));

    decoder->coding = coding;
    decoder->complete = true;
    if (coding == CODING_ZSTD) {
        decoder->zstd = must(ZSTD_createDStream());
        decoder->zstd_wants = ZSTD_initDStream(decoder->zstd);
        ZSTD_DCtx_setParameter(decoder->zstd, ZSTD_d_windowLogMax, ZSTD_WINDOW_BITS);
    } else if (coding == CODING_BROTLI) {
        decoder->brotli = must(BrotliDecoderCreateInstance(NULL, NULL, NULL));
    }
    return decoder;
}

void decoder_free(struct decoder *decoder)
{
    if (!decoder)
        return;
    if (decoder->zlib.state)
        inflateEnd(&decoder->zlib);
    ZSTD_freeDStream(decoder->zstd);
    if (decoder->brotli)
        BrotliDecoderDestroyInstance(decoder->brotli);
    free(decoder);
}

static bool step_zlib(struct decoder *decoder, struct step *step)
{
    z_stream *zlib = &decoder->zlib;

    if (!zlib->state) {
        bool bare = decoder->coding == CODING_DEFLATE && step->input.data[0] != '\x1f' &&
                    (step->input.data[0] & 0x0f) != Z_DEFLATED;

        if (inflateInit2(zlib, bare ? -MAX_WBITS : MAX_WBITS + GZIP_OR_ZLIB_HEADER) != Z_OK)
            abort();
    } else if (decoder->complete) {
        /* Another member may follow: RFC 1952, section 2.2. */
        if (decoder->coding != CODING_GZIP)
            return false;
        inflateReset(zlib);
    }
    zlib->next_in = (Bytef *)step->input.data;
    zlib->avail_in = (uInt)step->input.length;
    zlib->next_out = (Bytef *)step->output;
    zlib->avail_out = DECODER_STEP;

    int status = inflate(zlib, Z_SYNC_FLUSH);

    step->taken = step->input.length - zlib->avail_in;
    step->made = DECODER_STEP - zlib->avail_out;
    decoder->complete = status == Z_STREAM_END;
    return status == Z_OK || status == Z_BUF_ERROR || status == Z_STREAM_END;
}

/* zstd keeps a block until it has all of it. Given one block at a time, it shows where each ends.
 */
static bool step_zstd(struct decoder *decoder, struct step *step)
{
    struct slice block = slice_take(step->input, decoder->zstd_wants ? decoder->zstd_wants : 1);
    ZSTD_inBuffer input = {block.data, block.length, 0};
    ZSTD_outBuffer output = {step->output, DECODER_STEP, 0};

    decoder->zstd_wants = ZSTD_decompressStream(decoder->zstd, &output, &input);
    step->taken = input.pos;
    step->made = output.pos;
    decoder->complete = decoder->zstd_wants == 0;
    if (input.pos || output.pos)
        decoder->amid_block = !output.pos && !decoder->complete;
    return !ZSTD_isError(decoder->zstd_wants);
}

static bool step_brotli(struct decoder *decoder, struct step *step)
{
    const uint8_t *input = (const uint8_t *)step->input.data;
    uint8_t *output = (uint8_t *)step->output;
    size_t input_left = step->input.length, output_left = DECODER_STEP;

    if (decoder->complete && decoder->taken)
        return false;

    BrotliDecoderResult result = BrotliDecoderDecompressStream(decoder->brotli, &input_left, &input,
                                                               &output_left, &output, NULL);

    step->taken = step->input.length - input_left;
    step->made = DECODER_STEP - output_left;
    decoder->complete = result == BROTLI_DECODER_RESULT_SUCCESS;
    return result != BROTLI_DECODER_RESULT_ERROR;
}

enum decode decoder_step(struct decoder *decoder, struct slice *input, struct buffer *out)
{
    /* What is still to come out goes first, so that a long body is drained now and then. */
    struct step step = {.input = slice_take(*input, decoder->has_output ? 0 : DECODER_STEP)};

    if (!step.input.length && !decoder->has_output)
        return DECODE_OK;
    step.output = buffer_reserve(out, DECODER_STEP);

    bool valid = decoder->zstd     ? step_zstd(decoder, &step)
                 : decoder->brotli ? step_brotli(decoder, &step)
                                   : step_zlib(decoder, &step);

    *input = slice_skip(*input, step.taken);
    buffer_commit(out, step.made);
    decoder->taken += step.taken;
    decoder->made += step.made;
    decoder->has_output = step.made == DECODER_STEP && !decoder->complete;
    if (!valid)
        return DECODE_MALFORMED;
    return decoder->made > DECODER_ALLOWANCE + decoder->taken * DECODER_RATIO ? DECODE_TOO_LARGE
                                                                              : DECODE_OK;
}

bool decoder_has_output(const struct decoder *decoder)
{
    return decoder->has_output;
}

bool decoder_is_drained(const struct decoder *decoder)
{
    return !decoder->has_output && !decoder->amid_block;
}

bool decoder_is_complete(const struct decoder *decoder)
{
    return decoder->complete;
}

size_t decoder_memory(const struct decoder *decoder)
{
    if (decoder->zstd)
        return ZSTD_sizeof_DStream(decoder->zstd);
    /* Brotli fills its window before it gives anything out, so one step may use all of it. */
    return decoder->brotli && decoder->made >= DECODER_STEP ? BROTLI_WINDOW : TABLES_SIZE;
}
