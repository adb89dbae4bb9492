/* The basis that the sites share for a piece. It lies along the short side, so that it is small,
 * and is chosen anew in each round: from what was sent, and from a sketch of what is still owed. */
#include <math.h>

#include "core/kernels/kernels.h"
#include "pipelines/rounds/masks/piece.h"

/* A row of the basis is stored as its peak in a byte, and then a nibble for each value. */
static const float peak_steps = 255, middle_nibble = 7.5F;
/* What was just sent is owed no more, but the next update will be like it. */
static const float sent_share = 0.5F;
/* So much noise gives a sketch full rank, and hides no direction that matters. */
static const double noise_share = 0x1p-10;

static fx_status push_matrix(fx_matrix *m, size_t rows, size_t columns, fx_scratch *scratch,
                             fx_error *err)
{
    *m = fx_matrix_of_floats(fx_scratch_push(scratch, rows * columns * sizeof(float)), rows,
                             columns);
    return m->values ? FX_OK : fx_out_of_memory(err);
}

fx_matrix fx_piece_matrix(const fx_piece *piece, const float *cells)
{
    fx_matrix m = fx_matrix_of_floats(cells, piece->rows, piece->columns);
    return piece->rows <= piece->columns ? m : fx_matrix_transposed(m);
}

void fx_piece_pad(const fx_piece *piece, float *cells)
{
    memset(cells, 0, piece->lead * sizeof *cells);
    for (size_t i = piece->lead + piece->count; i < piece->rows * piece->columns; i++)
        cells[i] = 0;
}

static size_t row_size(const fx_piece *piece)
{
    return 1 + (piece->rank + 1) / 2;
}

size_t fx_basis_size(const fx_piece *piece)
{
    return fx_piece_short_side(piece) * row_size(piece);
}

fx_status fx_basis_load(fx_matrix *basis, const fx_piece *piece, fx_scratch *scratch, fx_error *err)
{
    FX_TRY(push_matrix(basis, fx_piece_short_side(piece), piece->rank, scratch, err));
    float *to = basis->values;
    for (size_t i = 0; i < basis->rows; i++) {
        const uint8_t *row = piece->basis + i * row_size(piece);
        float step = (float)row[0] / (peak_steps * middle_nibble);
        for (size_t j = 0; j < piece->rank; j++)
            *to++ = ((float)(row[1 + j / 2] >> j % 2 * 4 & 15) - middle_nibble) * step;
    }
    return FX_OK;
}

static void store_basis(uint8_t *bytes, const fx_piece *piece, fx_matrix basis)
{
    memset(bytes, 0, fx_basis_size(piece));
    for (size_t i = 0; i < basis.rows; i++) {
        const float *from = fx_matrix_at(basis, i, 0);
        uint8_t *row = bytes + i * row_size(piece);
        float peak = fx_float_from_bits(fx_kernel()->peak(from, piece->rank));
        row[0] = (uint8_t)fminf(rintf(peak * peak_steps), peak_steps);
        for (size_t j = 0; row[0] && j < piece->rank; j++) {
            float nibble = from[j] * peak_steps * middle_nibble / (float)row[0] + middle_nibble;
            row[1 + j / 2] |= (uint8_t)(lrintf(fmaxf(0, fminf(nibble, 15))) << j % 2 * 4);
        }
    }
}

fx_status fx_basis_expand(fx_matrix rows, size_t first_row, const fx_piece *piece, fx_matrix basis,
                          const float *sent, fx_scratch *scratch, fx_error *err)
{
    fx_matrix along = fx_matrix_of_floats(sent, piece->rank, fx_piece_long_side(piece));
    bool is_wide = piece->rows <= piece->columns;
    fx_matrix left = is_wide ? basis : fx_matrix_transposed(along);
    fx_matrix right = is_wide ? along : fx_matrix_transposed(basis);
    return fx_matrix_multiply_add(rows, fx_matrix_rows(left, first_row, rows.rows), right, scratch,
                                  err);
}

static uint32_t key_of(const fx_map *map)
{
    return (uint32_t)fx_load(map->digest, sizeof(uint32_t));
}

fx_status fx_sketch(fx_matrix sketch, fx_matrix a, const fx_map *map, fx_scratch *scratch,
                    fx_error *err)
{
    fx_matrix signs;
    FX_TRY(push_matrix(&signs, a.columns, sketch.columns, scratch, err));
    float *to = signs.values;
    uint32_t key = key_of(map);
    for (size_t i = 0; i < signs.rows * signs.columns; i++)
        to[i] = 1 - 2 * (float)(fx_random_at(key, i) >> 31);
    return fx_matrix_multiply(sketch, a, signs, scratch, err);
}

static void add_noise(fx_matrix m, float reach, uint32_t key)
{
    float *to = m.values;
    for (size_t i = 0; i < m.rows * m.columns; i++)
        to[i] += reach * ((float)fx_random_at(key, i) * 0x1p-31F - 1);
}

