/* Keeps each chunk's sums apart, so that chunks may be measured in any order, on any thread. */
#include "core/aggregate/updates.h"

#include <float.h>
#include <math.h>

#include "core/kernels/kernels.h"
#include "core/model/cast.h"

/* A million values give a cosine to three digits. All sites together may take 32 MiB. */
enum { SAMPLE_OF_SITE = 1 << 20, SAMPLE_OF_ALL = 1 << 23 };

fx_status fx_updates_init(fx_updates *updates, fx_model *aggregate, size_t sites, fx_error *err)
{
    size_t wanted = FX_MAX(FX_MIN((size_t)SAMPLE_OF_SITE, SAMPLE_OF_ALL / sites), (size_t)1);
    *updates = (fx_updates){
        .model = aggregate, .sites = sites, .stride = fx_model_values(aggregate) / wanted + 1};
    updates->chunks = FX_NEW(&aggregate->arena, fx_chunk_updates *, aggregate->count);
    for (size_t t = 0; updates->chunks && t < aggregate->count; t++) {
        const fx_tensor *tensor = &aggregate->tensors[t];
        uint64_t count = fx_tensor_chunks(tensor);
        fx_chunk_updates *chunks = updates->chunks[t] =
            FX_NEW(&aggregate->arena, fx_chunk_updates, count);
        double *squares = FX_NEW(&aggregate->arena, double, count *sites);
        if (!chunks || !squares)
            return fx_out_of_memory(err);
        for (uint64_t i = 0; i < count; i++) {
            size_t values = fx_chunk_values(tensor, i);
            fx_real_parts(tensor->dtype, &values);
            chunks[i] = (fx_chunk_updates){.first_sample = updates->sample_size,
                                           .samples = values / updates->stride,
                                           .squares = squares + i * sites};
            updates->sample_size += chunks[i].samples;
        }
    }
    updates->sample = FX_NEW(&aggregate->arena, float, updates->sample_size *sites);
    return updates->chunks && updates->sample ? FX_OK : fx_out_of_memory(err);
}

static double squared_distance(const double *a, const double *b, size_t count)
{
    size_t whole = count - count % FX_LANES;
    double sum = fx_kernel()->compare(a, b, whole).error_squares;
    for (size_t i = whole; i < count; i++)
        sum += (a[i] - b[i]) * (a[i] - b[i]);
    return sum;
}

static bool has_fractions(const double *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (fabs(values[i]) < 0x1p52 && values[i] != (double)(int64_t)values[i])
            return true;
    return false;
}

/* Jittered, so as not to follow a column of a matrix. */
static size_t sample_position(size_t number, size_t stride)
{
    return number * stride + ((uint64_t)fx_random_at(0, number) * stride >> 32);
}

void fx_updates_measure(const fx_updates *updates, fx_chunk_updates *chunk, size_t site,
                        fx_column column, const double *reference, size_t count)
{
    float *sample = updates->sample + site * updates->sample_size + chunk->first_sample;
    double block[FX_BLOCK], squares = 0;
    size_t taken = 0, next = sample_position(0, updates->stride);
    fx_blocks blocks = fx_blocks_over(column.values, column.dtype, count);
    for (size_t first = 0; (count = fx_blocks_next(&blocks, block)); first += count) {
        squares += squared_distance(block, reference + first, count);
        chunk->has_fractions = chunk->has_fractions || has_fractions(block, count);
        for (; taken < chunk->samples && next < first + count;
             next = sample_position(++taken, updates->stride)) {
            double change = block[next - first] - reference[next];
            sample[taken] = (float)(fabs(change) < FLT_MAX ? change : copysign(FLT_MAX, change));
        }
    }
    chunk->squares[site] = squares;
}

bool fx_updates_are_complete(const fx_updates *updates)
{
    for (size_t t = 0; t < updates->model->count; t++)
        for (uint64_t i = 0; i < fx_tensor_chunks(&updates->model->tensors[t]); i++)
            if (!updates->chunks[t][i].is_measured)
                return false;
    return true;
}

bool fx_updates_is_weight(const fx_updates *updates, size_t tensor)
{
    const fx_tensor *found = &updates->model->tensors[tensor];
    for (uint64_t i = 0; i < fx_tensor_chunks(found); i++)
        if (updates->chunks[tensor][i].has_fractions)
            return !fx_tensor_is_statistic(found);
    return false;
}

double fx_updates_squares(const fx_updates *updates, size_t tensor, size_t site)
{
    double sum = 0;
    for (uint64_t i = 0; i < fx_tensor_chunks(&updates->model->tensors[tensor]); i++)
        sum += updates->chunks[tensor][i].squares[site];
    return sum;
}

double fx_updates_norm(const fx_updates *updates, size_t site)
{
    double sum = 0;
    for (size_t t = 0; t < updates->model->count; t++)
        if (fx_updates_is_weight(updates, t))
            sum += fx_updates_squares(updates, t, site);
    return sqrt(sum);
}
