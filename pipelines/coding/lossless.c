/* Byte planes and zstd. In trained weights only the exponent compresses, and only by its histogram,
 * so entropy coding is all that is tried on them. Data that repeats itself also goes through zstd:
 * by planes, whole, and without its zeros. The smallest form is kept. fx-pbuf(5) gives the layouts.
 */
#include "pipelines/coding/lossless.h"

#include <zstd.h>
#include <zstd_errors.h>

#include "core/model/cast.h"
#include "pipelines/coding/entropy.h"
#include "pipelines/coding/repetition.h"

enum { FORM_STORED, FORM_WHOLE, FORM_PLANES, FORM_SPARSE };
enum { PLANE_STORED, PLANE_ZSTD, PLANE_ENTROPY, PLANE_METHOD_BITS = 2 };
enum { PLANE_HEAD_SIZE = 3, MAX_WIDTH = 8 };

#define DOES_NOT_FIT SIZE_MAX

static void *make_compressor(void)
{
    return ZSTD_createCCtx();
}

static void destroy_compressor(void *context)
{
    ZSTD_freeCCtx(context);
}

static void *make_decompressor(void)
{
    return ZSTD_createDCtx();
}

static void destroy_decompressor(void *context)
{
    ZSTD_freeDCtx(context);
}

static const fx_tool compressor = {make_compressor, destroy_compressor};
static const fx_tool decompressor = {make_decompressor, destroy_decompressor};

/* The values of a chunk, a complex one counting as two. */
typedef struct {
    size_t count, width;
    bool rotate;
} geometry;

static geometry geometry_of(fx_dtype dtype, size_t size)
{
    size_t count = size / fx_dtype_size(dtype);
    dtype = fx_real_parts(dtype, &count);
    return (geometry){count, fx_dtype_size(dtype), dtype == FX_F32 || dtype == FX_BF16};
}

/* The ordered pairs of bytes that are equal, each byte with itself included. */
static uint32_t equal_pairs(const uint8_t *bytes, size_t count, size_t stride)
{
    uint32_t histogram[256] = {0}, squares = 0;
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++)
        histogram[bytes[i * stride]]++;
    for (size_t byte = 0; byte < 256; byte++)
        squares += histogram[byte] * histogram[byte];
    return squares;
}

/* True if a sample's bytes collide about as seldom as random ones would. */
static bool looks_like_noise(const uint8_t *plane, size_t count)
{
    /* A small plane must gain more to pay for its table, which a smaller sample can show. */
    enum { FEWEST = 256, MOST = 1024, ONE_IN = 16 };
    size_t samples = FX_MIN(count, FX_MIN(FX_MAX(count / ONE_IN, (size_t)FEWEST), (size_t)MOST));
    size_t stride = (count / samples - 1) | 1; /* Odd, so as not to follow a matrix's column. */
    /* Random bytes have so many, give or take its root. The margin is over five times that. */
    size_t expected = samples * samples / 512, margin = samples / 4;
    return (equal_pairs(plane, samples, stride) - samples) / 2 < expected + margin;
}

typedef struct {
    fx_scratch *scratch;
    int level;
    bool integers, repetitive;
    bool settled; /* No other form need be tried. */
    bool out_of_memory;
} encoder;

static void *take_memory(encoder *e, size_t size)
{
    void *memory = fx_scratch_push(e->scratch, size);
    e->out_of_memory |= !memory;
    return memory;
}

static size_t compress(encoder *e, fx_span in, uint8_t *to, size_t limit)
{
    /* zstd wants some spare room, and would store a block as it is for lack of it. */
    size_t bound = ZSTD_compressBound(in.size);
    fx_scratch_level mark = fx_scratch_mark(e->scratch);
    ZSTD_CCtx *context = fx_scratch_tool(e->scratch, &compressor);
    uint8_t *frame = limit >= bound ? to : take_memory(e, bound);
    fx_scratch_rewind(e->scratch, mark);
    e->out_of_memory |= !context;
    if (e->out_of_memory)
        return DOES_NOT_FIT;

    size_t size = ZSTD_compressCCtx(context, frame, bound, in.data, in.size, e->level);
    e->out_of_memory |= ZSTD_isError(size); /* With room for the bound, nothing else can fail. */
    if (size > limit)
        return DOES_NOT_FIT;
    if (frame != to)
        memcpy(to, frame, size);
    return size;
}

