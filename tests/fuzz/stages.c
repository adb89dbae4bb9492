/* Targets for fx's own stages. OpenFL's layouts have no checksum, so `proto` covers them. */
#include <float.h>

#include "core/model/distance.h"
#include "pipelines/pbuf/envelope.h"
#include "pipelines/pbuf/lone_tensor.h"
#include "tests/fuzz/fuzz.h"

typedef struct {
    fx_pipeline pipeline;
    fx_chain *chain;
    fx_tensor tensor;
    fx_span base_bytes; /* If there are any, they are repeated to make a base. */
    fx_scratch scratch;
    fx_error err;
} bench;

/* It is one value out of step with those bytes, so that sorted values make a small update. */
static void *make_base(const bench *b)
{
    size_t size = fx_tensor_size(&b->tensor), shift = fx_dtype_size(b->tensor.dtype);
    uint8_t *base = b->base_bytes.size ? fuzz_allocate(size) : NULL;
    for (size_t i = 0; base && i < size; i++)
        base[i] = b->base_bytes.data[(i + shift) % b->base_bytes.size];
    return base;
}

static void decode_anything(bench *b, fx_span stored)
{
    void *values = fuzz_allocate(fx_tensor_size(&b->tensor)), *base = make_base(b);
    fx_coding coding = {.tensor = &b->tensor, .base = base, .scratch = &b->scratch};
    fuzz_accepts(fx_chain_backward(b->chain, coding, stored, values, &b->err), &b->err);
    fx_scratch_rewind_all(&b->scratch);
    free(base);
    free(values);
}

/* The values are so many `copies` of the bytes. A negative `max_error` asks for the same bits. */
static void round_trip(bench *b, fx_span bytes, size_t copies, double max_error)
{
    fx_dtype dtype = b->tensor.dtype;
    size_t each = bytes.size - bytes.size % fx_dtype_size(dtype);
    b->tensor.count = FX_MIN(copies * each / fx_dtype_size(dtype), FX_CHUNK_VALUES);
    size_t size = fx_tensor_size(&b->tensor);
    uint8_t *values = fuzz_allocate(size), *decoded = fuzz_allocate(size);
    for (size_t done = 0; done < size; done += each)
        memcpy(values + done, bytes.data, FX_MIN(each, size - done));
    fx_room room = {fuzz_allocate(fx_chain_bound(size)), 0, fx_chain_bound(size)};
    void *base = make_base(b), *foreseen = fuzz_allocate(size);
    fx_coding coding = {
        .tensor = &b->tensor, .base = base, .restored = foreseen, .scratch = &b->scratch};

    promise(fx_chain_forward(b->chain, coding, (fx_span){values, size}, &room, &b->err) == FX_OK);
    promise(fx_chain_backward(b->chain, coding, (fx_span){room.data, room.size}, decoded,
                              &b->err) == FX_OK);
    if (max_error < 0)
        promise(memcmp(values, decoded, size) == 0);
    else
        promise(fx_distance_of(values, dtype, decoded, dtype, b->tensor.count).max_error <=
                max_error);
    promise(max_error < 0 || memcmp(foreseen, decoded, size) == 0);
    free(base);
    free(foreseen);
    free(values);
    free(decoded);
    free(room.data);
}

typedef struct {
    const char *spec;
    double max_error;
    bool has_base;
    bool is_long; /* Only long chunks have an excerpt, or split their tables. */
} trial;

/* After a byte that is the caller's: a dtype, a count of two bytes, and then what is taken both as
 * a stored chunk and as values. */
