/* Sums up blocks of values, and merges the sums in order, so that no thread count changes them. */
#include "core/measure/statistics.h"

#include <math.h>

#include "core/kernels/kernels.h"
#include "core/model/cast.h"
#include "core/model/walk.h"

static const fx_statistics nothing = {.min = NAN, .max = NAN, .mean = NAN};

/* Chan's update, which keeps its precision where the mean dwarfs the deviation. */
void fx_statistics_add(fx_statistics *total, const fx_statistics *part)
{
    total->zeros += part->zeros;
    total->nans += part->nans;
    total->infinities += part->infinities;
    if (part->finite == 0)
        return;
    if (total->finite == 0)
        total->min = total->max = total->mean = part->mean;

    long double before = total->finite, shift = (long double)part->mean - total->mean;
    total->finite += part->finite;
    double share = (double)part->finite / (double)total->finite;
    total->min = fmin(total->min, part->min);
    total->max = fmax(total->max, part->max);
    total->mean = (double)(total->mean + shift * share);
    total->squares += part->squares + shift * shift * before * share;
}

double fx_statistics_deviation(const fx_statistics *statistics)
{
    return statistics->finite ? (double)sqrtl(statistics->squares / statistics->finite) : NAN;
}

static size_t drop_not_finite(double *block, size_t count, fx_statistics *result)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        result->nans += isnan(block[i]) != 0;
        result->infinities += isinf(block[i]) != 0;
        if (isfinite(block[i]))
            block[kept++] = block[i];
    }
    return kept;
}

/* A power of two that brings values up to `peak` to where their squares fit in a double. */
static double unit_for(double peak)
{
    static const double safe_range = 0x1p400, step = 0x1p600;
    return peak > safe_range ? step : peak > 0 && peak < 1 / safe_range ? 1 / step : 1;
}

static fx_statistics summarise_block(double block[static FX_BLOCK], size_t count)
{
    fx_statistics result = nothing;
    if (!fx_kernel()->all_finite(block, count))
        count = drop_not_finite(block, count, &result);
    if (count == 0)
        return result;

    /* Sums are taken about the first value, so copies of it pad the block and add nothing. */
    size_t padded = count;
    while (padded % FX_LANES)
        block[padded++] = block[0];
    fx_moments moments = fx_kernel()->moments(block, block[0], padded);
    result.finite = count;
    result.zeros = moments.zeros - (block[0] == 0 ? padded - count : 0);
    result.min = moments.min;
    result.max = moments.max;

    double unit = unit_for(fmax(-result.min, result.max));
    if (unit != 1) {
        for (size_t i = 0; i < padded; i++)
            block[i] /= unit;
        moments = fx_kernel()->moments(block, block[0], padded);
    }
    double offset = moments.sum / (double)count;
    result.mean = fmax(result.min, fmin((block[0] + offset) * unit, result.max));
    result.squares = (long double)fmax(moments.squares - moments.sum * offset, 0) * unit * unit;
    return result;
}

static fx_statistics statistics_of(const void *values, fx_dtype dtype, size_t count)
{
    fx_statistics total = nothing;
    double block[FX_BLOCK];
    fx_blocks blocks = fx_blocks_over(values, dtype, count);
    while ((count = fx_blocks_next(&blocks, block))) {
        fx_statistics part = summarise_block(block, count);
        fx_statistics_add(&total, &part);
    }
    return total;
}

static fx_status summarise_chunk(void *user, fx_chunk *chunk, fx_scratch *scratch, fx_error *err)
{
    (void)user, (void)scratch, (void)err;
    fx_statistics part = statistics_of(chunk->values.data, chunk->tensor->dtype, chunk->count);
    fx_buf_append(&chunk->result, &part, sizeof part);
    return FX_OK;
}

static fx_status merge_summary(void *user, const fx_chunk *chunk, fx_error *err)
{
    (void)err;
    fx_statistics *total = (fx_statistics *)user + chunk->position;
    if (chunk->index == 0)
        *total = nothing;
    fx_statistics_add(total, (const void *)chunk->result.data);
    return FX_OK;
}

fx_status fx_model_statistics(const fx_model *model, fx_statistics *each, const fx_context *ctx,
                              fx_error *err)
{
    fx_visitor visitor = {.work = summarise_chunk, .finish = merge_summary, .user = each};
    return fx_walk(model, &visitor, ctx, err);
}

typedef struct {
    const fx_statistics *each;
    size_t bins;
    uint64_t *counts;
} histograms;

static fx_status bin_chunk(void *user, fx_chunk *chunk, fx_scratch *scratch, fx_error *err)
{
    (void)scratch;
    const histograms *h = user;
    fx_buf_fill(&chunk->result, 0, h->bins * sizeof(uint32_t));
    FX_TRY(fx_buf_check(&chunk->result, err));
    uint32_t *counts = (void *)chunk->result.data;

    /* Halved, so that the widest range of a double does not overflow. */
    double low = h->each[chunk->position].min / 2, high = h->each[chunk->position].max / 2;
    double scale = high > low ? (double)h->bins / (high - low) : 0, last = (double)(h->bins - 1);
    double block[FX_BLOCK];
    fx_blocks blocks = fx_blocks_over(chunk->values.data, chunk->tensor->dtype, chunk->count);
    for (size_t count; (count = fx_blocks_next(&blocks, block));) {
        for (size_t i = 0; i < count; i++) {
            double bin = (block[i] / 2 - low) * scale;
            counts[(int)(bin > 0 ? FX_MIN(bin, last) : 0)] += isfinite(block[i]) != 0;
        }
    }
    return FX_OK;
}

static fx_status merge_bins(void *user, const fx_chunk *chunk, fx_error *err)
{
    (void)err;
    const histograms *h = user;
    const uint32_t *counts = (const void *)chunk->result.data;
    for (size_t i = 0; i < h->bins; i++)
        h->counts[chunk->position * h->bins + i] += counts[i];
    return FX_OK;
}

fx_status fx_model_histograms(const fx_model *model, const fx_statistics *each, size_t bins,
                              uint64_t *counts, const fx_context *ctx, fx_error *err)
{
    histograms h = {each, bins, counts};
    fx_visitor visitor = {.work = bin_chunk, .finish = merge_bins, .user = &h};
    return fx_walk(model, &visitor, ctx, err);
}