/* Leaves `to` as it was unless the result fits. A tiny gain is not worth the time to decode it. */
static size_t entropy_code(encoder *e, fx_span plane, uint8_t *to, size_t limit)
{
    fx_symbols symbols = {.tokens = plane.data, .count = plane.size};
    fx_count_tokens(&symbols);
    fx_room room = {to, 0, FX_MIN(limit, plane.size - plane.size / 128)};
    bool fits = false;
    if (fx_entropy_likely_fits(&symbols, room.capacity))
        e->out_of_memory |=
            fx_entropy_encode(&symbols, &room, &fits, e->scratch, &(fx_error){0}) != FX_OK;
    return fits ? room.size : DOES_NOT_FIT;
}

static bool put_plane(encoder *e, fx_span plane, fx_room *out)
{
    if (out->capacity - out->size < PLANE_HEAD_SIZE)
        return false;
    uint8_t *to = out->data + out->size + PLANE_HEAD_SIZE;
    size_t room = out->capacity - out->size - PLANE_HEAD_SIZE, best = plane.size, size;
    unsigned method = PLANE_STORED;

    if (best && e->repetitive && (size = compress(e, plane, to, FX_MIN(room, best - 1))) < best) {
        best = size;
        method = PLANE_ZSTD;
    }
    if (best && !looks_like_noise(plane.data, plane.size) &&
        (size = entropy_code(e, plane, to, FX_MIN(room, best - 1))) < best) {
        best = size;
        method = PLANE_ENTROPY;
    }
    if (best > room)
        return false;
    if (method == PLANE_STORED)
        memcpy(to, plane.data, best);
    fx_store(to - PLANE_HEAD_SIZE, best << PLANE_METHOD_BITS | method, PLANE_HEAD_SIZE);
    out->size += PLANE_HEAD_SIZE + best;
    return true;
}

static bool put_planes(encoder *e, const uint8_t *values, geometry g, fx_room *out)
{
    uint8_t *planes = take_memory(e, g.count * g.width);
    if (!planes)
        return false;
    fx_kernel()->split_planes(planes, g.count, values, g.count, g.width, g.rotate);
    for (size_t i = 0; i < g.width; i++)
        if (!put_plane(e, (fx_span){planes + i * g.count, g.count}, out))
            return false;
    return true;
}

static uint64_t sign_bit(geometry g)
{
    return (uint64_t)1 << (8 * g.width - 1) % 64;
}

/* Pruning by multiplication leaves minus zeros too, so they get a mask of their own. Returns how
 * many values are not zero. Inlined, so that `g.width` can be a constant. */
__attribute__((always_inline)) static inline size_t
sift(const uint8_t *values, geometry g, uint8_t *present, uint8_t *minus_zeros, uint8_t *nonzero)
{
    size_t kept = 0;
    for (size_t first = 0; first < g.count; first += 8) {
        unsigned others = 0, minus = 0, count = (unsigned)FX_MIN(g.count - first, (size_t)8);
        for (unsigned bit = 0; bit < count; bit++) {
            uint64_t value = fx_load_value(values + (first + bit) * g.width, g.width);
            bool is_kept = (value & ~sign_bit(g)) != 0;
            fx_store_value(nonzero + kept * g.width, value, g.width);
            others = others >> 1 | (unsigned)is_kept << 7;
            minus = minus >> 1 | (unsigned)(value == sign_bit(g)) << 7;
            kept += is_kept;
        }
        present[first / 8] = (uint8_t)(others >> (8 - count));
        minus_zeros[first / 8] = (uint8_t)(minus >> (8 - count));
    }
    return kept;
}