static void fuzz_stage(trial t, fx_span input)
{
    fx_cursor rest = fx_cursor_over(input);
    fx_take(&rest, 1);
    bench b = {
        .tensor = {.name = "", .dtype = (fx_dtype)(fx_take_number(&rest, 1) % FX_DTYPE_COUNT)}};
    b.tensor.count = fx_take_number(&rest, 2);
    b.base_bytes = (fx_span){rest.data, t.has_base ? rest.left : 0};
    fx_arena arena = {0};
    fx_buf recipe = {0};
    promise(fx_pipeline_parse(&b.pipeline, t.spec, &arena, &b.err) == FX_OK);
    promise(fx_chain_begin(&b.chain, &b.pipeline, &(fx_codec_env){0}, &recipe, &b.err) == FX_OK);

    decode_anything(&b, (fx_span){rest.data, rest.left});
    round_trip(&b, (fx_span){rest.data, rest.left}, t.is_long ? 12 : 1, t.max_error);
    fx_chain_drop(b.chain);
    fx_scratch_release(&b.scratch);
    fx_buf_release(&recipe);
    fx_arena_release(&arena);
}

void fuzz_zstd(fx_span input)
{
    fuzz_stage((trial){"zstd", -1, false, false}, input);
}

void fuzz_quantize(fx_span input)
{
    /* Under `bits` any finite error is allowed: a value must not become infinite or NaN. */
    static const trial kinds[] = {
        {"quantize:min_size=0,bits=1", DBL_MAX, false, false},
        {"quantize:min_size=0,bits=12,unbiased", DBL_MAX, false, false},
        {"quantize:min_size=0,max_error=0.01", 0.01, false, false},
        {"quantize:min_size=0,max_error=1e-7,unbiased+zstd", 1e-7, false, false},
        {"quantize:min_size=0,bits=3,trellis", DBL_MAX, false, false},
        {"quantize:min_size=0,bits=0.05", DBL_MAX, true, false},
        {"quantize:min_size=0,bits=2,unbiased", DBL_MAX, true, false},
        {"quantize:min_size=0,max_error=0.01", 0.01, true, false},
        {"quantize:bits=0.7,trellis", DBL_MAX, false, true},
    };
    size_t kind = input.size ? input.data[0] % FX_COUNT(kinds) : 0;
    fuzz_stage(kinds[kind], input);
}

/* Two bytes of count, two of the head's size, then a head and one chunk. This adds a right table
 * and seal, as a forger would, and so reaches the recipe, the stanzas and the cipher. */
void fuzz_envelope(fx_span input)
{
    fx_cursor rest = fx_cursor_over(input);
    int32_t count = (int32_t)fx_take_number(&rest, 2);
    fx_span head = fx_take(&rest, fx_take_number(&rest, 2)), chunk = fx_take(&rest, rest.left);

    fx_buf binding = {0}, data = {0};
    fx_buf_append(&binding, head.data, head.size);
    fx_buf_number(&binding, (uint64_t)count, 8);
    fx_buf_number(&binding, 1, 1);
    fx_buf_number(&binding, FX_ENVELOPE_VERSION, 1);
    fx_buf_append(&data, head.data, head.size);
    fx_buf_append(&data, chunk.data, chunk.size);
    size_t table = data.size;
    fx_buf_number(&data, chunk.size, 4);
    fx_buf_number(&data, fx_envelope_checksum(chunk), 8);
    fx_buf_number(&data, 0, 8);
    fx_buf_number(
        &data,
        fx_envelope_seal(fx_buf_span(&binding), (fx_span){data.data + table, data.size - table}),
        8);

    const int32_t mark[] = {FX_ENVELOPE_MAGIC, FX_ENVELOPE_VERSION};
    const fx_metadata metadata[] = {{.ints = &count, .int_count = 1},
                                    {.ints = mark, .int_count = FX_COUNT(mark)}};
    fx_record record = {.name = "", .metadata = metadata, .metadata_count = FX_COUNT(metadata)};
    fx_model *model = NULL;
    fx_error err = {0};
    fx_status st = fx_lone_tensor_open(&model, record, fx_buf_span(&data), fuzz_options(), &err);
    fuzz_read_model(model, st, &err);
    fx_buf_release(&binding);
    fx_buf_release(&data);
}
