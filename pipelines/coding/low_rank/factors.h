/* The two factors of a tile, as they are stored. fx-pbuf(5) gives their layout. */
#ifndef FX_PIPELINES_CODING_LOW_RANK_FACTORS_H
#define FX_PIPELINES_CODING_LOW_RANK_FACTORS_H

#include "pipelines/coding/low_rank/spectrum.h"
#include "pipelines/stage.h"

/* These bound a reader's memory, and its work for each chunk. */
enum { FX_MOST_TILE_CHUNKS = 128, FX_MOST_FACTOR_VALUES = 1 << 20 };

/* A run of a tensor's chunks, seen as rows. The first and the last row may be partial. */
typedef struct {
    uint64_t first_chunk;
    size_t chunks, count;
    size_t lines[FX_SIDES], first_column;
} fx_tile_shape;

/* The tensor has those chunks, and `columns` is not 0. */
fx_tile_shape fx_tile_shape_of(const fx_tensor *tensor, uint64_t first_chunk, size_t chunks,
                               size_t columns);

/* The place of a chunk's first value among those of the tile's whole rows. */
static inline size_t fx_tile_place(const fx_tile_shape *shape, uint64_t chunk)
{
    return shape->first_column + (chunk - shape->first_chunk) * FX_CHUNK_VALUES;
}

/* In bfloat16, a line to a row: those of the tile's rows, and then those of its columns. */
typedef struct {
    fx_tile_shape shape;
    size_t rank;
    uint16_t *values;                     /* From malloc. */
    uint16_t weights[FX_MOST_DIRECTIONS]; /* Of a direction's product. Only reading sets them. */
} fx_factors;

static inline uint16_t *fx_factor_line(const fx_factors *f, size_t side, size_t line)
{
    return f->values + (side * f->shape.lines[FX_ROWS] + line) * f->rank;
}

/* Appends the chosen directions of `exact`, which are scaled as in fx_directions. */
fx_status fx_factors_write(const fx_factors *exact, fx_rank_choice choice, fx_buf *out,
                           fx_scratch *scratch, fx_error *err);
/* Expects any input at all. Free the `values` even after a failure. */
fx_status fx_factors_read(fx_factors *f, const fx_tensor *tensor, uint64_t first_chunk,
                          fx_span stored, fx_scratch *scratch, fx_error *err);

#endif