static bool put_sparse(encoder *e, const uint8_t *values, geometry g, fx_room *out)
{
    size_t mask_size = (g.count + 7) / 8;
    uint8_t *masks = take_memory(e, 2 * mask_size), *nonzero = take_memory(e, g.count * g.width);
    if (!masks || !nonzero)
        return false;
    size_t kept = g.width == 4 ? sift(values, (geometry){g.count, 4, g.rotate}, masks,
                                      masks + mask_size, nonzero)
                               : sift(values, g, masks, masks + mask_size, nonzero);
    if (kept > g.count - g.count / 16)
        return false;

    encoder rest = *e;
    rest.repetitive =
        e->integers || fx_looks_repetitive((fx_span){nonzero, kept * g.width}, g.width);
    g.count = kept;
    bool fits = put_plane(e, (fx_span){masks, mask_size}, out) &&
                put_plane(e, (fx_span){masks + mask_size, mask_size}, out) &&
                put_planes(&rest, nonzero, g, out);
    e->out_of_memory |= rest.out_of_memory;
    /* If only the zeros repeat, no other form can do better, unless the masks are most of it. */
    e->settled = fits && !rest.repetitive && kept > 256;
    return fits;
}

static bool put_whole(encoder *e, const uint8_t *values, geometry g, fx_room *out)
{
    out->size = compress(e, (fx_span){values, g.count * g.width}, out->data, out->capacity);
    return out->size != DOES_NOT_FIT;
}

/* Appends the smallest of the forms in the bit set `forms`, or the values as they are. */
static fx_status put_smallest(encoder *e, unsigned forms, const uint8_t *values, geometry g,
                              fx_room *out, fx_error *err)
{
    static bool (*const put[])(encoder *, const uint8_t *, geometry, fx_room *) = {
        [FORM_WHOLE] = put_whole, [FORM_PLANES] = put_planes, [FORM_SPARSE] = put_sparse};
    uint8_t *form = out->data + out->size, *body = form + 1;
    size_t best = g.count * g.width;
    fx_scratch_level mark = fx_scratch_mark(e->scratch);

    *form = FORM_STORED;
    for (unsigned next = FORM_SPARSE; next > FORM_STORED && best > 1; next--) {
        if (!(forms >> next & 1) || e->settled || e->out_of_memory)
            continue;
        /* Until there is something to keep, code straight into the output. */
        fx_room trial = {*form == FORM_STORED ? body : take_memory(e, best), 0, best - 1};
        if (trial.data && put[next](e, values, g, &trial)) {
            if (trial.data != body)
                memcpy(body, trial.data, trial.size);
            best = trial.size;
            *form = (uint8_t)next;
        }
        fx_scratch_rewind(e->scratch, mark);
    }
    if (*form == FORM_STORED && best)
        memcpy(body, values, best);
    out->size += 1 + best;
    return e->out_of_memory ? fx_out_of_memory(err) : FX_OK;
}

static bool is_integer(fx_dtype dtype)
{
    return fx_dtypes[dtype].kind == FX_KIND_SIGNED || fx_dtypes[dtype].kind == FX_KIND_UNSIGNED;
}

/* No code takes fewer bits for a byte than -log2 of the chance that two are equal. */
size_t fx_lossless_least_size(fx_span values, fx_dtype dtype, int level)
{
    enum { SAMPLES = 512, LEAST_STRIDE = 8 };
    geometry g = geometry_of(dtype, values.size);
    size_t stride = g.count / SAMPLES;
    if (stride < LEAST_STRIDE || level > FX_LOSSLESS_DEFAULT_LEVEL || is_integer(dtype) ||
        fx_looks_repetitive(values, g.width))
        return 0;

    uint8_t sample[SAMPLES * MAX_WIDTH], planes[SAMPLES * MAX_WIDTH];
    for (size_t i = 0; i < SAMPLES; i++) {
        const uint8_t *value = values.data + fx_jittered(i * stride, stride) * g.width;
        fx_store_value(sample + i * g.width, fx_load_value(value, g.width), g.width);
    }
    fx_kernel()->split_planes(planes, SAMPLES, sample, SAMPLES, g.width, g.rotate);
    double bits = 0;
    for (size_t i = 0; i < g.width; i++)
        bits += fx_exact_log2((double)SAMPLES * SAMPLES /
                              equal_pairs(planes + i * SAMPLES, SAMPLES, 1));
    return (size_t)FX_MAX(bits * (double)g.count / 8, 0.0);
}

