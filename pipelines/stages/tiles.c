/* A tile is one job for the pool. Its exact factors wait for the budget if there is room for them,
 * and are found again if not. */
#include "pipelines/stages/tiles.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/pool.h"
#include "core/kernels/kernels.h"
#include "pipelines/coding/low_rank/directions.h"
#include "pipelines/coding/low_rank/prediction.h"

enum {
    SHORTEST_SIDE = 8,
    MOST_ROWS = FX_MOST_FACTOR_VALUES / FX_MOST_DIRECTIONS, /* Unless the columns are as many. */
    REMAINDER_SAMPLES = 2048,
    /* In bytes: for the tiles at work, for exact factors, and for stored ones. */
    WORK_MEMORY = 120 << 20,
    EXACT_MEMORY = 40 << 20,
    STORED_MEMORY = 24 << 20,
};

/* The axes are parted where the factors are smallest. 0 if the tensor is no matrix. */
static size_t columns_of(const fx_tensor *tensor)
{
    uint64_t best = 0, columns = 1;
    for (size_t axis = tensor->rank; tensor->count && axis > 1; axis--) {
        columns *= tensor->shape[axis - 1];
        uint64_t rows = tensor->count / columns;
        if (FX_MIN(rows, columns) >= SHORTEST_SIDE && columns <= UINT16_MAX &&
            (!best || rows + columns < tensor->count / best + best))
            best = columns;
    }
    return best;
}

static size_t lines_of(const fx_matrix_tile *tile)
{
    return tile->shape.lines[FX_ROWS] + tile->shape.lines[FX_COLUMNS];
}

/* About twice what the tile's own bits could buy. The products are quickest in sixteens. */
static size_t directions_to_seek(const fx_matrix_tile *tile, double bits)
{
    size_t whole = tile->shape.count / lines_of(tile);
    size_t wanted = (size_t)(bits * (double)whole / 16 + 2) * 16;
    return FX_MIN(FX_MIN(wanted, (size_t)FX_MOST_DIRECTIONS),
                  FX_MIN(whole, FX_MOST_FACTOR_VALUES / lines_of(tile)));
}

typedef struct {
    fx_tiles *tiles;
    fx_chunk_test *takes_part;
    const void *user;
    fx_buf list;
} cutter;

/* The first chunk of a tile carries its factors, so it must be one that is stored. */
static void cut_tensor(cutter *c, size_t position)
{
    const fx_tensor *tensor = &c->tiles->env.model->tensors[position];
    size_t columns = columns_of(tensor);
    if (columns == 0)
        return;
    uint64_t chunks = fx_tensor_chunks(tensor);
    uint64_t most = FX_MIN(MOST_ROWS * columns / FX_CHUNK_VALUES + 1, (size_t)FX_MOST_TILE_CHUNKS);
    uint64_t count = (chunks + most - 1) / most;
    for (uint64_t i = 0; i < count; i++) {
        uint64_t first = i * chunks / count, end = (i + 1) * chunks / count;
        while (first < end && !c->takes_part(c->user, position, first))
            first++;
        while (first < end && !c->takes_part(c->user, position, end - 1))
            end--;
        if (first == end)
            continue;
        fx_matrix_tile tile = {position, fx_tile_shape_of(tensor, first, end - first, columns),
                               .most_bits =
                                   7.0 * FX_FACTOR_ROOM * (double)fx_chunk_size(tensor, first)};
        if (directions_to_seek(&tile, c->tiles->bits) > 0)
            fx_buf_append(&c->list, &tile, sizeof tile);
    }
}

enum { VALUES, BASE, RESIDUAL, SOURCES };

typedef struct {
    const fx_tensor *tensor; /* NULL while none is open. */
    fx_reader *readers[SOURCES];
    uint64_t next_chunk;
} sources;

static void close_sources(sources *s)
{
    for (size_t i = 0; i < SOURCES; i++)
        fx_reader_free(s->readers[i]);
    *s = (sources){0};
}

static bool is_sequential(const sources *s)
{
    for (size_t i = 0; i < SOURCES; i++)
        if (s->readers[i] && s->readers[i]->sequential)
            return true;
    return false;
}

static fx_status open_sources(sources *s, const fx_codec_env *env, size_t position, fx_error *err)
{
    const fx_model *models[SOURCES] = {env->model, env->base, env->residual};
    if (s->tensor == &env->model->tensors[position])
        return FX_OK;
    close_sources(s);
    s->tensor = &env->model->tensors[position];
    for (size_t i = 0; i < SOURCES && models[i]; i++)
        FX_TRY(fx_reader_new(&s->readers[i], models[i], &models[i]->tensors[position], err));
    return FX_OK;
}

