/* Lays a grid over a chunk, prices the result, and restores it. */
#include "pipelines/coding/grid.h"

#include <math.h>

#include "core/model/cast.h"
#include "pipelines/coding/update.h"

bool fx_quantized_prepare(fx_quantized *q, const fx_tensor *tensor, uint64_t chunk,
                          fx_scratch *scratch)
{
    size_t counts_size = FX_MAX_TABLES * sizeof(fx_token_counts), row = fx_row_length(tensor);
    fx_token_counts *counts = fx_scratch_push(scratch, counts_size + 2 * q->count);
    q->levels = q->indices = fx_scratch_push(scratch, q->count * sizeof *q->indices);
    if (!counts || !q->indices)
        return false;
    q->tokens = (uint8_t *)counts + counts_size;
    q->contexts = q->tokens + q->count;
    q->symbols = (fx_symbols){
        .tokens = q->tokens, .indices = q->indices, .count = q->count, .counts_in = counts};
    if (q->tries_trellis) {
        q->trellis_room.levels = fx_scratch_push(scratch, q->count * (sizeof *q->levels + 1));
        if (!q->trellis_room.levels)
            return false;
        q->trellis_room.rows = (uint8_t *)(q->trellis_room.levels + q->count);
    }
    return fx_excerpt_init(&q->excerpt, q->count, scratch) &&
           fx_lifts_init(&q->lifts, tensor, chunk, scratch) &&
           fx_scales_init(&q->scales, q->count, row, chunk * FX_CHUNK_VALUES % row, scratch);
}

float fx_clamp_step(const fx_quantized *q, double step)
{
    return (float)fmax(0x1p-126, fmin(step, (double)fx_largest_value(q->dtype) / 8));
}

void fx_set_grid(fx_quantized *q, float step, float centre)
{
    double reach = (double)step * FX_INDEX_LIMIT / 2;
    q->grid.step = step;
    /* Rounding up must not overflow the dtype. */
    double overshoot = (double)step * (q->trellis ? 3 : 1);
    q->grid.limit =
        (float)fmin(reach, (double)fx_largest_value(q->dtype) * (1 - 0x1p-20) - overshoot);
    q->grid.centre = fabsf(centre) < reach / 2 ? (int32_t)lrintf(centre / step) : 0;
}

void fx_quantize_at(fx_quantized *q, float step, float centre)
{
    fx_set_grid(q, step, centre);
    fx_kernel()->quantize(&q->grid, q->values, 0, q->count, q->indices, q->tokens);
}

fx_entropy_cost fx_symbols_cost(const fx_quantized *q, const fx_symbols *symbols, fx_window *part)
{
    if (!symbols->layout.contexts)
        return fx_entropy_estimate(symbols);
    /* Contexts pay for themselves, so none of their cost may be excused as overhead. */
    double stored_bits = q->window.size ? q->scales.stored_bits + 8 * FX_CONTEXT_HEADER_BYTES : 0;
    fx_entropy_cost cost = q->trellis ? fx_cost_of_tables(symbols, stored_bits)
                                      : fx_cheapest_window(symbols, stored_bits, part);
    double overhead = fx_entropy_estimate(symbols).overhead;
    return (fx_entropy_cost){cost.payload + cost.overhead - overhead, overhead};
}

double fx_escape_bits(const fx_symbols *symbols, fx_dtype dtype)
{
    return 8.0 * (double)fx_dtype_size(dtype) * symbols->counts.of[FX_TOKEN_ESCAPE];
}

double fx_squared_error(const fx_quantized *q)
{
    enum { RUN = 256, ENOUGH = 32768 };
    double sum = 0;
    for (size_t first = 0; first < q->count; first += RUN * (q->count / ENOUGH | 1)) {
        float restored[RUN];
        size_t count = FX_MIN(q->count - first, (size_t)RUN);
        fx_kernel()->dequantize(&q->grid, q->levels + first, first, count, restored);
        for (size_t i = 0; i < count; i++) {
            double error = (double)q->values[first + i] - restored[i];
            sum += q->tokens[first + i] == FX_TOKEN_ESCAPE ? 0 : error * error;
        }
    }
    return sum;
}