/* From a sample: true if a quarter or more is zeros. */
static bool has_many_zeros(fx_span values)
{
    enum { SAMPLES = 64 };
    size_t stride = values.size / sizeof(uint64_t) / SAMPLES, zeros = 0;
    for (size_t i = 0; stride && i < SAMPLES; i++)
        zeros += !fx_load(values.data + fx_jittered(i * stride, stride) * sizeof(uint64_t), 8);
    return !stride || zeros >= SAMPLES / 4;
}

fx_status fx_lossless_encode(fx_span values, fx_dtype dtype, int level, fx_room *out,
                             fx_scratch *scratch, fx_error *err)
{
    geometry g = geometry_of(dtype, values.size);
    encoder e = {.scratch = scratch, .level = level};
    if (level == FX_LOSSLESS_HASTY_LEVEL && !has_many_zeros(values))
        return put_smallest(&e, 0, values.data, g, out, err);
    /* Integers seldom repeat whole, but their planes do: think of a counter. */
    e.integers = is_integer(dtype);
    e.repetitive = e.integers || fx_looks_repetitive(values, g.width);
    unsigned forms = e.repetitive || level != FX_LOSSLESS_HASTY_LEVEL ? 1U << FORM_PLANES : 0;
    if (e.repetitive)
        forms |= 1U << FORM_SPARSE;
    if (e.repetitive || level > FX_LOSSLESS_DEFAULT_LEVEL)
        forms |= 1U << FORM_WHOLE;
    return put_smallest(&e, forms, values.data, g, out, err);
}

fx_status fx_lossless_encode_bytes(fx_span bytes, int level, fx_room *out, fx_scratch *scratch,
                                   fx_error *err)
{
    encoder e = {.scratch = scratch, .level = level};
    return put_smallest(&e, 1U << FORM_WHOLE, bytes.data, geometry_of(FX_U8, bytes.size), out, err);
}

static fx_status malformed(fx_error *err)
{
    return fx_reject(err, "its zstd data is malformed");
}

static fx_status decompress(fx_span frame, fx_room *out, fx_scratch *scratch, fx_error *err)
{
    ZSTD_DCtx *context = fx_scratch_tool(scratch, &decompressor);
    if (!context)
        return fx_out_of_memory(err);
    out->size = ZSTD_decompressDCtx(context, out->data, out->capacity, frame.data, frame.size);
    if (ZSTD_getErrorCode(out->size) == ZSTD_error_memory_allocation)
        return fx_out_of_memory(err);
    return ZSTD_isError(out->size) ? malformed(err) : FX_OK;
}

/* Points `plane` into the stored bytes or, if they are compressed, at `spare`. */
static fx_status take_plane(fx_cursor *stored, fx_room spare, const uint8_t **plane,
                            fx_scratch *scratch, fx_error *err)
{
    uint64_t head = fx_take_number(stored, PLANE_HEAD_SIZE),
             method = head % (1 << PLANE_METHOD_BITS);
    fx_span bytes = fx_take(stored, head >> PLANE_METHOD_BITS);
    fx_cursor coded = fx_cursor_over(bytes);

    *plane = method == PLANE_STORED ? bytes.data : spare.data;
    bool whole = false;
    if (stored->overrun)
        return malformed(err);
    if (method == PLANE_STORED) {
        whole = bytes.size == spare.capacity;
    } else if (method == PLANE_ZSTD) {
        FX_TRY(decompress(bytes, &spare, scratch, err));
        whole = spare.size == spare.capacity;
    } else if (method == PLANE_ENTROPY) {
        whole =
            fx_entropy_decode_bytes(&coded, spare.data, spare.capacity) && fx_cursor_done(&coded);
    }
    return whole ? FX_OK : malformed(err);
}