static fx_status read_update(const sources *s, const float **floats, fx_scratch *scratch,
                             fx_error *err)
{
    void *values[SOURCES] = {0};
    for (size_t i = 0; i < SOURCES && s->readers[i]; i++) {
        values[i] = fx_scratch_push(scratch, fx_chunk_size(s->readers[i]->tensor, s->next_chunk));
        if (!values[i])
            return fx_out_of_memory(err);
        FX_TRY(fx_reader_read(s->readers[i], s->next_chunk, values[i], scratch, err));
    }
    fx_update update = {s->tensor->dtype, fx_chunk_values(s->tensor, s->next_chunk), values[VALUES],
                        values[BASE], values[RESIDUAL]};
    *floats = fx_as_floats(update.values, update.dtype, update.count, scratch);
    *floats = *floats ? fx_update_floats(&update, *floats, false, scratch) : NULL;
    return *floats ? FX_OK : fx_out_of_memory(err);
}

static fx_status gather(sources *s, const fx_tile_shape *shape, fx_held_matrix *held,
                        fx_scratch *scratch, fx_error *err)
{
    if (!fx_held_matrix_init(held, shape->lines[FX_ROWS], shape->lines[FX_COLUMNS]))
        return fx_out_of_memory(err);
    if (!is_sequential(s))
        s->next_chunk = shape->first_chunk;
    fx_scratch_level mark = fx_scratch_mark(scratch);
    for (; s->next_chunk < shape->first_chunk + shape->chunks; s->next_chunk++) {
        const float *floats = NULL;
        FX_TRY(read_update(s, &floats, scratch, err));
        if (s->next_chunk >= shape->first_chunk)
            FX_TRY(fx_held_matrix_set(held, fx_tile_place(shape, s->next_chunk), floats,
                                      fx_chunk_values(s->tensor, s->next_chunk), scratch, err));
        fx_scratch_rewind(scratch, mark);
    }
    return FX_OK;
}

static fx_status sample_remainders(fx_matrix_tile *tile, const fx_directions *found,
                                   const fx_held_matrix *held, fx_scratch *scratch, fx_error *err)
{
    const fx_tile_shape *shape = &tile->shape;
    fx_scratch_level mark = fx_scratch_mark(scratch);
    for (size_t c = 0; c < shape->chunks; c++) {
        float sample[REMAINDER_SAMPLES];
        size_t count = FX_MIN(shape->count - c * FX_CHUNK_VALUES, FX_CHUNK_VALUES);
        size_t size = FX_MIN(count, FX_COUNT(sample));
        size_t first = fx_tile_place(shape, shape->first_chunk + c);
        for (size_t i = 0; i < size; i++)
            sample[i] = fx_directions_leave(found, tile->spectrum->rank, held,
                                            fx_jittered(first + i * count / size, count / size));
        FX_TRY(fx_rate_curve_estimate(&tile->remainders[c],
                                      &(fx_update){FX_F32, size, .values = sample}, scratch, err));
        fx_scratch_rewind(scratch, mark);
    }
    return FX_OK;
}

static fx_status analyse(fx_matrix_tile *tile, const fx_held_matrix *held, double bits,
                         fx_scratch *scratch, fx_error *err)
{
    static const double finest_noise = 0x1p-250;
    fx_directions found;
    fx_spectrum spectrum = {0};
    FX_TRY(
        fx_find_directions(&found, &spectrum, held, directions_to_seek(tile, bits), scratch, err));
    spectrum.rank = fx_choose_rank(&spectrum, finest_noise, INFINITY).rank;
    if (spectrum.rank == 0)
        return FX_OK;

    fx_factors *exact = &tile->exact;
    *exact = (fx_factors){tile->shape, .rank = spectrum.rank};
    exact->values = malloc(lines_of(tile) * exact->rank * sizeof *exact->values);
    if (!exact->values)
        return fx_out_of_memory(err);
    for (size_t side = 0; side < FX_SIDES; side++)
        for (size_t line = 0; line < tile->shape.lines[side]; line++)
            fx_kernel()->f32_to_bf16(fx_factor_line(exact, side, line),
                                     fx_matrix_at(found.factors[side], line, 0), exact->rank);
    if (tile->spectrum)
        return FX_OK;
    tile->spectrum = malloc(sizeof spectrum);
    tile->remainders = malloc(tile->shape.chunks * sizeof *tile->remainders);
    if (!tile->spectrum || !tile->remainders)
        return fx_out_of_memory(err);
    *tile->spectrum = spectrum;
    return sample_remainders(tile, &found, held, scratch, err);
}

static void drop_exact(fx_matrix_tile *tile)
{
    free(tile->exact.values);
    tile->exact = (fx_factors){0};
}

typedef struct {
    const fx_tiles *tiles;
    fx_matrix_tile *first;
    bool stores;       /* If not, this is the first look at the tiles. */
    sources in_order;  /* Sequential readers stay here from tile to tile. */
    size_t exact_size; /* Of what was kept so far. */
} pass;

typedef struct {
    sources own;
    fx_held_matrix held;
} slot;

static fx_status start(void *user, uint64_t job, void *memory, fx_scratch *scratch, fx_error *err)
{
    pass *p = user;
    slot *s = memory;
    const fx_matrix_tile *tile = p->first + job;
    if (p->stores && (tile->choice.rank == 0 || tile->exact.values))
        return FX_OK;
    FX_TRY(open_sources(&p->in_order, &p->tiles->env, tile->position, err));
    if (is_sequential(&p->in_order))
        return gather(&p->in_order, &tile->shape, &s->held, scratch, err);
    s->own = p->in_order;
    p->in_order = (sources){0};
    return FX_OK;
}

