/* Multiplies the factors out for one chunk, to the same bits on every CPU. */
#include "pipelines/coding/low_rank/prediction.h"

#include <pthread.h>
#include <stdlib.h>

#include "core/matrix/matrix.h"
#include "core/model/cast.h"
#include "pipelines/coding/grid_forms.h"
#include "pipelines/coding/low_rank/factors.h"
#include "pipelines/coding/update.h"

/* Added to the byte that has the chunk's place in its tile. */
enum { KEEPS_ZEROS = FX_MOST_TILE_CHUNKS };

typedef struct {
    const fx_tensor *tensor; /* NULL if it holds nothing. */
    fx_factors factors;      /* That of the columns is transposed, and has the weights in it. */
} cached_tile;

struct fx_factor_cache {
    pthread_mutex_t lock;
    cached_tile tiles[2]; /* The later one first. */
};

fx_factor_cache *fx_factor_cache_new(void)
{
    fx_factor_cache *cache = malloc(sizeof *cache);
    if (cache)
        *cache = (fx_factor_cache){.lock = PTHREAD_MUTEX_INITIALIZER};
    return cache;
}

void fx_factor_cache_free(fx_factor_cache *cache)
{
    for (size_t i = 0; cache && i < FX_COUNT(cache->tiles); i++)
        free(cache->tiles[i].factors.values);
    free(cache);
}

/* What the start of a chunk says. */
typedef struct {
    uint64_t first_chunk;
    bool keeps_zeros;
    fx_span factors; /* Empty if they are in another chunk. */
} heading;

static fx_status take_heading(heading *h, uint64_t chunk, fx_span *stored, fx_error *err)
{
    fx_cursor rest = fx_cursor_over(*stored);
    uint64_t form = fx_take_number(&rest, 1), byte = fx_take_number(&rest, 1);
    uint64_t place = byte % KEEPS_ZEROS;
    *h = (heading){chunk - place, byte & KEEPS_ZEROS, {0}};
    if (place == 0)
        h->factors = fx_take(&rest, fx_take_number(&rest, 3));
    *stored = fx_take(&rest, rest.left);
    if (form != FX_FORM_PREDICTED || place > chunk || !fx_cursor_done(&rest) ||
        (place == 0 && h->factors.size == 0))
        return fx_reject(err, "it lacks the factors that it needs");
    return FX_OK;
}

static fx_status weigh_columns(fx_factors *f, fx_scratch *scratch, fx_error *err)
{
    enum { AT_ONCE = 16 }; /* Lines. They fill a line of the CPU's cache for each direction. */
    size_t columns = f->shape.lines[FX_COLUMNS];
    uint16_t *lines = fx_factor_line(f, FX_COLUMNS, 0);
    float weights[FX_MOST_DIRECTIONS], some[AT_ONCE * FX_MOST_DIRECTIONS];
    float *weighed = fx_scratch_push(scratch, f->rank * columns * sizeof *weighed);
    if (!weighed)
        return fx_out_of_memory(err);
    fx_kernel()->bf16_to_f32(weights, f->weights, f->rank);
    for (size_t first = 0; first < columns; first += AT_ONCE) {
        size_t count = FX_MIN(columns - first, (size_t)AT_ONCE);
        fx_kernel()->bf16_to_f32(some, lines + first * f->rank, count * f->rank);
        for (size_t i = 0; i < f->rank; i++)
            for (size_t c = 0; c < count; c++)
                weighed[i * columns + first + c] = some[c * f->rank + i] * weights[i];
    }
    fx_kernel()->f32_to_bf16(lines, weighed, f->rank * columns);
    return FX_OK;
}

static fx_status load(cached_tile *tile, const fx_coding *coding, heading h, fx_error *err)
{
    fx_scratch_level mark = fx_scratch_mark(coding->scratch);
    if (h.factors.size == 0) {
        const fx_siblings *siblings = coding->siblings;
        fx_span first;
        FX_TRY(siblings->fetch(siblings->user, h.first_chunk, &first, coding->scratch, err));
        FX_TRY(take_heading(&h, h.first_chunk, &first, err));
    }
    FX_TRY(fx_factors_read(&tile->factors, coding->tensor, h.first_chunk, h.factors,
                           coding->scratch, err));
    FX_TRY(weigh_columns(&tile->factors, coding->scratch, err));
    fx_scratch_rewind(coding->scratch, mark);
    tile->tensor = coding->tensor;
    return FX_OK;
}

static fx_status find(fx_factor_cache *cache, const fx_coding *coding, heading h,
                      const fx_factors **factors, fx_error *err)
{
    for (size_t i = 0; i < FX_COUNT(cache->tiles); i++) {
        *factors = &cache->tiles[i].factors;
        if (cache->tiles[i].tensor == coding->tensor &&
            (*factors)->shape.first_chunk == h.first_chunk)
            return FX_OK;
    }
    free(cache->tiles[1].factors.values);
    cache->tiles[1] = cache->tiles[0];
    cache->tiles[0] = (cached_tile){0};
    *factors = &cache->tiles[0].factors;
    return load(&cache->tiles[0], coding, h, err);
}

/* A chunk's changes start `first_column` values into the product of the two. */
typedef struct {
    fx_matrix left, right;
    size_t first_column;
} operands;