static fx_status orthonormalise(fx_matrix m, fx_scratch *scratch, fx_error *err)
{
    size_t rank;
    double *r = fx_scratch_push(scratch, m.columns * m.columns * sizeof *r);
    return r ? fx_matrix_qr(r, &rank, m, scratch, err) : fx_out_of_memory(err);
}

/* Where the whole sum is known, a step of the power method sharpens its sketch. */
static fx_status sketch_dense(fx_matrix sketch, const fx_map *map, const fx_piece *piece,
                              const float *sums, fx_scratch *scratch, fx_error *err)
{
    fx_matrix cells, along;
    FX_TRY(push_matrix(&cells, piece->rows, piece->columns, scratch, err));
    fx_piece_pad(piece, cells.values);
    memcpy((float *)cells.values + piece->lead, sums, piece->count * sizeof *sums);
    fx_matrix sum = fx_piece_matrix(piece, cells.values);
    FX_TRY(fx_sketch(sketch, sum, map, scratch, err));
    FX_TRY(orthonormalise(sketch, scratch, err));
    FX_TRY(push_matrix(&along, sum.columns, sketch.columns, scratch, err));
    FX_TRY(fx_matrix_multiply(along, fx_matrix_transposed(sum), sketch, scratch, err));
    FX_TRY(orthonormalise(along, scratch, err));
    return fx_matrix_multiply(sketch, sum, along, scratch, err);
}

static fx_status sketch_projected(fx_matrix sketch, const fx_map *map, const fx_piece *piece,
                                  const float *sums, fx_scratch *scratch, fx_error *err)
{
    fx_matrix basis, small;
    fx_matrix sent = fx_matrix_of_floats(sums, piece->rank, fx_piece_long_side(piece));
    sketch = fx_matrix_columns(sketch, 0, piece->probes);
    fx_matrix_copy(sketch, fx_matrix_of_floats(sums + piece->groups[FX_SENT].count, sketch.rows,
                                               sketch.columns));
    FX_TRY(fx_basis_load(&basis, piece, scratch, err));
    FX_TRY(push_matrix(&small, piece->rank, piece->probes, scratch, err));
    FX_TRY(fx_sketch(small, sent, map, scratch, err));
    for (size_t i = 0; i < small.rows * small.columns; i++)
        ((float *)small.values)[i] *= sent_share;
    return fx_matrix_multiply_add(sketch, basis, small, scratch, err);
}

/* The sketch's leading directions, mixed at random so that one step suits them all. */
static fx_status lead_directions(fx_matrix basis, fx_matrix sketch, uint32_t key,
                                 fx_scratch *scratch, fx_error *err)
{
    size_t n = sketch.columns, rank = basis.columns;
    double *values = fx_scratch_push(scratch, (n + 1) * n * sizeof *values);
    if (!values)
        return fx_out_of_memory(err);
    double *vectors = values + n;
    FX_TRY(fx_matrix_svd(values, vectors, sketch, scratch, err));
    for (size_t i = 0; i < rank * n; i++)
        vectors[i] /= values[i / n] + values[0] * noise_share * noise_share;

    fx_matrix mixing, weights;
    FX_TRY(push_matrix(&mixing, rank, rank, scratch, err));
    FX_TRY(push_matrix(&weights, n, rank, scratch, err));
    memset(mixing.values, 0, rank * rank * sizeof(float));
    add_noise(mixing, 1, key);
    FX_TRY(fx_matrix_multiply(weights, fx_matrix_transposed(fx_matrix_of_doubles(vectors, rank, n)),
                              mixing, scratch, err));
    FX_TRY(fx_matrix_multiply(basis, sketch, weights, scratch, err));
    return orthonormalise(basis, scratch, err);
}

fx_status fx_basis_choose(uint8_t *basis, const fx_piece *next, const fx_map *map,
                          const fx_piece *piece, const float *sums, fx_scratch *scratch,
                          fx_error *err)
{
    fx_matrix sketch, chosen;
    size_t across = fx_piece_short_side(piece), probes = FX_MAX(piece->probes, next->probes);
    FX_TRY(push_matrix(&sketch, across, probes, scratch, err));
    FX_TRY(push_matrix(&chosen, across, next->rank, scratch, err));
    memset(sketch.values, 0, across * probes * sizeof(float));
    fx_scratch_level mark = fx_scratch_mark(scratch);
    if (piece->kind == FX_PIECE_DENSE)
        FX_TRY(sketch_dense(sketch, map, piece, sums, scratch, err));
    if (piece->kind == FX_PIECE_PROJECTED)
        FX_TRY(sketch_projected(sketch, map, piece, sums, scratch, err));
    fx_scratch_rewind(scratch, mark);

    float peak = fx_float_from_bits(fx_kernel()->peak(sketch.values, across * probes));
    add_noise(sketch, peak > 0 ? peak * (float)noise_share : 1, key_of(map) + 1);
    FX_TRY(lead_directions(chosen, sketch, key_of(map) + 2, scratch, err));
    store_basis(basis, next, chosen);
    return FX_OK;
}