static fx_status work(void *user, uint64_t job, void *memory, fx_scratch *scratch, fx_error *err)
{
    const pass *p = user;
    slot *s = memory;
    fx_matrix_tile *tile = p->first + job;
    if (s->own.tensor)
        FX_TRY(gather(&s->own, &tile->shape, &s->held, scratch, err));
    if (s->held.values)
        FX_TRY(analyse(tile, &s->held, p->tiles->bits, scratch, err));
    free(s->held.values);
    s->held.values = NULL;
    fx_scratch_rewind_all(scratch);
    if (tile->choice.rank == 0 || tile->choice.rank > tile->exact.rank)
        return FX_OK;
    return fx_factors_write(&tile->exact, tile->choice, &tile->stored, scratch, err);
}

static fx_status finish(void *user, uint64_t job, void *memory, fx_scratch *scratch, fx_error *err)
{
    (void)scratch;
    (void)err;
    pass *p = user;
    fx_matrix_tile *tile = p->first + job;
    close_sources(&((slot *)memory)->own);
    p->exact_size += lines_of(tile) * tile->exact.rank * sizeof *tile->exact.values;
    if (p->stores || p->exact_size > EXACT_MEMORY)
        drop_exact(tile);
    return FX_OK;
}

static void release_slot(void *memory)
{
    close_sources(&((slot *)memory)->own);
    free(((slot *)memory)->held.values);
}

static fx_status run(pass p, size_t count, fx_error *err)
{
    enum { SCRATCH_SIZE = 20 << 20 };
    size_t largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = FX_MAX(largest, p.first[i].shape.count * sizeof(uint16_t));
    unsigned threads =
        (unsigned)(WORK_MEMORY / (largest + FX_MIN(8 * largest, (size_t)SCRATCH_SIZE) + 1));
    fx_jobs jobs = {count, sizeof(slot), false, start, work, finish, release_slot, &p};
    fx_status st = fx_pool_run(&jobs, FX_MIN(threads, p.tiles->env.ctx->threads), err);
    close_sources(&p.in_order);
    return st;
}

fx_status fx_tiles_find(fx_tiles *tiles, fx_chunk_test *takes_part, const void *user, fx_error *err)
{
    cutter c = {tiles, takes_part, user, {0}};
    for (size_t i = 0; i < tiles->env.model->count; i++)
        cut_tensor(&c, i);
    tiles->all = (void *)c.list.data;
    tiles->count = c.list.size / sizeof *tiles->all;
    tiles->cache = fx_factor_cache_new();
    if (c.list.failed || !tiles->cache)
        return fx_out_of_memory(err);
    return run((pass){tiles, .first = tiles->all}, tiles->count, err);
}

fx_status fx_tiles_ready(fx_tiles *tiles, size_t first, size_t *end, fx_error *err)
{
    size_t from = 0;
    for (; from < tiles->count && tiles->all[from].position < first; from++)
        fx_buf_release(&tiles->all[from].stored);
    size_t to = from;
    for (double bits = 0; to < tiles->count; to++) {
        const fx_matrix_tile *tile = &tiles->all[to];
        if (bits > 8.0 * STORED_MEMORY && tile->position != tile[-1].position) {
            *end = tile->position;
            break;
        }
        bits += tile->choice.bits[FX_ROWS] + tile->choice.bits[FX_COLUMNS];
    }
    if (from == to)
        return FX_OK;
    return run((pass){tiles, tiles->all + from, .stores = true}, to - from, err);
}

static int compare_to_tile(const void *key, const void *entry)
{
    const fx_coding *coding = key;
    const fx_matrix_tile *tile = entry;
    if (coding->position != tile->position)
        return coding->position < tile->position ? -1 : 1;
    return (coding->index >= tile->shape.first_chunk + tile->shape.chunks) -
           (coding->index < tile->shape.first_chunk);
}

fx_status fx_tiles_predict(const fx_tiles *tiles, fx_coding *coding, const void *values,
                           fx_room *out, fx_error *err)
{
    const fx_matrix_tile *tile = tiles && tiles->count ? bsearch(coding, tiles->all, tiles->count,
                                                                 sizeof *tile, compare_to_tile)
                                                       : NULL;
    out->size = 0;
    if (!tile || tile->stored.size == 0 ||
        tile->stored.size > FX_FACTOR_ROOM * fx_chunk_size(coding->tensor, tile->shape.first_chunk))
        return FX_OK;
    return fx_prediction_write(coding, values, tile->shape.first_chunk, fx_buf_span(&tile->stored),
                               tiles->cache, out, err);
}

void fx_tiles_release(fx_tiles *tiles)
{
    for (size_t i = 0; i < tiles->count; i++) {
        free(tiles->all[i].spectrum);
        free(tiles->all[i].remainders);
        drop_exact(&tiles->all[i]);
        fx_buf_release(&tiles->all[i].stored);
    }
    free(tiles->all);
    fx_factor_cache_free(tiles->cache);
}
