/* Keeps each chunk's sums apart, so that chunks may be measured in any order, on any thread. */
#include "pipelines/rounds/combine/updates.h"

#include <float.h>
#include <math.h>

#include "core/kernels/kernels.h"
#include "core/model/cast.h"

/* So many values give a cosine to two digits. All sites together may take 8 MiB. */
enum { SAMPLE_OF_SITE = 1 << 17, SAMPLE_OF_ALL = 1 << 21 };

/* Jittered, so as not to follow a column of a matrix. A complex chunk has twice the values. */
static uint32_t *choose_positions(fx_arena *arena, size_t stride, uint64_t values)
{
    size_t count = 2 * FX_MIN(values, FX_CHUNK_VALUES) / stride;
    uint32_t *positions = FX_NEW(arena, uint32_t, count);
    for (size_t i = 0; positions && i < count; i++)
        positions[i] = (uint32_t)(i * stride + ((uint64_t)fx_random_at(0, i) * stride >> 32));
    return positions;
}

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
        double *squares = FX_NEW(&aggregate->arena, double, (count * sites));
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
    updates->sample = FX_NEW(&aggregate->arena, float, (updates->sample_size * sites));
    updates->positions =
        choose_positions(&aggregate->arena, updates->stride, fx_model_values(aggregate));
    return updates->chunks && updates->sample && updates->positions ? FX_OK : fx_out_of_memory(err);
}

static double squared_distance(const double *a, const double *b, size_t count)
{
    size_t whole = count - count % FX_LANES;
    double sum = fx_kernel()->compare(a, b, whole).error_squares;
    for (size_t i = whole; i < count; i++)
        sum += (a[i] - b[i]) * (a[i] - b[i]);
    return sum;
}

/* Several times as fast, and good to six digits unless it overflows. */
static float squared_distance_of_floats(const float *a, const float *b, size_t count)
{
    enum { RUN = 16 };
    float lanes[RUN] = {0}, sum = 0;
    size_t done = 0;
    for (; done + RUN <= count; done += RUN) {
        /* The site's chunk has left the cache by now, and the CPU looks no further than a page. */
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not go past the end. */
        __builtin_prefetch((const void *)((uintptr_t)(a + done) + FX_BLOCK * sizeof *a));
#pragma GCC unroll 16
        for (size_t i = 0; i < RUN; i++)
            lanes[i] += (a[done + i] - b[done + i]) * (a[done + i] - b[done + i]);
    }
    for (; done < count; done++)
        sum += (a[done] - b[done]) * (a[done] - b[done]);
    for (size_t i = 0; i < RUN; i++)
        sum += lanes[i];
    return sum;
}

static fx_column from(fx_column column, size_t first)
{
    column.values = (const uint8_t *)column.values + first * fx_dtype_size(column.dtype);
    return column;
}

/* The column's own values if they have that dtype, and else a cast in `room`. */
static const void *as(fx_column column, fx_dtype dtype, void *room, size_t count)
{
    if (column.dtype == dtype)
        return column.values;
    fx_cast(room, dtype, column.values, column.dtype, count);
    return room;
}

static bool has_fractions(const double *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (fabs(values[i]) < 0x1p52 && values[i] != (double)(int64_t)values[i])
            return true;
    return false;
}

static float saturated(double value)
{
    return (float)(fabs(value) < FLT_MAX ? value : copysign(FLT_MAX, value));
}

/* One block of a site's chunk, and the samples that fall in it. */
typedef struct {
    fx_column column, reference;
    size_t first, count;
    const uint32_t *positions;
    float *sample;
    size_t samples;
} block;

static double measure_doubles(const block *b)
{
    double room[2][FX_BLOCK];
    const double *values = as(b->column, FX_F64, room[0], b->count);
    const double *reference = as(b->reference, FX_F64, room[1], b->count);
    for (size_t i = 0; i < b->samples; i++) {
        size_t at = b->positions[i] - b->first;
        b->sample[i] = saturated(values[at] - reference[at]);
    }
    return squared_distance(values, reference, b->count);
}

static double measure_floats(const block *b)
{
    float room[FX_BLOCK];
    const float *values = as(b->column, FX_F32, room, b->count), *reference = b->reference.values;
    float squares = squared_distance_of_floats(values, reference, b->count);
    for (size_t i = 0; i < b->samples; i++) {
        size_t at = b->positions[i] - b->first;
        b->sample[i] = values[at] - reference[at];
    }
    return isfinite(squares) ? squares : measure_doubles(b);
}

void fx_updates_measure(const fx_updates *updates, fx_chunk_updates *chunk, size_t site,
                        fx_column column, fx_column reference, size_t count)
{
    float *sample = updates->sample + site * updates->sample_size + chunk->first_sample;
    double room[FX_BLOCK], squares = 0;
    for (size_t first = 0, taken = 0; first < count; first += FX_BLOCK) {
        size_t end = FX_MIN(first + FX_BLOCK, count);
        size_t upto = FX_MIN(end / updates->stride, chunk->samples);
        upto += upto < chunk->samples && updates->positions[upto] < end;
        block b = {from(column, first),        from(reference, first), first,       end - first,
                   updates->positions + taken, sample + taken,         upto - taken};
        bool are_floats =
            reference.dtype == FX_F32 && fx_dtype_is_float(column.dtype) && column.dtype != FX_F64;
        squares += are_floats ? measure_floats(&b) : measure_doubles(&b);
        chunk->has_fractions =
            chunk->has_fractions || has_fractions(as(b.column, FX_F64, room, b.count), b.count);
        taken = upto;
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
        if (updates->chunks[tensor][i].has_fractions || found->role_source == FX_ROLE_STATED)
            return found->role == FX_ROLE_WEIGHT;
    return false;
}

bool fx_updates_has_weights(const fx_updates *updates)
{
    for (size_t t = 0; t < updates->model->count; t++)
        if (fx_updates_is_weight(updates, t))
            return true;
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