/* In a wide cell most values lie on the side nearer zero, so decoding with a shorter step is
 * closer. This least-squares step gains 1.2 dB at one bit. */
void fx_shorten_step(fx_quantized *q)
{
    enum { RUN = 16, ENOUGH = 8192 }; /* So many values give it to a thousandth. */
    const uint32_t *of = q->symbols.counts.of;
    size_t stride = (q->count - of[0] - of[FX_TOKEN_ESCAPE]) / ENOUGH | 1;
    double along = 0, squares = 0;
    for (size_t first = 0; first < q->count; first += RUN * stride) {
        for (size_t i = first; i < FX_MIN(first + RUN, q->count); i++) {
            if (q->indices[i] != FX_ESCAPE) {
                along += (double)q->values[i] * q->indices[i];
                squares += (double)q->indices[i] * q->indices[i];
            }
        }
    }
    if (squares > 0)
        q->grid.step = fx_clamp_step(q, fmin(along / squares, q->grid.step));
}

/* The better way, where the form allows it: each level is restored to the mean of its values. */
void fx_fit_pulls(fx_quantized *q)
{
    enum { RUN = 8, ENOUGH = 2048 }; /* So many values give a mean to a hundredth of a step. */
    const uint32_t *of = q->symbols.counts.of;
    size_t nonzero = q->count - of[0] - of[FX_TOKEN_ESCAPE], stride = nonzero / ENOUGH | 1;
    double sums[2] = {0}, counts[2] = {0}, inverse = 1 / (double)q->grid.step;
    for (size_t first = 0; first < q->count; first += RUN * stride) {
        size_t end = FX_MIN(first + RUN, q->count);
        if (end - first == RUN && fx_load(q->tokens + first, RUN) == 0)
            continue;
        for (size_t i = first; i < end; i++) {
            uint32_t magnitude = fx_magnitude_of(q->levels[i]);
            if (q->tokens[i] > FX_TOKEN_ESCAPE) {
                sums[magnitude > 1] += magnitude - fabsf(q->values[i]) * inverse;
                counts[magnitude > 1]++;
            }
        }
    }
    /* For a single level, the step alone can say it, and exactly. */
    if (!q->trellis && counts[0] > 0 && of[fx_token_of(1)] + of[fx_token_of(-1)] == nonzero) {
        q->grid.step = fx_clamp_step(q, q->grid.step * (1 - sums[0] / counts[0]));
        return;
    }
    for (size_t i = 0; i < FX_COUNT(sums); i++) {
        double parts = counts[i] > 0 ? rint(sums[i] / counts[i] * FX_PULL_PARTS) : 0;
        q->grid.pulls[i] =
            (float)fmax(-0.5, fmin(parts / FX_PULL_PARTS, 0.5 - 1.0 / FX_PULL_PARTS));
    }
}

void fx_grid_restore(const fx_grid *grid, const fx_lifts *lifts, const int32_t *levels,
                     size_t first, size_t count, fx_dtype dtype, const void *base, void *values)
{
    for (size_t done = 0; done < count; done += FX_BLOCK) {
        float block[FX_BLOCK];
        size_t part = FX_MIN(count - done, (size_t)FX_BLOCK);
        void *to = (uint8_t *)values + done * fx_dtype_size(dtype);
        float *floats = dtype == FX_F32 && !base ? to : block;
        fx_kernel()->dequantize(grid, levels + done, first + done, part, floats);
        fx_lower(lifts, first + done, part, floats);
        if (base)
            fx_add_to_base(to, (const uint8_t *)base + (first + done) * fx_dtype_size(dtype), block,
                           dtype, part);
        else if (dtype != FX_F32)
            fx_cast(to, dtype, block, FX_F32, part);
    }
}