static fx_status copy_out(operands *o, const fx_factors *f, const fx_coding *coding, fx_error *err)
{
    if (coding->index - f->shape.first_chunk >= f->shape.chunks)
        return fx_reject(err, "it lies outside the tile that it names");
    size_t columns = f->shape.lines[FX_COLUMNS];
    fx_tile_shape own = fx_tile_shape_of(coding->tensor, coding->index, 1, columns);
    size_t rows = own.lines[FX_ROWS], first_row = fx_tile_place(&f->shape, coding->index) / columns;
    float *left = fx_scratch_push(coding->scratch, (rows + columns) * f->rank * sizeof *left);
    if (!left)
        return fx_out_of_memory(err);
    *o = (operands){fx_matrix_of_floats(left, rows, f->rank),
                    fx_matrix_of_floats(left + rows * f->rank, f->rank, columns), own.first_column};
    fx_kernel()->bf16_to_f32(left, fx_factor_line(f, FX_ROWS, first_row), rows * f->rank);
    fx_kernel()->bf16_to_f32(o->right.values, fx_factor_line(f, FX_COLUMNS, 0), f->rank * columns);
    return FX_OK;
}

static fx_status multiply_out(float **changes, const fx_coding *coding, heading h,
                              fx_factor_cache *cache, fx_error *err)
{
    const fx_factors *factors;
    operands o = {0};
    pthread_mutex_lock(&cache->lock);
    fx_status st = find(cache, coding, h, &factors, err);
    if (st == FX_OK)
        st = copy_out(&o, factors, coding, err);
    pthread_mutex_unlock(&cache->lock);
    FX_TRY(st);

    float *product =
        fx_scratch_push(coding->scratch, o.left.rows * o.right.columns * sizeof(float));
    if (!product)
        return fx_out_of_memory(err);
    *changes = product + o.first_column;
    return fx_matrix_multiply(fx_matrix_of_floats(product, o.left.rows, o.right.columns), o.left,
                              o.right, coding->scratch, err);
}

static inline bool is_zero_at(const void *values, size_t width, size_t i)
{
    return fx_load_value((const uint8_t *)values + i * width, width) << (65 - 8 * width) == 0;
}

/* As in a pruned matrix. */
static bool would_move_zeros(const fx_coding *coding, const void *values, const float *changes)
{
    size_t width = fx_dtype_size(coding->tensor->dtype);
    size_t count = fx_chunk_values(coding->tensor, coding->index);
    for (size_t i = 0; i < count; i++)
        if (is_zero_at(values, width, i) && is_zero_at(coding->base, width, i) && changes[i] != 0)
            return true;
    return false;
}

/* A writer gives the `values`, which settle `keeps_zeros`. */
static fx_status predict(fx_coding *coding, heading *h, const void *values, fx_factor_cache *cache,
                         fx_error *err)
{
    fx_dtype dtype = coding->tensor->dtype;
    size_t width = fx_dtype_size(dtype), count = fx_chunk_values(coding->tensor, coding->index);
    uint8_t *predicted = fx_scratch_push(coding->scratch, count * width);
    if (!predicted)
        return fx_out_of_memory(err);
    fx_scratch_level mark = fx_scratch_mark(coding->scratch);
    float *changes = NULL;
    FX_TRY(multiply_out(&changes, coding, *h, cache, err));
    if (values)
        h->keeps_zeros = would_move_zeros(coding, values, changes);
    for (size_t i = 0; h->keeps_zeros && i < count; i++)
        changes[i] = is_zero_at(coding->base, width, i) ? 0 : changes[i];
    for (size_t i = 0; i < count; i += FX_BLOCK)
        fx_add_to_base(predicted + i * width, (const uint8_t *)coding->base + i * width,
                       changes + i, dtype, FX_MIN(count - i, (size_t)FX_BLOCK));
    fx_scratch_rewind(coding->scratch, mark);
    coding->unpredicted = coding->base;
    coding->base = predicted;
    return FX_OK;
}

fx_status fx_prediction_write(fx_coding *coding, const void *values, uint64_t first_chunk,
                              fx_span factors, fx_factor_cache *cache, fx_room *out, fx_error *err)
{
    heading h = {first_chunk, .factors = factors};
    FX_TRY(predict(coding, &h, values, cache, err));
    out->data[0] = FX_FORM_PREDICTED;
    out->data[1] = (uint8_t)(coding->index - first_chunk + (h.keeps_zeros ? KEEPS_ZEROS : 0));
    out->size = 2;
    if (coding->index == first_chunk) {
        fx_store(out->data + out->size, factors.size, 3);
        memcpy(out->data + out->size + 3, factors.data, factors.size);
        out->size += 3 + factors.size;
    }
    return FX_OK;
}

fx_status fx_prediction_read(fx_coding *coding, fx_span *stored, fx_error *err)
{
    if (coding->version < FX_QUANTIZE_WITH_FACTORS || !coding->base || !coding->siblings ||
        !fx_can_quantize(coding->tensor->dtype))
        return fx_reject(err, "its quantizer header is malformed");
    heading h;
    FX_TRY(take_heading(&h, coding->index, stored, err));
    return predict(coding, &h, NULL, coding->siblings->cache, err);
}
