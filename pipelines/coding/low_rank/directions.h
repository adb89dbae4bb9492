/* Finds the leading directions of a matrix, to the same bits on every CPU. */
#ifndef FX_PIPELINES_CODING_LOW_RANK_DIRECTIONS_H
#define FX_PIPELINES_CODING_LOW_RANK_DIRECTIONS_H

#include "core/matrix/matrix.h"
#include "pipelines/coding/low_rank/spectrum.h"

/* A matrix of finite bfloat16s. It is held along its longer side, which may be the columns. */
typedef struct {
    uint16_t *values;
    size_t lines[FX_SIDES], steps[FX_SIDES];
    size_t longer; /* A side. */
} fx_held_matrix;

/* Starts as zeros; free its `values`. Returns false if memory ran out. */
bool fx_held_matrix_init(fx_held_matrix *m, size_t rows, size_t columns);
/* Sets `count` values from `place` on, in the order of the rows. What is not finite stays zero. */
fx_status fx_held_matrix_set(fx_held_matrix *m, size_t place, const float *values, size_t count,
                             fx_scratch *scratch, fx_error *err);

/* The factors are the singular vectors, each times its singular value, a line to a row. */
typedef struct {
    fx_matrix factors[FX_SIDES];
    float inverses[FX_MOST_DIRECTIONS]; /* Of the singular values. */
} fx_directions;

/* Finds up to `most`, or none if a glance shows that the lines are unrelated. `spectrum` starts as
 * {0}, and the factors are left on the scratch. */
fx_status fx_find_directions(fx_directions *found, fx_spectrum *spectrum, const fx_held_matrix *m,
                             size_t most, fx_scratch *scratch, fx_error *err);
/* What the first `rank` directions leave of the value at `place`. */
float fx_directions_leave(const fx_directions *found, size_t rank, const fx_held_matrix *m,
                          size_t place);

#endif