static fx_status take_planes(fx_cursor *stored, geometry g, uint8_t *values, fx_scratch *scratch,
                             fx_error *err)
{
    const uint8_t *planes[MAX_WIDTH];
    uint8_t *spare = fx_scratch_push(scratch, g.count * g.width);
    if (!spare)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < g.width; i++)
        FX_TRY(take_plane(stored, (fx_room){spare + i * g.count, 0, g.count}, &planes[i], scratch,
                          err));
    fx_kernel()->join_planes(values, planes, g.count, g.width, g.rotate);
    return fx_cursor_done(stored) ? FX_OK : malformed(err);
}

static fx_status take_mask(fx_cursor *stored, size_t count, const uint8_t **mask,
                           fx_scratch *scratch, fx_error *err)
{
    fx_room spare = {fx_scratch_push(scratch, (count + 7) / 8), 0, (count + 7) / 8};
    if (!spare.data)
        return fx_out_of_memory(err);
    FX_TRY(take_plane(stored, spare, mask, scratch, err));
    return count % 8 && (*mask)[count / 8] >> count % 8 ? malformed(err) : FX_OK;
}

/* Stores a value at each position in the mask; `from` advances by `stride` each time. */
static void scatter(uint8_t *values, geometry g, const uint8_t *mask, const uint8_t *from,
                    size_t stride)
{
    for (size_t i = 0; i < (g.count + 7) / 8; i++)
        for (unsigned bits = mask[i]; bits; bits &= bits - 1, from += stride)
            fx_store_value(values + (8 * i + (size_t)__builtin_ctz(bits)) * g.width,
                           fx_load_value(from, g.width), g.width);
}

static fx_status take_sparse(fx_cursor *stored, geometry g, uint8_t *values, fx_scratch *scratch,
                             fx_error *err)
{
    const uint8_t *present, *minus_zeros;
    FX_TRY(take_mask(stored, g.count, &present, scratch, err));
    FX_TRY(take_mask(stored, g.count, &minus_zeros, scratch, err));
    uint8_t *nonzero = fx_scratch_push(scratch, g.count * g.width), minus_zero[MAX_WIDTH];
    if (!nonzero)
        return fx_out_of_memory(err);

    geometry kept = {0, g.width, g.rotate};
    for (size_t i = 0; i < (g.count + 7) / 8; i++)
        kept.count += (size_t)__builtin_popcount(present[i]);
    FX_TRY(take_planes(stored, kept, nonzero, scratch, err));
    fx_store(minus_zero, sign_bit(g), MAX_WIDTH);
    memset(values, 0, g.count * g.width);
    scatter(values, g, minus_zeros, minus_zero, 0);
    scatter(values, g, present, nonzero, g.width);
    return FX_OK;
}

fx_status fx_lossless_decode_bytes(fx_span stored, fx_room *out, fx_scratch *scratch, fx_error *err)
{
    fx_cursor rest = fx_cursor_over(stored);
    uint64_t form = fx_take_number(&rest, 1);
    if (form == FORM_WHOLE)
        return decompress((fx_span){rest.data, rest.left}, out, scratch, err);
    if (rest.overrun || form != FORM_STORED || rest.left > out->capacity)
        return malformed(err);
    out->size = rest.left;
    memcpy(out->data, rest.data, rest.left);
    return FX_OK;
}

fx_status fx_lossless_decode(fx_span stored, fx_dtype dtype, fx_room *out, fx_scratch *scratch,
                             fx_error *err)
{
    fx_cursor rest = fx_cursor_over(stored);
    uint64_t form = fx_take_number(&rest, 1);
    if (form != FORM_PLANES && form != FORM_SPARSE)
        return fx_lossless_decode_bytes(stored, out, scratch, err);
    out->size = out->capacity;
    return (form == FORM_PLANES ? take_planes : take_sparse)(&rest, geometry_of(dtype, out->size),
                                                             out->data, scratch, err);
}
